//! The kernel's symbols, and the machine's sizes and nodes.

use std::fs;

use super::*;
use crate::code::kallsyms::Kallsyms;

const KALLSYMS: &str = "\
0000000000000000 A fixed_percpu_data
ffffffff81000000 T _text
ffffffff81000000 T startup_64
ffffffff81000ff0 T __pfx_read
ffffffff81001000 T read
ffffffff82000000 D jiffies
ffffffff82000100 B _end
ffffffffc0002000 t xfs_write\t[xfs]
ffffffffc0001000 t ext4_read\t[ext4]
";

#[test]
fn kernel_symbols_have_their_module_and_do_not_reach_past_it() {
    let table = Kallsyms::parse(KALLSYMS.as_bytes(), true);
    let find = |address| {
        table
            .find(address)
            .map(|it| (it.name, it.offset, it.module))
    };
    assert_eq!(find(0xffff_ffff_8100_0000), Some(("startup_64", 0, None)));
    assert_eq!(find(0xffff_ffff_8100_1010), Some(("read", 0x10, None)));
    assert_eq!(find(0xffff_ffff_8200_0004), Some(("jiffies", 4, None)));
    assert_eq!(
        find(0xffff_ffff_c000_1008),
        Some(("ext4_read", 8, Some("[ext4]")))
    );
    for address in [
        0xffff_8880_0000_0000,
        0xffff_ffff_9000_0000,
        0xffff_ffff_c100_0000,
    ] {
        assert_eq!(find(address), None);
    }
    assert!(Kallsyms::parse(&b"0000000000000000 T hidden\n"[..], true).is_empty());
}

#[test]
fn a_kernel_that_lists_only_its_code_names_no_variables() {
    assert!(!Kallsyms::parse(KALLSYMS.as_bytes(), true).has_variables);
    let all = format!("{KALLSYMS}ffffffff82000080 D init_task\n");
    assert!(Kallsyms::parse(all.as_bytes(), true).has_variables);
}

#[test]
fn recorded_bpf_programs_that_shared_an_address_have_no_name() {
    let (mut code, base) = (elsewhere(), 0xffff_ffff_c000_0000);
    for (start, name) in [(0, "first"), (0, "second"), (64, "only"), (64, "only")] {
        let (start, length, name, removed) = (base + start, 64, name.into(), false);
        code.tell(
            1,
            Change::KernelSymbol {
                start,
                length,
                name,
                removed,
            },
        );
    }
    let names = [8, 72].map(|at| code.show(Key::Symbol, PID, base + at, 5, 5));
    assert_eq!(names, ["[kernel]+0xffffffffc0000008", "only"]);
}

#[test]
fn another_kernel_is_never_named_from_this_one() {
    let (text, module) = (0xffff_ffff_8100_0000, 0xffff_ffff_c000_0000);
    let build_ids = [("[kernel.kallsyms]".into(), vec![0xcd; 20])].into();
    let mut code = Code::recorded(Machine {
        build_ids,
        local: true,
        ..Machine::default()
    });
    for (start, path) in [
        (text, "[kernel.kallsyms]_text"),
        (module, "/lib/kvm-intel.ko.xz"),
    ] {
        code.map(
            0,
            Mmap {
                kernel: true,
                file_offset: start,
                ..mmap(u32::MAX, start, 1 << 24, path)
            },
        );
    }
    assert_eq!(
        code.show(Key::Symbol, PID, text + 0x1234, 5, 5),
        "[kernel]+0x1234"
    );
    assert_eq!(code.show(Key::BuildId, PID, text, 5, 5), "cd".repeat(20));
    assert_eq!(
        code.show(Key::Symbol, PID, module + 0x10, 5, 5),
        "[kvm_intel]+0x10"
    );
}

#[test]
fn sizes_and_nodes_come_from_sysfs() {
    let sys = tempfile::tempdir().unwrap();
    let system = sys.path().join("devices/system");
    // Node 2 has no CPU, as CXL memory has none. Block 3 straddles two nodes, and CPU 0 is offline.
    let blocks = [
        "0/memory0",
        "0/memory1",
        "0/memory3",
        "2/memory3",
        "2/memory10",
        "0/memory_side_cache",
    ];
    let others = ["memory", "cpu/cpu0", "cpu/cpu1/cache/index0"].map(String::from);
    for directory in blocks
        .map(|it| format!("node/node{it}"))
        .iter()
        .chain(&others)
    {
        fs::create_dir_all(system.join(directory)).unwrap();
    }
    fs::write(system.join("memory/block_size_bytes"), "10000000\n").unwrap();
    fs::write(
        system.join("cpu/cpu1/cache/index0/coherency_line_size"),
        "128\n",
    )
    .unwrap();
    let page_size = Some(1 << 16);
    let mut code = Code::recorded(Machine {
        page_size,
        ..Machine::running(sys.path(), true)
    });
    assert_eq!(code.show(Key::Cacheline, PID, 0x1_23c8, 0, 0), "0x12380");
    assert_eq!(code.show(Key::Page, PID, 0x1_23c8, 0, 0), "0x10000");
    let nodes = [1, 2, 3, 10].map(|block| code.show(Key::MemNode, PID, block << 28, 0, 0));
    assert_eq!(nodes, ["0", "(unknown)", "(unknown)", "2"]);
    assert_eq!(code.show(Key::MemNode, PID, 0, 0, 0), "(unknown)");
}
