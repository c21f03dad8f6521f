# shellcheck shell=dash
# What every step in a guest can call.

# pmu MODEL [PARAMETER=VALUE...]: replaces the test PMU.
pmu() {
    # The kernel releases the events of a closed profiler a moment later.
    while [ -d /proc/testpmu ] && ! rmmod testpmu 2>/dev/null; do sleep 0.05; done
    local model="$1"
    shift
    insmod /testpmu.ko "model=$model" "$@"
}

# fire LINE...: the calling shell takes these samples.
fire() {
    printf '%s\n' "$@" >/proc/testpmu/fire
}

# timer MICROSECONDS FILE: every CPU plays the file in a loop, a line per interrupt.
timer() {
    cat "$2" >/proc/testpmu/script
    echo "$1" >/proc/testpmu/timer
}

stop_timer() {
    echo 0 >/proc/testpmu/timer
}

# in_cgroup PATH COMMAND...: runs the command in that cgroup, which is created if need be.
in_cgroup() {
    mkdir -p "/sys/fs/cgroup/$1"
    sh -c 'echo $$ >"/sys/fs/cgroup/$0/cgroup.procs" && exec "$@"' "$@"
}

# on_cpu NUMBER COMMAND...
on_cpu() {
    local mask=$((1 << $1))
    shift
    taskset "$(printf %x $mask)" "$@"
}

# await COMMAND...: waits until the command succeeds.
await() {
    until "$@"; do sleep 0.05; done
}

# A profiler has finished starting when it has events, all are enabled, and all its threads sleep.
is_sampling() {
    # shellcheck disable=SC2010
    ls -l "/proc/$1/fd" 2>/dev/null | grep -q perf_event &&
        ! grep -qs '"enabled":0' /proc/testpmu/events &&
        ! grep -hs ^State: /proc/"$1"/task/*/status | grep -qv sleeping
}

# start COMMAND...: runs a profiler in the background, as $PROFILER, and waits until it samples.
start() {
    "$@" &
    PROFILER=$!
    local settled=0
    while [ $settled -lt 2 ]; do
        sleep 0.05
        kill -0 "$PROFILER"
        if is_sampling $PROFILER; then settled=$((settled + 1)); else settled=0; fi
    done
    [ ! -d /proc/testpmu ] || cat /proc/testpmu/events >"/out/$STEP.events"
}

# finish: ends the profiler, and fails if it does.
finish() {
    kill -TERM "$PROFILER"
    wait "$PROFILER"
}
