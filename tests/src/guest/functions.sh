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

# await COMMAND...: waits until the command succeeds, and fails if there is no such command.
await() {
    until "$@"; do
        [ $? != 127 ] || return 127
        sleep 0.05
    done
}

# Starting a program is slow under emulation, so these two, which are polled, start none.
is_asleep() {
    local thread status
    for thread in /proc/"$1"/task/*; do
        read -r status 2>/dev/null <"$thread/stat" || return 1
        case $status in *") S "*) ;; *) return 1 ;; esac
    done
}

# Sets ENABLED and DISABLED to the numbers of the test PMU's events.
count_events() {
    local event
    ENABLED=0 DISABLED=0
    [ -d /proc/testpmu ] || return 0
    while read -r event; do
        case $event in
        *'"enabled":1'*) ENABLED=$((ENABLED + 1)) ;;
        *) DISABLED=$((DISABLED + 1)) ;;
        esac
    done </proc/testpmu/events
}

# is_sampling PID: the profiler sleeps, with none of its events disabled.
is_sampling() {
    count_events
    [ $DISABLED = 0 ] && is_asleep "$1"
}

# start COMMAND...: runs a profiler in the background, as $PROFILER, and waits until it samples.
# It does once its events are enabled and it sleeps or, if too busy for that, opens no more.
start() {
    count_events
    local others=$ENABLED previous steady=0 asleep=0
    "$@" &
    PROFILER=$!
    while [ $asleep -lt 2 ] && [ $steady -lt 5 ]; do
        sleep 0.05
        kill -0 "$PROFILER"
        previous=$ENABLED
        count_events
        steady=$((!DISABLED && ENABLED > others && ENABLED == previous ? steady + 1 : 0))
        # shellcheck disable=SC2010
        if [ $DISABLED = 0 ] && is_asleep "$PROFILER" &&
            ls -l "/proc/$PROFILER/fd" 2>/dev/null | grep -q perf_event; then
            asleep=$((asleep + 1))
        else
            asleep=0
        fi
    done
    [ ! -d /proc/testpmu ] || cat /proc/testpmu/events >"/out/$STEP.events"
}

# finish: ends the profiler, and fails if it does.
finish() {
    kill -TERM "$PROFILER"
    wait "$PROFILER"
}
