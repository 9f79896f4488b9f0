#!/bin/bash
# shellcheck source=tests/packages/common.sh
. /pkg/common.sh

dpkg -i /pkg/*.deb
if grep -q lsm=landlock /proc/cmdline; then
    env /pkg/sandbox-* | cat
    smoke_test
    bulkhead status | has 'Landlock ABI 2'
else
    fails systemctl is-active bulkhead
    journalctl -u bulkhead | has 'does not offer Landlock'
fi
echo "The scenario passed on $(uname -r)."
