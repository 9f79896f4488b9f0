#!/bin/bash
# A database host's life, from install to purge.
# shellcheck source=tests/packages/common.sh
. /pkg/common.sh

apt-get install -qq /pkg/bulkhead_*.deb
smoke_test

echo 'colour = 1' >/etc/bulkhead/conf.d/bad.toml
fails systemctl reload bulkhead
systemctl show -P StatusText bulkhead | has 'bad.toml:1'
rm /etc/bulkhead/conf.d/bad.toml

echo '-- Each error names its cure'
for folder in /home/owner /tmp/owner; do
    install -dm700 $folder
    install -m600 /srv/shop/shop.db $folder
done
add_source home 'kind = "sqlite"' 'path = "/home/owner/shop.db"'
cure=$(fails count_orders home | grep -om1 'getfacl -p[^"]*')
bash -ec "$cure"
eventually count_orders home
setfacl -b /home/owner/shop.db
fails count_orders home | has setfacl
add_source tmp 'kind = "sqlite"' 'path = "/tmp/owner/shop.db"'
fails count_orders tmp | has BindPaths=/tmp/owner
write() { bulkhead call shop_sql_execute statement="DELETE FROM orders WHERE id = 900" confirm_write=true; }
fails write | has ReadWritePaths=/srv/shop

echo '-- A credential reaches the worker that has the network'
install -m600 <(echo from-systemd) /root/edge
drop_in ReadWritePaths=/srv/shop LoadCredential=edge:/root/edge WatchdogSec=2
echo '127.0.0.1 edge' >>/etc/hosts
python3 /pkg/listen.py 8080 >/run/heard &
eventually grep ':1F90 ' /proc/net/tcp
add_source edge 'kind = "faircom"' 'base_url = "http://edge:8080"' 'timeout_seconds = 2' \
    'username = "u"' 'password.credential = "edge"'
fails bulkhead call edge_list_tables
has from-systemd </run/heard

add_source guide 'kind = "docs"' 'pages = "/etc/bulkhead/conf.d"'
echo '# Sandboxed' >/etc/bulkhead/conf.d/page.md
systemctl reload bulkhead
bulkhead call guide_search_guide query=sandbox | has page.md
/usr/libexec/bulkhead/bulkhead-rest --sample-upstream < <(sleep 300) >/run/url 2>&1 &
eventually test -s /run/url
add_source api 'kind = "rest"' "base_url = '$(</run/url)'" 'operations.all.route = "GET /records"'
bulkhead call api_all | has Boiler
kill $!

add_source plugin 'kind = "plugin"' 'command = ["python3", "/pkg/fixture_plugin.py"]' 'read_paths = ["/pkg"]' \
    'read_tools = ["*"]'
bulkhead call plugin_test_simple_text | has plain

echo '-- The watchdog'
front=$(pgrep -f 'bulkhead front')
kill -STOP "$front"
eventually test ! -e "/proc/$front"
count_orders shop | has '[[600]]'
journalctl -u bulkhead | has 'Watchdog timeout'

echo '-- Rotation'
for _ in 1 2 3; do
    write >/dev/null
    logrotate -f /etc/logrotate.d/bulkhead
done
audit_is_whole() {
    bulkhead audit verify
    [ "$(zcat -f /var/log/bulkhead/audit.jsonl* | grep -c '"event":"outcome".*"outcome":"ok"')" = 3 ]
}
audit_is_whole

echo '-- Upgrade and roll back'
dpkg-deb -R /pkg/bulkhead_*.deb /run/next
sed -i 's/^Version: .*/&+next/' /run/next/DEBIAN/control
echo '# Newer' >>/run/next/etc/bulkhead/bulkhead.toml
dpkg-deb -Znone -b /run/next /run/next.deb
echo '# Edited' >>/etc/bulkhead/bulkhead.toml
for package in /run/next.deb /pkg/bulkhead_*.deb; do
    before=$(systemctl show -P MainPID bulkhead)
    systemctl reset-failed
    dpkg --force-confold -i "$package"
    [ "$(systemctl show -P MainPID bulkhead)" != "$before" ]
    has '# Edited' </etc/bulkhead/bulkhead.toml
    count_orders shop | has '[[600]]'
    audit_is_whole
done

apt-get remove -qq bulkhead
fails pgrep bulkhead
apt-get purge -qq bulkhead | has 'The audit log stays'
[ -s /var/log/bulkhead/audit.jsonl.1 ] && [ ! -e /etc/bulkhead/bulkhead.toml ]
