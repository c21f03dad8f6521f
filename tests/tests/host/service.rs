//! The service on this kernel: exact counts through pauses, stalls and sudden death.

use std::fs;
use std::io::{BufRead, BufReader};
use std::net::TcpStream;
use std::path::Path;
use std::process::Command;

use memlens_tests::cgroup::TempCgroup;
use memlens_tests::programs::workload_path;
use memlens_tests::service::{Service, eventually};
use memlens_tests::summary::{assert_accounted, counter, totals};
use memlens_tests::workload::Gated;
use memlens_tests::{Run, memlens};
use serde_json::Value;

fn counting_faults() -> Command {
    let mut command = memlens();
    command.args(["-e", "page-faults", "-c", "1", "-I", "50ms"]);
    command
}

/// A workload in a cgroup of its own, whose start-up is already over.
struct Job {
    gated: Gated,
    cgroup: TempCgroup,
}

impl Job {
    fn of(faults: u64) -> Self {
        let cgroup = TempCgroup::create();
        let gated = Gated::start(
            cgroup
                .command(workload_path())
                .args(["faults", &faults.to_string()]),
        );
        Self { gated, cgroup }
    }

    fn samples(&self, service: &Service) -> f64 {
        service.metric(
            "memlens_samples_total",
            &format!("\"{}\"", self.cgroup.name()),
        )
    }

    fn run_until_served(&mut self, service: &Service, expected: f64) {
        self.gated.run();
        eventually("the job's samples", || {
            (self.samples(service) == expected).then_some(())
        });
    }

    fn saved(&self, summaries: &[Value]) -> u64 {
        *totals(summaries, "cgroup", "/samples")
            .get(self.cgroup.name())
            .unwrap_or(&0)
    }
}

fn intervals(path: &Path) -> Vec<Value> {
    let mut report = memlens();
    report
        .args(["report", "--format=json", "--interval=1ms"])
        .arg(path)
        .run()
        .json_lines()
}

fn perf_events(service: &Service) -> usize {
    let descriptors = fs::read_dir(format!("/proc/{}/fd", service.child.id())).unwrap();
    let targets = descriptors.filter_map(|entry| fs::read_link(entry.ok()?.path()).ok());
    targets
        .filter(|it| it.to_string_lossy().contains("perf_event"))
        .count()
}

#[test]
#[ignore = "needs root"]
fn a_pause_frees_the_pmu_ends_by_itself_and_is_recorded() {
    let directory = tempfile::tempdir().unwrap();
    let [mut before, mut during, mut after] = [100, 200, 300].map(Job::of);
    let mut service = Service::start(counting_faults().arg("--output-dir").arg(directory.path()));
    assert_eq!(service.get("/healthz"), (200, "ok\n".into()));
    before.run_until_served(&service, 100.0);

    service.control(&["pause", "1h"]).success();
    assert_eq!(perf_events(&service), 0);
    during.gated.run();
    let is_up = || service.metric("memlens_source_up", "") == 1.0;
    eventually("the gauge to fall", || (!is_up()).then_some(()));
    assert_eq!(service.get("/healthz"), (200, "paused\n".into()));

    service.control(&["pause", "500ms"]).success();
    eventually("the pause to end", || is_up().then_some(()));
    after.run_until_served(&service, 300.0);
    assert!(service.stop());

    let saved = intervals(directory.path());
    assert_accounted(&saved);
    assert_eq!(
        [&before, &during, &after].map(|job| job.saved(&saved)),
        [100, 0, 300]
    );
    assert!(counter(&saved, "paused_ns") >= 400_000_000);
    assert!(saved.iter().any(|it| it["down"] == "paused"));
}

#[test]
#[ignore = "needs root"]
fn after_kill_9_finished_intervals_are_readable_and_nothing_stays_attached() {
    let directory = tempfile::tempdir().unwrap();
    let mut jobs = [100, 200].map(Job::of);
    for (job, faults) in jobs.iter_mut().zip([100, 200]) {
        let service = Service::start(counting_faults().arg("--output-dir").arg(directory.path()));
        job.run_until_served(&service, faults as f64);
        let is_saved = || {
            let output = memlens()
                .args(["report", "--format=json"])
                .arg(directory.path())
                .run();
            output.status == 0 && job.saved(&output.json_lines()) == faults
        };
        eventually("the interval to be saved", || is_saved().then_some(()));

        let descriptors = fs::read_dir(format!("/proc/{}/fdinfo", service.child.id())).unwrap();
        let text: String = descriptors
            .filter_map(|it| fs::read_to_string(it.ok()?.path()).ok())
            .collect();
        let programs = Vec::from_iter(text.lines().filter_map(|it| it.strip_prefix("prog_id:")));
        let is_loaded = |id: &&str| {
            Command::new("bpftool")
                .args(["prog", "show", "id", id.trim()])
                .run()
                .status
                == 0
        };
        assert!(!programs.is_empty() && programs.iter().all(is_loaded));
        drop(service);
        eventually("the programs to go", || {
            (!programs.iter().any(is_loaded)).then_some(())
        });
    }
    let saved = intervals(directory.path());
    assert_eq!(jobs.each_ref().map(|job| job.saved(&saved)), [100, 200]);
}

#[test]
#[ignore = "needs root"]
fn a_stalled_output_and_idle_clients_do_not_stall_collection() {
    let directory = tempfile::tempdir().unwrap();
    let fifo = directory.path().join("out.json");
    Command::new("mkfifo").arg(&fifo).run().success();
    let unread = fs::File::options()
        .read(true)
        .write(true)
        .open(&fifo)
        .unwrap();
    let mut job = Job::of(500);
    let mut command = memlens();
    command
        .args(["-e", "page-faults", "-c", "1", "-I", "5ms", "-o"])
        .arg(&fifo);
    let service = Service::start(&mut command);
    let _idle = Vec::from_iter((0..100).map(|_| TcpStream::connect(&service.address).unwrap()));

    let coalesced = || service.metric("memlens_collector_coalesced_total", "");
    eventually("the output to fall behind", || {
        (coalesced() > 0.0).then_some(())
    });
    job.run_until_served(&service, 500.0);

    // Once it flows again, the job's samples are still there.
    let lines = BufReader::new(unread).lines();
    let mut saved = 0;
    for line in lines {
        saved += job.saved(&[serde_json::from_str(&line.unwrap()).unwrap()]);
        if saved >= 500 {
            break;
        }
    }
    assert_eq!(saved, 500);
}
