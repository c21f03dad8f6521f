//! Recordings of a busy server, of any length: 24 services with 4 threads each on 8 CPUs, with
//! skewed code and data addresses, every level of the hierarchy, and changing periods.

use std::io::{self, Seek, Write};

use fastrand::Rng;

use super::container::tail;
use super::spe::{self, Kind, Operation, happened::*};
use super::{L1_LOAD, L1_STORE, RAM_LOAD, Recording, Sample};

const SERVICES: u32 = 24;
const THREADS: u32 = 4;
const CODE: u64 = 0x5500_0000_0000;
const HEAP: u64 = 0x7f00_0000_0000;
/// How many samples perf finds in one CPU's buffer.
const BATCH: u64 = 2500;
const STEP_NS: u64 = 250_000;
/// How many samples a thread takes before another runs.
const SLICE: u64 = 20;

/// Cumulative percentage, Intel's data source, SPE's source and events, and typical latency.
const LEVELS: [(u32, u64, u8, u32, u64); 8] = [
    (35, L1_LOAD, 0x0, 0, 32),
    (50, 0x118_6810_0242, 0x0, 0, 60),
    (65, 0x104_6810_0442, 0x8, L1_REFILL, 40),
    (80, 0x106_6810_0842, 0xb, L1_REFILL | LLC_ACCESS, 80),
    (84, 0x106_6880_0842, 0x9, L1_REFILL, 130),
    (93, RAM_LOAD, 0xe, L1_REFILL | LLC_ACCESS | LLC_MISS, 260),
    (
        97,
        0x11a_5020_1042,
        0xe,
        L1_REFILL | LLC_ACCESS | LLC_MISS | TLB_WALK,
        420,
    ),
    (
        100,
        0x136_6880_0042,
        0xd,
        L1_REFILL | LLC_ACCESS | LLC_MISS | REMOTE,
        520,
    ),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hardware {
    Pebs,
    Spe,
}

/// Writes a perf.data file of `samples` loads and stores.
pub fn write(hardware: Hardware, samples: u64, out: &mut (impl Write + Seek)) -> io::Result<()> {
    let mut recording = match hardware {
        Hardware::Pebs => Recording::skylake(),
        Hardware::Spe => Recording::spe(&[]),
    };
    let features = recording.features();
    let head = recording.head(0, &features);
    out.write_all(&head)?;
    start_services(&mut recording);

    let mut random = Rng::with_seed(samples);
    let cpus = u64::from(recording.machine.cpus);
    for (batch, first) in (0..).zip((0..samples).step_by(BATCH as usize)) {
        let (cpu, earlier) = ((batch % cpus) as u32, batch / cpus * BATCH);
        let (mut service, mut tid) = (0, 0);
        let mut trace = Vec::new();
        for index in 0..BATCH.min(samples - first) {
            let time = 1_000_000_000 + (earlier + index) * STEP_NS + u64::from(cpu) * 1000;
            if index % SLICE == 0 {
                let previous = tid;
                service = skewed(&mut random, SERVICES.into()) as u32;
                tid = pid_of(service) + random.u32(..THREADS);
                if hardware == Hardware::Spe {
                    recording.switch(time - 400, cpu, previous, pid_of(service), tid);
                }
            }
            let (sample, operation) = access(&mut random, time, cpu, service, tid);
            match hardware {
                Hardware::Pebs => _ = recording.sample(&sample),
                Hardware::Spe => trace.extend_from_slice(&operation.packets()),
            }
        }
        if hardware == Hardware::Spe {
            recording.trace(cpu, earlier * 64, &trace);
        }
        if u64::from(cpu) == cpus - 1 {
            recording.round();
        }
        out.write_all(&std::mem::take(&mut recording.data))?;
    }
    let end = out.stream_position()?;
    out.write_all(&tail(end, &features))?;
    out.rewind()?;
    out.write_all(&recording.head(end - head.len() as u64, &features))
}

fn pid_of(service: u32) -> u32 {
    1000 + 10 * service
}

fn start_services(recording: &mut Recording) {
    for service in 0..SERVICES {
        let (pid, name) = (pid_of(service), format!("service{service}"));
        let cgroup = format!("/system.slice/{name}.service");
        recording
            .cgroup(0, pid.into(), &cgroup)
            .comm(0, pid, pid, &name)
            .mmap(0, pid, CODE, 1 << 20, &format!("/opt/bin/{name}"))
            .mmap(0, pid, HEAP, 1 << 30, "//anon");
        for thread in 1..THREADS {
            recording.comm(0, pid, pid + thread, &format!("{name}-{thread}"));
        }
    }
}

/// Below `limit`, and mostly small.
fn skewed(random: &mut Rng, limit: u64) -> u64 {
    (random.f64().powi(3) * limit as f64) as u64
}

fn access(random: &mut Rng, time: u64, cpu: u32, service: u32, tid: u32) -> (Sample, Operation) {
    let (store, roll) = (random.u32(..4) == 0, random.u32(..100));
    let level = LEVELS.iter().find(|level| roll < level.0);
    let &(_, data_src, source, events, typical) = level.expect("the percentages reach 100");
    let latency = typical + skewed(random, 4 * typical);
    let sample = Sample {
        event: store.into(),
        time,
        cpu,
        pid: pid_of(service),
        tid,
        ip: CODE + 16 * skewed(random, 400),
        addr: HEAP + 8 * skewed(random, 1 << 20),
        period: random.u64(20_000..400_000),
        data_src: if store { L1_STORE } else { data_src },
        weight: if store { 0 } else { latency },
        cgroup: pid_of(service).into(),
        ..Sample::default()
    };
    let operation = Operation {
        kind: if store { Kind::Store } else { Kind::Load },
        pc: sample.ip,
        address: sample.addr,
        // perf 6.12 ignores the remote bit of a store, and later versions do not.
        events: events & !(u32::from(store) * REMOTE) | Operation::default().events,
        source: (!store).then_some(source),
        cycles: [latency as u16, random.u16(1..20), random.u16(1..8)],
        context: None,
        ticks: Some(time / spe::TICK_NS),
    };
    (sample, operation)
}
