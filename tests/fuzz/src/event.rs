//! Event strings: any text gives an error or a plan, on a host with every vendor's PMU.

use std::fs;
use std::sync::LazyLock;

use memlens::hardware::{EventRequest, Host, Plan, Wishes};
use tempfile::TempDir;

use crate::{Target, text_seeds};

pub const TARGET: Target = Target {
    name: "event",
    seeds,
    check,
};

const DEVICES: &str = "software/type 1
    cpu/type 4
    cpu/caps/max_precise 3
    cpu/format/event config:0-7
    cpu/format/umask config:8-15,40-47
    cpu/format/ldlat config1:0-15
    cpu/events/mem-loads event=0xcd,umask=0x1,ldlat=3
    cpu/events/mem-loads-aux event=0x03,umask=0x82
    cpu/events/mem-stores event=0xcd,umask=0x2
    ibs_op/type 11
    ibs_op/format/cnt_ctl config:19
    ibs_op/format/ldlat config1:0-11
    arm_spe_0/type 12
    arm_spe_0/format/jitter config:16
    arm_spe_0/format/load_filter config:33
    arm_spe_0/format/store_filter config:34
    arm_spe_0/format/min_latency config2:0-11";

fn check(input: &[u8]) -> bool {
    thread_local! {
        static ROOT: LazyLock<TempDir> = LazyLock::new(sysfs);
    }
    let Ok(events) = EventRequest::parse_list(&String::from_utf8_lossy(input)) else {
        return false;
    };
    let wishes = Wishes {
        events,
        ..Wishes::default()
    };
    let plan = ROOT.with(|root| Plan::new(&Host::under(root.path()), &wishes));
    let Ok(plan) = plan else {
        return false;
    };
    // Rows find their source by its name.
    for (index, source) in plan.sources.iter().enumerate() {
        let mut earlier = plan.sources[..index].iter();
        assert!(earlier.all(|other| other.event != source.event), "{plan:?}");
    }
    true
}

fn sysfs() -> TempDir {
    let root = tempfile::tempdir().unwrap();
    let devices = root.path().join("sys/bus/event_source/devices");
    let files = DEVICES
        .lines()
        .filter_map(|line| line.trim().split_once(' '));
    let files = files.map(|(path, content)| (devices.join(path), content));
    let release = (root.path().join("proc/sys/kernel/osrelease"), "6.12.0");
    for (path, content) in files.chain([release]) {
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }
    root
}

fn seeds() -> Vec<Vec<u8>> {
    text_seeds(&[
        "loads,stores,page-faults",
        "cpu/event=0xcd,umask=1,ldlat=30,name=slow/:pp",
        "cpu/mem-loads,ldlat=3/P,cpu/event=0xd1,umask=0x20,name=miss/:R",
        "mem-stores:ppu",
        "ibs_op/cnt_ctl=1,ldlat=128,name=ibs/",
        "arm_spe_0/load_filter,min_latency=10,name=spe/",
    ])
}
