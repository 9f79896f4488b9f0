#!/bin/bash
# A lab machine, with a pty for a board.
# shellcheck source=tests/packages/common.sh
. /pkg/common.sh

apt-get install -qq /pkg/*.deb
python3 /pkg/echo_board.py /run/board >/dev/null 2>&1 &
eventually test -e /run/board
cat >/etc/bulkhead-lab/lab.toml <<END
state_folder = "/var/lib/bulkhead-lab/state"
work_folder = "/var/lib/bulkhead-lab/work"
$(sed -n '/^\[service\]/,/^$/p' /pkg/lab.toml)
[boards.desk]
bench = true
tty = "$(readlink /run/board)"
power_command = ["/usr/bin/echo", "{action}"]
END
systemctl start bulkhead-lab
has $'Uid:\t0' <"/proc/$(systemctl show -P MainPID bulkhead-lab)/status"
add_source lab 'kind = "lab"' 'socket = "/run/bulkhead-lab/lab.sock"' 'writes = "confirm"' 'dangerous = true'

on_desk() { bulkhead call --json "lab_$1" resource_id=desk "${@:2}"; }
on_desk lock
on_desk console_open
on_desk console_send text=hello
on_desk console_expect patterns='["HELLO"]' | has '"matched":true'
on_desk fc_command command=power args='["on"]'
systemctl restart bulkhead-lab
eventually on_desk unlock
