//! Small programs that the system's compiler builds, which linking Rust needs anyway.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::process::Command;

use object::{Object, ObjectSection, ObjectSymbol};

use crate::code::binary::{Binary, Contents};
use crate::code::section::in_memory;

const SOURCE: &str = "\
int table[8] = {1};
int unused(void) { return table[1]; }
int first(int n) { return table[n]; }
int second(int n) { return first(n) + 1; }
int main(int n, char **words) { return second(n) + !words; }
int _first_alias(int) __attribute__((alias(\"first\")));
int one(int) __attribute__((alias(\"first\")));
int first_but_weak(int) __attribute__((weak, alias(\"first\")));
";

fn compiled(flags: &[&str]) -> Vec<u8> {
    let directory = tempfile::tempdir().unwrap();
    fs::write(directory.path().join("small.c"), SOURCE).unwrap();
    let mut compiler = Command::new("cc");
    compiler
        .args(["small.c", "-pie", "-fPIE", "-Wl,--build-id"])
        .args(flags);
    assert!(compiler.current_dir(&directory).status().unwrap().success());
    fs::read(directory.path().join("a.out")).unwrap()
}

fn open(file: File) -> Option<Binary> {
    Some(Binary::new(
        Contents::read(file)?,
        Path::new("/a.out"),
        None,
    ))
}

/// Where a symbol lies in the file.
fn offset_of(program: &[u8], name: &str) -> u64 {
    let program = object::File::parse(program).unwrap();
    let symbol = program.symbol_by_name(name).unwrap();
    let section = program.section_by_index(symbol.section_index().unwrap());
    let section = section.unwrap();
    symbol.address() - section.address() + section.file_range().unwrap().0
}

#[test]
fn each_form_of_debug_information_gives_the_lines_of_the_source() {
    for flags in [
        &["-gdwarf-4"][..],
        &["-gdwarf-5", "-gz"],
        &["-g", "-gsplit-dwarf"],
        &["-g", "-ffunction-sections", "-Wl,--gc-sections"],
    ] {
        let program = compiled(flags);
        let mut binary = open(in_memory(&*program).unwrap()).unwrap();
        for (name, line) in [("first", 3), ("second", 4), ("main", 5)] {
            let offset = offset_of(&program, name) + 4;
            assert_eq!(binary.function(offset).unwrap(), name);
            assert_eq!(binary.source_line(offset), Some(format!("small.c:{line}")));
        }
        assert_eq!(binary.source_line(4), None, "{flags:?}");
        assert_eq!(binary.source_line(offset_of(&program, "_start")), None);
        let variable = binary.variable(offset_of(&program, "table") + 12);
        assert_eq!(variable, Some(("table".into(), 12)));
    }
}

#[test]
fn a_program_without_section_headers_still_has_its_build_id() {
    let mut program = compiled(&[]);
    let id = object::File::parse(&*program)
        .unwrap()
        .build_id()
        .unwrap()
        .unwrap()
        .to_vec();
    // `e_shoff`, as `sstrip` leaves it.
    program[0x28..0x30].fill(0);
    assert_eq!(
        open(in_memory(&*program).unwrap()).unwrap().build_id(),
        Some(&*id)
    );
}

#[test]
fn a_program_that_is_rewritten_or_cut_short_while_open_is_survived() {
    let mut random = fastrand::Rng::with_seed(1);
    for flags in [&["-gdwarf-4"][..], &["-gdwarf-5"], &["-g", "-gz"]] {
        let program = compiled(flags);
        let offset = offset_of(&program, "second");
        let parsed = object::File::parse(&*program).unwrap();
        let (lines, size) = parsed
            .section_by_name(".debug_line")
            .unwrap()
            .file_range()
            .unwrap();
        let end = program.len() as u64;
        let mut named = 0;
        for _ in 0..1500 {
            let file = in_memory(&*program).unwrap();
            let mut damage = || {
                let parts = [0..800, lines..lines + size, lines..end];
                let part = random.choice(parts).unwrap();
                let at = random.u64(part);
                match random.u8(..20) {
                    0 => file.set_len(at),
                    _ => file.write_all_at(&[random.choice([0, 1, 0x7f, 0xff]).unwrap()], at),
                }
                .unwrap();
            };
            damage();
            if let Some(mut binary) = open(file.try_clone().unwrap()) {
                binary.variable(offset);
                damage();
                binary.source_line(offset + 4);
                damage();
                named += usize::from(binary.source_line(offset).is_some());
            }
        }
        assert!((100..1500).contains(&named), "{named} had a line");
    }
}
