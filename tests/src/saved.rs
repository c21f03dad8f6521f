//! Saved summaries made from single samples by the rules in docs/formats.md, without memlens.

use std::collections::BTreeMap;

use serde_json::{Value, json};

pub const L1: u64 = 0x102_6810_0142;
pub const L3: u64 = 0x106_6810_0842;
pub const CONTENDED: u64 = 0x106_6880_0842;
pub const REMOTE_RAM: u64 = 0x13a_6808_2042;

#[derive(Clone, Debug)]
pub struct Load {
    pub cgroup: String,
    pub data_src: u64,
    pub period: u64,
    pub weight: u64,
}

/// Loads with eight data sources, where the first of `cgroups` are the busiest.
pub fn random_loads(seed: u64, count: usize, cgroups: usize) -> Vec<Load> {
    // Each with its least latency, and listed as often as it is likely.
    let mut sources = vec![(L3, 45); 8];
    sources.extend([(L1, 31), (0x118_6810_0242, 31), (0x104_6810_0442, 31)].repeat(3));
    sources.extend([(0x11a_6820_1042, 190); 4]);
    sources.extend([(CONTENDED, 90), (REMOTE_RAM, 320), (0x102_6a10_0142, 60)]);
    let mut random = fastrand::Rng::with_seed(seed);
    let load = |_| {
        let (data_src, least) = sources[random.usize(..sources.len())];
        let busiest = random.usize(..cgroups).min(random.usize(..cgroups));
        Load {
            cgroup: format!("/system.slice/app{busiest}.service"),
            data_src,
            period: random.u64(500..20_000),
            weight: (f64::from(least) / random.f64().max(1e-6).powf(0.4)) as u64,
        }
    };
    (0..count).map(load).collect()
}

/// The start of the `interval`th ten seconds of a day.
pub fn time(interval: u64) -> String {
    let seconds = interval * 10;
    let (day, hour, minute) = (1 + seconds / 86_400, seconds / 3600 % 24, seconds / 60 % 60);
    format!(
        "2026-03-{day:02}T{hour:02}:{minute:02}:{:02}Z",
        seconds % 60
    )
}

pub fn summary(host: &str, interval: u64, loads: &[Load]) -> Value {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for load in loads {
        groups
            .entry((load.data_src, &load.cgroup))
            .or_default()
            .push(load);
    }
    json!({
        "format": 1, "host": host, "start": time(interval), "end": time(interval + 1),
        "duration_ns": 10_000_000_000_u64, "by": ["event", "data_src", "cgroup"],
        "latency": "weight", "sub_bucket_bits": 4, "unweighted": false,
        "sources": [{
            "event": "loads", "kind": "intel-pebs", "threshold": 30, "latencies": ["weight"],
            "reports": ["level", "snoop", "remote"], "simulated": true,
        }],
        "samples": {"seen": loads.len(), "aggregated": loads.len()},
        "rows": Vec::from_iter(groups.values().map(|loads| row(loads))),
    })
}

fn row(loads: &[&Load]) -> Value {
    let sum = |term: fn(&Load) -> u64| loads.iter().map(|load| term(load)).sum::<u64>();
    let weights = || loads.iter().map(|load| load.weight);
    let mut buckets = BTreeMap::<u64, [u64; 3]>::new();
    for load in loads {
        // A bucket's least value has only its five highest bits set.
        let low_bits = load.weight.ilog2().saturating_sub(4);
        let least = load.weight >> low_bits << low_bits;
        let bucket = buckets.entry(least).or_insert([least, 0, 0]);
        (bucket[1], bucket[2]) = (bucket[1] + 1, bucket[2] + load.period);
    }
    let data_src = format!("{:#x}", loads[0].data_src);
    json!({
        "key": {"event": "loads", "data_src": data_src, "cgroup": loads[0].cgroup},
        "samples": loads.len(), "events": sum(|it| it.period),
        "squared_periods": sum(|it| it.period * it.period),
        "weight": {
            "count": loads.len(), "sum": sum(|it| it.weight), "events": sum(|it| it.period),
            "weighted_sum": sum(|it| it.period * it.weight),
            "min": weights().min(), "max": weights().max(),
            "buckets": Vec::from_iter(buckets.values()),
        },
    })
}

pub fn lines(summaries: &[Value]) -> String {
    summaries.iter().map(|it| format!("{it}\n")).collect()
}

/// The least latency that `fraction` of the accesses did not exceed.
pub fn percentile(loads: &[Load], fraction: f64) -> u64 {
    let mut loads = loads.to_vec();
    loads.sort_by_key(|load| load.weight);
    let mut left = fraction * loads.iter().map(|it| it.period as f64).sum::<f64>();
    let reaches = |load: &&Load| {
        left -= load.period as f64;
        left <= 0.0
    };
    loads.iter().find(reaches).unwrap().weight
}
