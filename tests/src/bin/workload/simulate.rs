//! Three made-up services for `cargo xtask vm`. Their code and data are real, so that names
//! resolve; what the test PMU says of them is invented.

use std::io::Write;
use std::process::{self, Command};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;
use std::{env, fs, thread};

use anyhow::Result;
use clap::ValueEnum;
use memlens_tests::guest::source::intel::*;
use memlens_tests::guest::source::{LOAD, STORE};
use memlens_tests::guest::{Access, lines};

use crate::fire::{open_pmu, pin};

/// In a guest with two nodes of two CPUs, run simulated services until killed.
#[derive(clap::Args)]
pub struct Simulate {
    /// Be this one service.
    service: Option<Service>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Service {
    /// Chases pointers through an index that is too large for the caches and the TLB.
    Database,
    /// Its threads count requests in neighbouring words of one cache line.
    Web,
    /// Scans a table that was allocated on the other node.
    Batch,
}

/// How many in a hundred samples have this source, and their usual latency.
type Mix = &'static [(u32, u64, u64)];

const INDEX: Mix = &[
    (15, PLAIN_LOAD | L2_HIT, 36),
    (35, PLAIN_LOAD | L3_HIT, 95),
    (20, PLAIN_LOAD | LOCAL_RAM, 290),
    (20, LOAD | TLB_MISS | UNBLOCKED | LOCAL_RAM, 380),
    (10, STORE | TLB_HIT | L1_HIT, 5),
];
const REQUESTS: Mix = &[
    (25, LOAD | TLB_HIT | BLOCKED_BY_DATA | L1_HIT, 38),
    (
        5,
        LOAD | TLB_HIT | BLOCKED_BY_DATA | BLOCKED_BY_ADDRESS | L1_HIT,
        44,
    ),
    (30, PLAIN_LOAD | FILL_BUFFER, 60),
    (40, STORE | TLB_HIT | L1_HIT, 5),
];
const COUNTERS: Mix = &[
    (35, PLAIN_LOAD | LOCKED | L3_HITM, 160),
    (20, PLAIN_LOAD | LOCKED | REMOTE_HITM, 480),
    (45, STORE | TLB_HIT | L1_HIT, 5),
];
const SCAN: Mix = &[
    (55, PLAIN_LOAD | FILL_BUFFER, 140),
    (45, PLAIN_LOAD | REMOTE_RAM, 560),
];

#[repr(align(64))]
struct Counters([AtomicU64; 8]);

static REQUEST_COUNTS: Counters = Counters([const { AtomicU64::new(0) }; 8]);

impl Simulate {
    pub fn run(&self) -> Result<()> {
        let Some(service) = self.service else {
            return start_services();
        };
        let name = service.to_possible_value().unwrap().get_name().to_owned();
        let cgroup = format!("/sys/fs/cgroup/simulated.slice/simulated-{name}.service");
        fs::create_dir_all(&cgroup)?;
        fs::write(cgroup + "/cgroup.procs", process::id().to_string())?;
        fs::write("/proc/self/comm", &name)?;
        match service {
            Service::Database => {
                pin(2)?;
                let index = vec![1; 8 << 20];
                play(&name, |random| vec![look_up_key(random, &index)])
            }
            Service::Batch => {
                pin(3)?;
                let table = vec![1; 4 << 20];
                pin(1)?;
                play(&name, |random| vec![scan_table(random, &table)])
            }
            Service::Web => thread::scope(|scope| {
                for cpu in [1, 3] {
                    scope.spawn(move || serve(cpu).unwrap());
                }
                serve(0)
            }),
        }
    }
}

fn start_services() -> Result<()> {
    let names = ["database", "web", "batch"];
    for name in names {
        Command::new(env::current_exe()?)
            .args(["simulate", name])
            .spawn()?;
    }
    while !names
        .iter()
        .all(|name| fs::exists(ready_file(name)).unwrap())
    {
        thread::sleep(Duration::from_millis(20));
    }
    Ok(fs::write("/run/simulating", "")?)
}

fn ready_file(name: &str) -> String {
    format!("/run/simulated-{name}")
}

fn serve(cpu: usize) -> Result<()> {
    pin(cpu)?;
    let buffer = vec![1; 16 << 10];
    play("web", |random| {
        vec![parse_request(random, &buffer), count_request(random, cpu)]
    })
}

fn play(name: &str, mut turn: impl FnMut(&mut fastrand::Rng) -> Vec<Access>) -> Result<()> {
    let mut random = fastrand::Rng::new();
    let mut pmu = open_pmu()?;
    fs::write(ready_file(name), "")?;
    loop {
        let accesses = (0..10).flat_map(|_| turn(&mut random));
        pmu.write_all(lines(accesses).as_bytes())?;
        thread::sleep(Duration::from_millis(20));
    }
}

fn look_up_key(random: &mut fastrand::Rng, index: &[u8]) -> Access {
    let entry = &index[random.usize(..index.len()) & !7];
    invent(random, INDEX, look_up_key as *const (), entry)
}

fn scan_table(random: &mut fastrand::Rng, table: &[u8]) -> Access {
    let row = &table[random.usize(..table.len()) & !63];
    invent(random, SCAN, scan_table as *const (), row)
}

fn parse_request(random: &mut fastrand::Rng, buffer: &[u8]) -> Access {
    let byte = &buffer[random.usize(..buffer.len())];
    invent(random, REQUESTS, parse_request as *const (), byte)
}

fn count_request(random: &mut fastrand::Rng, cpu: usize) -> Access {
    let counter = &REQUEST_COUNTS.0[cpu];
    counter.fetch_add(1, Ordering::Relaxed);
    invent(random, COUNTERS, count_request as *const (), counter)
}

fn invent<T>(random: &mut fastrand::Rng, mix: Mix, code: *const (), data: *const T) -> Access {
    let mut roll = random.u32(..100);
    let chosen = mix.iter().find(|&&(share, ..)| {
        let within = roll < share;
        roll = roll.saturating_sub(share);
        within
    });
    let &(_, data_src, usual) = chosen.expect("the shares add up to 100");
    // Mostly near the usual latency, with a long tail.
    let weight = (usual as f64 * (0.85 - 0.2 * (1.0 - random.f64()).ln())) as u64;
    Access {
        data_src,
        ip: code.addr() as u64 + 16,
        addr: data.addr() as u64,
        weight,
        ins_lat: weight + random.u64(4..20),
        retire_lat: random.u64(..=weight / 2),
        period: random.u64(8_000..12_000),
        ..Access::default()
    }
}
