//! Events are opened as each driver needs them, and `--cpu`, `--all-user` and `--all-kernel` hold.

use std::collections::{BTreeMap, BTreeSet};

use memlens_tests::Output;
use memlens_tests::guest::source::{LOAD, STORE, intel};
use memlens_tests::guest::{Access, BothKernels, Guest, Kernel, lines};
use memlens_tests::summary::{counter, key, number, rows, totals};
use serde_json::Value;

const MODELS: [&str; 6] = [
    "skylake",
    "sapphirerapids",
    "alderlake",
    "zen4",
    "zen5",
    "power10",
];
const USER_IP: u64 = 0x40_1000;
const KERNEL_IP: u64 = 0xffff_ffff_8100_1000;

const RETIRING: &str = "-e cpu/event=0xc4,name=branches/R -e cpu/event=0xc5,name=misses/R";

/// Loads from the shell's stack, from the kernel's code and from nowhere.
const PAGE_SIZES: &str = r#"
    pmu skylake; start memlens -I 1h --format json --by page_size
    stack=$(cut -d ' ' -f 28 /proc/$$/stat)
    code=0x$(grep -m1 ' T vfs_read$' /proc/kallsyms | cut -d ' ' -f 1)
    fire "data_src=2 addr=$stack" "data_src=2 addr=$code repeat=2" "data_src=2 addr=8 repeat=4"
    finish"#;

static GUESTS: BothKernels = BothKernels::new(guest);

fn access(op: u64, ip: u64, repeat: u64) -> Access {
    Access {
        data_src: op | intel::L3_HIT,
        ip,
        addr: 0x7000,
        weight: 100,
        repeat,
        ..Access::default()
    }
}

fn guest(kernel: Kernel) -> Guest {
    let run = |model: &str, options: &str, files: &str| {
        format!("pmu {model}; start memlens -I 1h {options}; workload fire {files}; finish")
    };
    let json = |model: &str, options: &str, files: &str| {
        run(model, &format!("--format json {options}"), files)
    };
    let service = |directory: &str, work: &str| {
        format!(
            "start memlens --fall-back -c 1 --output-dir {directory}; {work}; finish
            memlens report {directory} --format json"
        )
    };
    let mixed = [
        access(LOAD, USER_IP, 30),
        access(LOAD, KERNEL_IP, 5),
        access(STORE, USER_IP, 7),
    ];
    let slow = [20, 31, 100, 300].map(|weight| Access {
        weight,
        ..access(LOAD, USER_IP, 1)
    });
    let retiring = "event=0xc4 retire_lat=10 repeat=3\nevent=0xc4 retire_lat=50\n\
                    event=0xc5 retire_lat=7\n";
    let mut guest = Guest::new(kernel)
        .file("mixed", lines(mixed))
        .file("slow", lines(slow))
        .file("many", lines([access(LOAD, USER_IP, 2000)]))
        .file("retiring", retiring)
        .step("default-threshold", &json("icelake", "", "slow"))
        .step("threshold", &json("icelake", "--ldlat 100", "slow"))
        .step("min-weight", &json("zen4", "--min-weight 100", "slow"))
        .step("fixed-period", &json("icelake", "-c 1600", "many"))
        .step("retire", &json("graniterapids", RETIRING, "retiring"))
        .step("no-retire", &run("sapphirerapids", RETIRING, "retiring"))
        .step("no-ibs", "pmu zen-no-ibs; memlens --duration 100ms")
        .step("no-ibs-loads", "memlens -e loads --duration 100ms")
        .step("fall-back", &service("without-pmu", "workload faults 100"))
        .step(
            "no-fall-back",
            &format!(
                "pmu skylake; {}",
                service("with-pmu", "workload fire mixed")
            ),
        )
        .step("pid", &json("skylake", "--by cpu --pid $$", "mixed mixed"))
        .step("page-size", PAGE_SIZES)
        .step(
            "wrong-core",
            "pmu alderlake; memlens -e cpu_atom/mem-loads/ --cpu 0 -d 100ms",
        )
        .file("reserved", "op=2 repeat=3\n")
        .step("reserved", &json("power8", "", "reserved"));
    for model in MODELS {
        for (step, options) in [
            ("all", "--by op,ip"),
            ("user", "--by ip --all-user"),
            ("kernel", "--by ip --all-kernel"),
            ("cpu", "--by cpu --cpu 1"),
        ] {
            guest = guest.step(
                &format!("{model}-{step}"),
                &json(model, options, "mixed mixed"),
            );
        }
    }
    for model in MODELS {
        let command = "memlens -F 1000 --by op --format json -- workload fire mixed mixed";
        let script = format!("pmu {model}; {command}");
        guest = guest.step(&format!("{model}-command"), &script);
    }
    guest.cpu_model("EPYC")
}

fn counts(entries: &[(&str, u64)]) -> BTreeMap<String, u64> {
    entries
        .iter()
        .map(|&(key, count)| (key.into(), count))
        .collect()
}

#[test]
#[ignore = "needs QEMU"]
fn loads_and_stores_never_share_an_event() {
    for (_, outputs) in GUESTS.each() {
        for model in MODELS {
            let summary = outputs.step(&format!("{model}-all")).json();
            let mut ops = BTreeMap::new();
            for row in rows(&summary) {
                let first = ops.entry(key(row, "event")).or_insert(key(row, "op"));
                assert_eq!(*first, key(row, "op"), "{model}");
            }
            // A hybrid's two PMUs stay apart too.
            assert_eq!(
                ops.len(),
                if model == "alderlake" { 4 } else { 2 },
                "{ops:?}"
            );
            let expected = counts(&[("LOAD", 70), ("STORE", 14)]);
            assert_eq!(totals(&[summary], "op", "/samples"), expected, "{model}");
        }
    }
}

#[test]
#[ignore = "needs QEMU"]
fn each_mode_keeps_its_own_samples_at_their_exact_instruction() {
    for (kernel, outputs) in GUESTS.each() {
        for model in MODELS {
            // Linux 6.1 gives a program on POWER only the address of the interrupt.
            let skid = 4 * u64::from(model == "power10" && kernel == Kernel::Linux6_1);
            for (mode, ip, count) in [("user", USER_IP, 74), ("kernel", KERNEL_IP, 10)] {
                let summaries = outputs.step(&format!("{model}-{mode}")).json_lines();
                let expected = counts(&[(&format!("{:#x}", ip + skid), count)]);
                assert_eq!(totals(&summaries, "ip", "/samples"), expected, "{model}");
            }
        }
    }
}

#[test]
#[ignore = "needs QEMU"]
fn a_command_is_followed_on_every_cpu() {
    for (_, outputs) in GUESTS.each() {
        for model in MODELS {
            let summaries = outputs.step(&format!("{model}-command")).json_lines();
            let expected = counts(&[("LOAD", 70), ("STORE", 14)]);
            assert_eq!(totals(&summaries, "op", "/samples"), expected, "{model}");
        }
    }
}

#[test]
#[ignore = "needs QEMU"]
fn other_cpus_are_left_alone() {
    for (_, outputs) in GUESTS.each() {
        for step in MODELS.map(|model| format!("{model}-cpu")) {
            let summaries = outputs.step(&step).json_lines();
            assert_eq!(totals(&summaries, "cpu", "/samples"), counts(&[("1", 42)]));
            assert!(outputs.events(&step).iter().all(|event| event["cpu"] == 1));
        }
    }
}

#[test]
#[ignore = "needs QEMU"]
fn the_threshold_reaches_the_hardware_and_the_output() {
    for (_, outputs) in GUESTS.each() {
        for (step, threshold, sum) in [("default-threshold", 30, 431), ("threshold", 100, 300)] {
            let summary = outputs.step(step).json();
            assert_eq!(summary["sources"][0]["threshold"], threshold);
            assert_eq!(number(&rows(&summary)[0], "/weight/sum"), sum);
        }
    }
}

#[test]
#[ignore = "needs QEMU"]
fn min_weight_filters_in_the_program() {
    for (_, outputs) in GUESTS.each() {
        let summary = outputs.step("min-weight").json();
        assert_eq!(summary["samples"]["filtered"], 2);
        assert_eq!(number(&rows(&summary)[0], "/weight/sum"), 400);
    }
}

#[test]
#[ignore = "needs QEMU"]
fn a_fixed_period_does_not_batch_samples_around_the_program() {
    for (_, outputs) in GUESTS.each() {
        let summaries = outputs.step("fixed-period").json_lines();
        assert_eq!(outputs.stats("fixed-period")["bypassed"], 0);
        assert_eq!(counter(&summaries, "aggregated"), 2000);
        assert_eq!(rows(&summaries[0])[0]["events"], 2000 * 1600);
    }
}

#[test]
#[ignore = "needs QEMU"]
fn retire_latency_is_measured_per_event() {
    let summaries = GUESTS.linux_6_12().step("retire").json_lines();
    for (measure, branches, misses) in [
        ("count", 4, 1),
        ("sum", 80, 7),
        ("min", 10, 7),
        ("max", 50, 7),
    ] {
        let found = totals(&summaries, "event", &format!("/retire_lat/{measure}"));
        assert_eq!(found, counts(&[("branches", branches), ("misses", misses)]));
    }
}

#[test]
#[ignore = "needs QEMU"]
fn retire_latency_is_not_made_up_where_it_is_missing() {
    let zeros = GUESTS.linux_6_12().step("no-retire");
    let printed = format!("{}{}", zeros.success().stdout, zeros.stderr);
    assert!(printed.contains("probably lacks"), "{zeros}");
    // Linux 6.1 leaves garbage there.
    let garbage = GUESTS.linux_6_1().step("retire");
    assert!(garbage.refusal().contains("retire latency"), "{garbage}");
}

#[test]
#[ignore = "needs QEMU"]
fn amd_without_ibs_points_at_the_firmware() {
    for (_, outputs) in GUESTS.each() {
        outputs
            .step("no-ibs")
            .success()
            .says("firmware")
            .says("page faults");
        outputs.step("no-ibs-loads").says("firmware").refusal();
    }
}

#[test]
#[ignore = "needs QEMU"]
fn a_service_falls_back_when_told_to_and_only_without_a_pmu() {
    for (_, outputs) in GUESTS.each() {
        let events = |step| totals(&outputs.step(step).json_lines(), "event", "/samples");
        let faults = events("fall-back");
        assert!(
            faults.len() == 1 && faults["page-faults"] >= 100,
            "{faults:?}"
        );
        assert_eq!(
            events("no-fall-back"),
            counts(&[("loads", 35), ("stores", 7)])
        );
    }
}

#[test]
#[ignore = "needs QEMU"]
fn a_pid_is_followed_on_every_cpu() {
    for (_, outputs) in GUESTS.each() {
        let found = totals(&outputs.step("pid").json_lines(), "cpu", "/samples");
        assert_eq!(found, counts(&[("0", 42), ("1", 42)]));
    }
}

#[test]
#[ignore = "needs QEMU"]
fn page_sizes_come_from_the_page_tables_or_are_said_to_be_unknown() {
    let sizes = |output: &Output| totals(&output.json_lines(), "page_size", "/samples");
    assert_eq!(
        sizes(&GUESTS.linux_6_12().step("page-size")),
        counts(&[("4096", 1), ("2097152", 2), ("null", 4)])
    );
    let too_late = GUESTS.linux_6_1().step("page-size");
    assert_eq!(sizes(too_late.says("Linux 6.3")), counts(&[("null", 7)]));
}

#[test]
#[ignore = "needs QEMU"]
fn choosing_only_cpus_of_the_other_kind_is_refused() {
    for (_, outputs) in GUESTS.each() {
        outputs
            .step("wrong-core")
            .says("those that do are 1")
            .refusal();
    }
}

#[test]
#[ignore = "needs QEMU"]
fn samples_that_the_driver_drops_are_reported_as_lost() {
    for (_, outputs) in GUESTS.each() {
        let summaries = outputs.step("reserved").json_lines();
        assert_eq!(["lost", "seen"].map(|it| counter(&summaries, it)), [3, 0]);
    }
}

#[test]
#[ignore = "needs QEMU"]
fn each_event_is_reported_as_its_driver_got_it() {
    for (_, outputs) in GUESTS.each() {
        for step in MODELS.map(|model| format!("{model}-all")) {
            let describe = |event: &Value| {
                let config1 = match number(event, "/config1") {
                    0 => String::new(),
                    word => format!(",config1={word:#x}"),
                };
                let (pmu, config) = (event["pmu"].as_str().unwrap(), number(event, "/config"));
                let precise = "p".repeat(number(event, "/precise_ip") as usize);
                let text = format!("{pmu}/config={config:#x}{config1}/{precise}");
                (text, number(event, "/freq"))
            };
            let events = outputs.events(&step);
            let sampling = events.iter().filter(|it| it["sampling"] == 1);
            let summary = outputs.step(&step).json();
            let reported = summary["sources"].as_array().unwrap().iter().map(|source| {
                let text = source["opened_as"].as_str().unwrap().to_owned();
                (text, number(source, "/rate/frequency"))
            });
            assert_eq!(
                reported.collect::<BTreeSet<_>>(),
                sampling.map(describe).collect()
            );
        }
    }
}
