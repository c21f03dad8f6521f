# Alert rules for Prometheus. The thresholds are starting points.
#
# A share of few samples is noise, so each workload needs 1,000 in the window. Division matches on
# every label, which keeps unlike sources and thresholds apart.
groups:
  - name: memlens
    rules:
      - alert: MemlensRemoteTraffic
        expr: |
          rate(memlens_remote_latency_cycles_total[10m])
            / rate(memlens_latency_cycles_total[10m]) > 0.3
          and increase(memlens_samples_total[10m]) >= 1000
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: A workload waits for memory on another NUMA node.
          description: >-
            {{ $value | humanizePercentage }} of the sampled latency of {{ $labels.cgroup }} on
            {{ $labels.instance }} is remote. Run `memlens --by cgroup,node,mem_node` there.

      - alert: MemlensContention
        expr: |
          rate(memlens_contended_latency_cycles_total[10m])
            / rate(memlens_latency_cycles_total[10m]) > 0.2
          and increase(memlens_samples_total[10m]) >= 1000
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: A workload's CPUs contend for cache lines.
          description: >-
            {{ $value | humanizePercentage }} of the sampled latency of {{ $labels.cgroup }} on
            {{ $labels.instance }} is spent on lines that another core holds. Run
            `memlens --contention` there.

      # A host that is down has no memory samples, so the minimum here is one of scrapes.
      - alert: MemlensSourceDown
        expr: |
          memlens_source_up{reason!="paused"} == 0
          and count_over_time(memlens_source_up[10m]) >= 3
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: memlens cannot sample memory on a host.
          description: "{{ $labels.instance }}: {{ $labels.reason }}. Run `memlens doctor` there."

      # A collector that has died or stalled exports nothing, or leaves an old textfile that looks
      # healthy. `up` keeps out the hosts that are no longer targets.
      - alert: MemlensSilent
        expr: |
          time() - last_over_time(memlens_last_interval_timestamp_seconds[1d]) > 600
          and on (job, instance) up
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: memlens has stopped reporting on a host.
          description: >-
            The last interval on {{ $labels.instance }} ended {{ $value | humanizeDuration }} ago.
            Run `systemctl status memlens` there.
