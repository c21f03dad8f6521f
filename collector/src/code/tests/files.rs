//! Names from real files, and from files that are not what they should be.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::sync::atomic::AtomicU64;
use std::time::{Duration, SystemTime};

use rustix::fs::{CWD, FileType, Mode, mknodat};

use super::*;
use crate::code::binary::Contents;
use crate::code::elf::hex;
use crate::code::symbols::demangled;
use crate::code::watcher::parse_mapping;
use crate::recording::sideband::FileId;

static FILLED: [AtomicU64; 4] = [const { AtomicU64::new(1) }; 4];
static ZEROED: [AtomicU64; 1 << 16] = [const { AtomicU64::new(0) }; 1 << 16];

const NAME: &str = "memlens::code::tests::files::landmark";

#[inline(never)]
fn landmark() -> &'static str {
    NAME
}

fn landmark_address() -> u64 {
    landmark as *const () as u64
}

fn here() -> Machine {
    Machine {
        local: true,
        ..Machine::default()
    }
}

fn own_mappings() -> impl Iterator<Item = Mmap> {
    let lines = BufReader::new(File::open("/proc/self/maps").unwrap()).split(b'\n');
    lines.filter_map(|line| parse_mapping(PID, &line.unwrap()))
}

/// A recording of this process, with `change` applied to the mappings of its program.
fn of_this_process(machine: Machine, change: impl Fn(&mut Mmap)) -> Code {
    let (mut code, program) = (Code::recorded(machine), std::env::current_exe().unwrap());
    for mut mmap in own_mappings() {
        if mmap.path == program {
            change(&mut mmap);
        }
        code.map(1, mmap);
    }
    code
}

fn own_build_id() -> Vec<u8> {
    let program = Contents::read(File::open("/proc/self/exe").unwrap()).unwrap();
    program.elf.build_id.unwrap()
}

fn symbol(code: &mut Code) -> String {
    code.show(Key::Symbol, PID, landmark_address(), 5, 5)
}

fn make_fifo(path: &Path) {
    mknodat(CWD, path, FileType::Fifo, Mode::RWXU, 0).unwrap();
}

#[test]
fn functions_and_globals_of_a_position_independent_program_are_named() {
    let mut code = of_this_process(here(), |_| {});
    assert_eq!(symbol(&mut code), NAME);
    assert_eq!(
        code.show(Key::BuildId, PID, landmark_address(), 5, 5),
        "(unknown)"
    );
    let mut data =
        |global: &AtomicU64| code.show(Key::DataSymbol, PID, global.as_ptr() as u64, 5, 5);
    assert_eq!(data(&FILLED[3]), "memlens::code::tests::files::FILLED+0x18");
    assert_eq!(data(&ZEROED[1]), "memlens::code::tests::files::ZEROED+0x8");
    assert_eq!(
        data(&ZEROED[0xffff]),
        "memlens::code::tests::files::ZEROED+0x7fff8"
    );
    assert_eq!(data(&Box::new(AtomicU64::new(0))), "(unknown)");
    assert_eq!(data(&AtomicU64::new(0)), "(unknown)");
}

#[test]
fn a_file_with_the_recorded_build_id_supplies_names_on_any_host() {
    let id = FileId::BuildId(own_build_id());
    assert_eq!(
        symbol(&mut of_this_process(Machine::default(), |it| it.file = id.clone())),
        NAME
    );
}

#[test]
fn a_file_with_another_build_id_never_does() {
    let build_ids = [(std::env::current_exe().unwrap(), vec![0xab; 20])].into();
    let mut code = of_this_process(
        Machine {
            build_ids,
            ..here()
        },
        |_| {},
    );
    assert!(symbol(&mut code).contains("+0x"));
    assert_eq!(
        code.show(Key::BuildId, PID, landmark_address(), 5, 5),
        hex(&[0xab; 20])
    );
}

#[test]
fn an_inode_counts_only_on_its_host_and_if_unchanged_since() {
    let written = Some(SystemTime::UNIX_EPOCH + Duration::from_secs(1));
    for machine in [Machine::default(), Machine { written, ..here() }] {
        assert!(symbol(&mut of_this_process(machine, |_| {})).contains("+0x"));
    }
    let another_inode = |mmap: &mut Mmap| {
        if let FileId::Inode { inode, .. } = &mut mmap.file {
            *inode += 1;
        }
    };
    assert!(symbol(&mut of_this_process(here(), another_inode)).contains("+0x"));
    assert!(symbol(&mut of_this_process(here(), |it| it.file = FileId::Unknown)).contains("+0x"));
}

#[test]
fn what_is_not_a_program_is_not_waited_for() {
    let directory = tempfile::tempdir().unwrap();
    let path = |name| directory.path().join(name);
    make_fifo(&path("fifo"));
    symlink(path("fifo"), path("link")).unwrap();
    symlink(path("loop"), path("loop")).unwrap();
    fs::write(path("empty"), "").unwrap();
    fs::create_dir(path("directory")).unwrap();
    File::create(path("sparse"))
        .unwrap()
        .set_len(1 << 36)
        .unwrap();
    for name in [
        "fifo",
        "link",
        "loop",
        "empty",
        "directory",
        "sparse",
        "absent",
    ] {
        let replace =
            |it: &mut Mmap| (it.path, it.file) = (path(name), FileId::BuildId(vec![1; 20]));
        assert!(symbol(&mut of_this_process(here(), replace)).starts_with(&format!("{name}+0x")));
    }
}

/// With the addresses of the vDSO.
fn live_with_vdso() -> (Code, Range<u64>) {
    let vdso = own_mappings()
        .find(|it| it.path == Path::new("[vdso]"))
        .unwrap();
    let (live, addresses) = (true, vdso.start..vdso.start + vdso.length);
    let mut code = Code::recorded(Machine { live, ..here() });
    code.map(1, vdso);
    (code, addresses)
}

/// vdso(7) lists these for each architecture.
fn names_the_clock(code: &mut Code, mut addresses: Range<u64>) -> bool {
    let known = ["__vdso_clock_gettime", "__kernel_clock_gettime"];
    addresses.any(|it| known.contains(&&*code.show(Key::Symbol, PID, it, 5, 5)))
}

#[test]
fn the_vdso_is_named_from_our_own() {
    let (mut code, addresses) = live_with_vdso();
    assert_eq!(
        code.show(Key::Symbol, PID, addresses.start, 5, 5),
        "[vdso]+0x0"
    );
    assert!(names_the_clock(&mut code, addresses));
}

#[test]
fn files_that_took_too_long_wait_for_the_next_drain() {
    let (mut code, addresses) = live_with_vdso();
    code.naming.binaries.spent = Duration::from_secs(6);
    assert!(!names_the_clock(&mut code, addresses.clone()));
    code.naming.refresh();
    assert!(names_the_clock(&mut code, addresses));
}

#[test]
fn names_are_demangled_within_a_bound() {
    for (symbol, expected) in [
        // On their own these are C++ for `float` and `int*`.
        ("f", "f"),
        ("Pi", "Pi"),
        ("_ZN6shapes5touchEPc@@V1", "shapes::touch(char*)"),
        ("_RNvCs1234_7mycrate3foo", "mycrate::foo"),
        ("_Znonsense", "_Znonsense"),
    ] {
        assert_eq!(demangled(symbol), expected);
    }
    // Each parameter is a pair of the one before.
    let mut doubling = "_Z1f1pIiiE".to_owned();
    for digit in ('0'..='9').chain('A'..='Z') {
        doubling += &format!("S_IS{digit}_S{digit}_E");
    }
    let name = demangled(&doubling);
    assert!(
        name.starts_with("f(p<int, int>, p<p<") && name.len() == 2048,
        "{name}"
    );
}

#[test]
fn any_bytes_may_name_a_file_in_proc() {
    let line = b"7f00-8f00 r-xs 00001000 fe:01 42      /a b\\012/\xff.so (deleted)";
    let mmap = parse_mapping(PID, line).unwrap();
    assert_eq!(
        mmap.path.as_os_str().as_bytes(),
        b"/a b\n/\xff.so (deleted)"
    );
    assert_eq!(
        (mmap.start, mmap.length, mmap.file_offset),
        (0x7f00, 0x1000, 0x1000)
    );
    assert!(mmap.executable && mmap.shared);
}

/// Perf maps have a fixed place, so each test has a pid that no process can have.
struct Runtime {
    pid: u32,
    map: tempfile::TempPath,
    code: Code,
}

impl Runtime {
    fn new(test: u32) -> Self {
        let pid = test << 24 | std::process::id();
        let map = tempfile::TempPath::try_from_path(format!("/tmp/perf-{pid}.map")).unwrap();
        let mut code = Code::recorded(here());
        code.map(1, mmap(pid, 0x1000, 0x1000, "//anon"));
        Self { pid, map, code }
    }

    fn symbol(&mut self, address: u64) -> String {
        self.code.naming.refresh();
        self.code.show(Key::Symbol, self.pid, address, 5, 5)
    }
}

#[test]
fn a_perf_map_is_followed_as_it_grows() {
    let mut runtime = Runtime::new(1);
    assert_eq!(runtime.symbol(0x1008), "(unknown)");
    let mut map = File::create(&runtime.map).unwrap();
    write!(
        map,
        "nonsense\n0x1000 0x20 JS:*first a.js:1\r\n1020 10 second\n1100 1"
    )
    .unwrap();
    assert_eq!(runtime.symbol(0x101f), "JS:*first a.js:1");
    assert_eq!(runtime.symbol(0x1030), "(unknown)");
    write!(
        map,
        "0 third\n1010 8 {}\n1200 8 last\n",
        "x".repeat(100_000)
    )
    .unwrap();
    assert_eq!(runtime.symbol(0x110f), "third");
    assert_eq!(runtime.symbol(0x1000), "(unknown)");
    assert_eq!(runtime.symbol(0x1010), "x".repeat(2048));
    assert_eq!(runtime.symbol(0x1200), "last");
}

#[test]
fn the_maps_of_many_runtimes_are_not_read_again_for_each_address() {
    let runtimes: Vec<_> = (10..110).map(Runtime::new).collect();
    let mut code = Code::recorded(here());
    for Runtime { pid, map, .. } in &runtimes {
        fs::write(map, format!("1000 20 of {pid}\n")).unwrap();
        code.map(1, mmap(*pid, 0x1000, 0x1000, "//anon"));
    }
    for _ in 0..2 {
        for Runtime { pid, map, .. } in &runtimes {
            assert_eq!(
                code.show(Key::Symbol, *pid, 0x1000, 5, 5),
                format!("of {pid}")
            );
            fs::remove_file(map).ok();
        }
    }
}

#[test]
fn of_a_huge_perf_map_the_end_is_read() {
    let mut runtime = Runtime::new(2);
    let mut map = File::options()
        .create(true)
        .append(true)
        .open(&runtime.map)
        .unwrap();
    map.set_len(1 << 36).unwrap();
    write!(map, "\n1000 20 newest\n").unwrap();
    assert_eq!(runtime.symbol(0x1000), "newest");
}

#[test]
fn a_perf_map_that_is_a_link_or_a_fifo_is_ignored() {
    let mut target = tempfile::NamedTempFile::new_in("/tmp").unwrap();
    writeln!(target, "1000 20 secret").unwrap();
    let makers: [&dyn Fn(&Path); 3] = [
        &|path| symlink(target.path().file_name().unwrap(), path).unwrap(),
        &|path| fs::hard_link(&target, path).unwrap(),
        &make_fifo,
    ];
    for make in makers {
        let mut runtime = Runtime::new(3);
        make(&runtime.map);
        assert_eq!(runtime.symbol(0x1000), "(unknown)");
    }
}
