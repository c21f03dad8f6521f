#!/bin/sh
set -e
# The summaries in /var/lib/memlens are the operator's data, and stay.
if [ "$1" = purge ]; then
    rm -f /etc/systemd/system/memlens.service.d/sys-admin.conf
    rmdir /etc/systemd/system/memlens.service.d 2>/dev/null || true
    deb-systemd-helper purge memlens.service || true
fi
if [ -d /run/systemd/system ]; then
    systemctl daemon-reload || true
fi
