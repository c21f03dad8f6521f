#!/bin/busybox sh
# shellcheck shell=dash
# The guest's first process: runs each step, and writes /out to the disk as a tar archive.

/bin/busybox --install -s /bin
export PATH=/usr/bin:/bin HOME=/work
mount -t devtmpfs none /dev
mount -t proc none /proc
mount -t sysfs none /sys
mount -t securityfs none /sys/kernel/security
mount -t tracefs none /sys/kernel/tracing
mount -t cgroup2 none /sys/fs/cgroup
# As under systemd. Until some controller is enabled, cgroups lack the perf_event one too.
echo +pids >/sys/fs/cgroup/cgroup.subtree_control
ip link set lo up
hostname simulated-guest
chmod 1777 /tmp /out /work
cd /work || exit

if [ -e /interactive ]; then
    setsid cttyhack sh -e /interactive
    echo $? >/out/.vm.status
fi

for script in /steps/*; do
    [ -e "$script" ] || continue
    STEP=${script#/steps/*-}
    export STEP
    echo "step $STEP"
    timeout -s KILL 150 sh -e "$script" </dev/null >"/out/$STEP.stdout" 2>"/out/$STEP.stderr"
    status=$?
    echo $status >"/out/$STEP.status"
    if [ "$status" = 137 ]; then
        echo "Out of time. What was still running:"
        for thread in /proc/[0-9]*/task/*; do
            [ ! -e "$thread/exe" ] || cut -d ' ' -f 1-3 "$thread/stat" "$thread/stack"
        done
    fi >>"/out/$STEP.stderr" 2>&1
    kill -KILL -1 2>/dev/null
    if [ -d /proc/testpmu ]; then
        echo 0 >/proc/testpmu/timer
        cat /proc/testpmu/stats >"/out/$STEP.stats"
    fi
done

until [ -e /dev/nvme0n1 ]; do sleep 0.1; done
tar -C /out -cf /dev/nvme0n1 .
sync
poweroff -f
