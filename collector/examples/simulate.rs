//! Writes examples/simulated.jsonl: made-up samples of a host with the three problems of the guide.
//!
//!     cargo run --example simulate > examples/simulated.jsonl

use std::time::Duration;

use memlens::contention::{Contention, Counts, Line, Offset, Site, Thread};
use memlens::summary::{Counters, Facet, Key, Row, Source, SourceKind, Stats, Summary, Value};
use memlens_common::{DataSrc, Field, Part, PartSet, Sample};

const INTERVALS: u32 = 8;
const INTERVAL: Duration = Duration::from_secs(10);
const HOST: &str = "simulated";

/// A data source as Intel's driver words it, and its usual latency.
type Served = (u64, f64);
const L2: Served = (0x104_6810_0442, 40.0);
const L3: Served = (0x106_6810_0842, 70.0);
const FILL_BUFFER: Served = (0x118_6810_0242, 110.0);
const RAM: Served = (0x11a_6820_1042, 240.0);
const REMOTE_RAM: Served = (0x13a_6820_0042, 430.0);
const HITM: Served = (0x106_6880_0842, 190.0);
const STORE: Served = (0x1e_0508_0144, 0.0);

/// A name, a pid and a node.
type Service = (&'static str, u32, u64);
const SEARCH: Service = ("search", 2101, 1);
const INGEST: Service = ("ingest", 2240, 0);
const API: Service = ("api", 2388, 0);
const BATCH: Service = ("batch", 3057, 0);

/// Who, in which function, on which global or mapping, served how, and the samples of an interval
/// before and after the batch job starts.
#[rustfmt::skip]
const ACTIVITY: [(Service, &str, &str, Served, [u64; 2]); 14] = [
    (SEARCH, "index::lookup", "/srv/search/index.db", REMOTE_RAM, [2600, 2600]),
    (SEARCH, "index::lookup", "/srv/search/index.db", L3, [900, 900]),
    (SEARCH, "rank::score", "[heap]", RAM, [500, 500]),
    (SEARCH, "rank::score", "[heap]", L2, [1200, 1200]),
    (INGEST, "Stats::count", "per_thread_counts", HITM, [2800, 2800]),
    (INGEST, "Stats::count", "per_thread_counts", FILL_BUFFER, [1200, 1200]),
    (INGEST, "Stats::count", "per_thread_counts", STORE, [4000, 4000]),
    (INGEST, "parse_record", "[heap]", L2, [1500, 1500]),
    (API, "Cache::get", "[heap]", L3, [4000, 1300]),
    (API, "Cache::get", "[heap]", RAM, [300, 3000]),
    (API, "render", "templates", L2, [900, 900]),
    (API, "render", "[stack]", STORE, [2000, 2000]),
    (BATCH, "scan_table", "[heap]", RAM, [0, 3000]),
    (BATCH, "scan_table", "[heap]", FILL_BUFFER, [0, 1500]),
];

fn main() -> anyhow::Result<()> {
    let mut random = fastrand::Rng::with_seed(1);
    for index in 0..INTERVALS {
        let summary = interval(&mut random, index)?;
        memlens::output::write_json(&mut std::io::stdout(), &summary)?;
    }
    Ok(())
}

fn interval(random: &mut fastrand::Rng, index: u32) -> anyhow::Result<Summary> {
    let (mut rows, mut totals, mut shared) = (Vec::new(), Counts::default(), Counts::default());
    for ((name, pid, node), function, data, served, samples) in ACTIVITY {
        let samples = samples[usize::from(index >= INTERVALS / 2)];
        let stats = sample(random, served, samples);
        let counts = Counts::of(DataSrc(served.0), &stats).unwrap_or_default();
        totals.merge(&counts);
        if data == "per_thread_counts" {
            shared.merge(&counts);
        }
        let (global, mapping) = match data.starts_with(['[', '/']) {
            true => (Value::Unknown, Value::text(data)),
            false => (Value::text(data), Value::text(format!("/usr/bin/{name}"))),
        };
        let key = [
            Value::text(if served == STORE { "stores" } else { "loads" }),
            Value::Address(served.0),
            Value::text(format!("/system.slice/{name}.service")),
            Value::Number(pid.into()),
            Value::text(name),
            Value::text(function),
            Value::Unknown,
            global,
            mapping,
            Value::Number(node),
        ];
        let key = key.into();
        rows.extend((samples > 0).then_some(Row { key, stats }));
    }
    let seen = rows.iter().map(|row| row.stats.samples).sum();
    let start = humantime::parse_rfc3339("2026-01-01T12:00:00Z")? + INTERVAL * index;
    let contention = Contention {
        supported: true,
        line_size: 64,
        totals,
        lines: vec![falsely_shared(shared)],
    };
    let keys = "data_src,cgroup,pid,symbol,data_symbol,mapping,node".split(',');
    let keys: Vec<Key> = keys.flat_map(str::parse).collect();
    let mut summary = Summary {
        host: HOST.to_owned(),
        start,
        end: start + INTERVAL,
        duration: INTERVAL,
        stints: Vec::new(),
        by: Key::complete(&keys),
        latency: Part::Weight,
        unweighted: false,
        sources: sources(),
        samples: Counters {
            seen,
            aggregated: seen,
            ..Counters::default()
        },
        down: None,
        rows,
        contention: Some(contention.into()),
    };
    summary.sort();
    Ok(summary)
}

/// About `samples` samples, with latencies within a third of the usual one.
fn sample(random: &mut fastrand::Rng, (_, usual): Served, samples: u64) -> Stats {
    let (mut sample, mut stats) = (Sample::default(), Stats::default());
    let timed = PartSet::EMPTY.with(Part::Weight);
    for _ in 0..random.u64(samples - samples / 50..=samples + samples / 50) {
        sample[Field::Period] = 1000;
        sample[Field::Weight] = (usual * (0.76 + 0.3 * (random.f64() + random.f64()))) as u64;
        stats.record(&sample, timed.measured_in(&sample), Part::Weight);
    }
    stats
}

fn sources() -> Vec<Source> {
    use Facet::{Address, Level, Lock, Remote, Snoop, Tlb};
    let stores = Source {
        event: "stores".to_owned(),
        kind: SourceKind::IntelPebs,
        reports: vec![Level, Address],
        simulated: true,
        ..Source::default()
    };
    let loads = Source {
        event: "loads".to_owned(),
        threshold: Some(30),
        latencies: PartSet::EMPTY.with(Part::Weight),
        reports: vec![Level, Snoop, Remote, Tlb, Lock, Address],
        ..stores.clone()
    };
    vec![loads, stores]
}

/// Two threads, each with a counter of its own, that share `counts` between them.
fn falsely_shared(counts: Counts) -> Line {
    let (name, pid, _) = INGEST;
    let offset = |thread: u32| {
        let half = |count: u64| (count + u64::from(thread)) / 2;
        let counts = Counts {
            contended: half(counts.contended),
            hitm: half(counts.hitm),
            local_hitm: half(counts.local_hitm),
            loads: half(counts.loads),
            stores: half(counts.stores),
            timed: half(counts.timed),
            latency: half(counts.latency),
            timed_events: half(counts.timed_events),
            weighted_latency: half(counts.weighted_latency),
            ..Counts::default()
        };
        let (tid, offset) = (pid + 1 + thread, u64::from(8 * thread));
        Offset {
            offset,
            data_symbol: Some(format!("per_thread_counts+{offset:#x}").into()),
            counts,
            threads: vec![Thread { pid, tid, counts }],
            cpus: vec![2 + thread],
            code: vec![Site {
                pid,
                ip: 0x40_1230,
                symbol: Some("Stats::count".into()),
                srcline: Some("stats.cc:41".into()),
                counts,
                ..Site::default()
            }],
        }
    };
    Line {
        address: 0x40_8040,
        host: HOST.into(),
        pid: Some(pid),
        process: Some(name.into()),
        mapping: Some(format!("/usr/bin/{name}").into()),
        private: true,
        counts,
        offsets: vec![offset(0), offset(1)],
        ..Line::default()
    }
}
