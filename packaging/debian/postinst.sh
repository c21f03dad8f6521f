#!/bin/sh
set -e
# The others undo a removal or an upgrade that failed, perhaps after the service was stopped.
case "$1" in configure | abort-*) ;; *) exit 0 ;; esac

getent passwd _memlens >/dev/null ||
    useradd --system --user-group --home-dir /nonexistent --shell /usr/sbin/nologin _memlens

paranoid=$(cat /proc/sys/kernel/perf_event_paranoid 2>/dev/null || echo 2)
if [ "$1" = configure ] && [ -z "$2" ] && [ "$paranoid" -gt 2 ]; then
    drop_in=/etc/systemd/system/memlens.service.d/sys-admin.conf
    install -D -m 644 /usr/share/memlens/sys-admin.conf "$drop_in"
    echo "kernel.perf_event_paranoid is $paranoid, so $drop_in gives memlens CAP_SYS_ADMIN."
fi

# This enables the unit on first installation, and afterwards respects the operator's choice.
if deb-systemd-helper --quiet was-enabled memlens.service; then
    deb-systemd-helper enable memlens.service
else
    deb-systemd-helper update-state memlens.service
fi

if [ -d /run/systemd/system ]; then
    systemctl daemon-reload || true
    deb-systemd-invoke restart memlens.service || true
fi
