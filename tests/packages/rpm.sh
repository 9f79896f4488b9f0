#!/bin/bash
# dnf on a Debian root, where a stub package stands for what the system provides.
# shellcheck source=tests/packages/common.sh
. /pkg/common.sh

{
    printf '%s\n' 'Name: system' 'Version: 1' 'Release: 1' 'Summary: Stub' 'License: none'
    rpm -qp --requires /pkg/bulkhead-0*.rpm | grep -vE '^(rpmlib|config)' | sed 's/^/Provides: /'
    printf '%s\n' %description %files
} >/run/system.spec
rpmbuild --quiet -bb -D '_rpmdir /run/stub' /run/system.spec
dnf -qy --releasever=9 install /run/stub/*/*.rpm /pkg/*.rpm
systemctl enable --now bulkhead
smoke_test
rpm -V --nodeps bulkhead
dnf -qy --releasever=9 remove bulkhead
fails pgrep bulkhead
