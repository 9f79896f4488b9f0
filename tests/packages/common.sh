#!/bin/bash
# What the scenarios share. They run inside the booted system.
set -Eeuo pipefail
echo "Dpkg::Use-Pty 0;" >/etc/apt/apt.conf.d/quiet
trap 'echo "Failed at ${BASH_SOURCE[0]}:$LINENO: $BASH_COMMAND" >&2' ERR

has() {
    local text
    text=$(cat)
    [[ $text == *"$1"* ]] || { echo "\"$1\" is not in: $text" >&2; return 1; }
}
# Prints what a command said, if it failed.
fails() { if "$@" 2>&1; then return 1; fi; }
as() { setpriv --reuid="$1" --regid="$1" --init-groups "${@:2}"; }
eventually() {
    for _ in {1..300}; do
        if "$@" >/dev/null 2>&1; then return; fi
        sleep 0.1
    done
    "$@"
}
drop_in() {
    mkdir -p /etc/systemd/system/bulkhead.service.d
    printf '%s\n' '[Service]' "$@" >>/etc/systemd/system/bulkhead.service.d/test.conf
    systemctl daemon-reload
    systemctl reset-failed
    systemctl restart bulkhead
}
add_source() {
    printf '%s\n' "[sources.$1]" "${@:2}" >"/etc/bulkhead/conf.d/$1.toml"
    systemctl reload bulkhead
}
count_orders() { as agent bulkhead call --json "$1_run_sql" query='SELECT count(*) FROM orders'; }

smoke_test() {
    systemctl is-active bulkhead
    # No listening TCP port.
    fails grep ' 0A ' /proc/net/tcp /proc/net/tcp6
    useradd -UG bulkhead-clients agent
    useradd -U stranger
    install -do bulkhead /srv/shop
    as bulkhead /usr/libexec/bulkhead/bulkhead-sqlite --write-sample /srv/shop/shop.db
    add_source shop 'kind = "sqlite"' 'path = "/srv/shop/shop.db"' 'writes = "confirm"'

    as agent bulkhead client-config claude-desktop | has '"connect"'
    printf '%s\n' \
        '{"jsonrpc":"2.0","id":1,"method":"initialize","params":{"protocolVersion":"2025-11-25","capabilities":{},"clientInfo":{"name":"test","version":"0"}}}' \
        '{"jsonrpc":"2.0","id":2,"method":"tools/call","params":{"name":"shop_run_sql","arguments":{"query":"SELECT count(*) FROM orders"}}}' |
        as agent bulkhead connect | has '[[600]]'
    fails as stranger bulkhead tools | has 'ermission'
    as agent bulkhead tools | fails grep sql_execute
    fails as agent ls /etc/bulkhead
    fails as agent ls /var/log/bulkhead
    eventually journalctl -u bulkhead -g ok TOOL=shop_run_sql SOURCE=shop CALLER=clients OUTCOME=ok

    bulkhead status | has 'Landlock ABI'
    bulkhead check | has 'Landlock ABI'
    [ "$(pgrep -c bulkhead)" = 4 ]
    for pid in $(pgrep bulkhead); do
        has $'Uid:\t'"$(id -u bulkhead)" <"/proc/$pid/status"
        fails grep -E '^Cap.*\s0*[1-9a-f]' "/proc/$pid/status"
    done
}
