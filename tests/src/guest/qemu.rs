//! Booting a guest, and getting its output files back through a disk.

use std::fs::{self, File};
use std::path::Path;
use std::process::{Command, Stdio};

use tempfile::TempDir;

use super::{Guest, Kernel, Outputs, clock};
use crate::Run;

pub const MEMORY_MIB: usize = 1024;

/// A warning ends the guest at once. The rest keeps a busy host from looking like broken hardware,
/// or from stretching each RCU grace period to a second.
const KERNEL_ARGUMENTS: &str = "panic=-1 panic_on_warn=1 oops=panic mitigations=off \
    cryptomgr.notests no_timer_check nosoftlockup tsc=reliable \
    rcupdate.rcu_cpu_stall_suppress=1 rcupdate.rcu_expedited=1";

/// While the kernel patches its own code, another emulated CPU can go on running a translation of
/// the breakpoint that has been taken out again. Linux 6.12 is killed by that now and then.
const STALE_BREAKPOINT: &str = "int3: 0000 [#1]";

pub fn run_unattended(guest: &Guest) -> Outputs {
    run_with_retries(guest, 2)
}

fn run_with_retries(guest: &Guest, retries: u32) -> Outputs {
    let scratch = TempDir::new().unwrap();
    let qemu = command(guest, scratch.path(), "loglevel=4");
    let console = Command::new("timeout")
        .args(["--foreground", "900"])
        .arg(qemu.get_program())
        .args(qemu.get_args())
        .stdin(Stdio::null())
        .run();
    if retries > 0 && console.stdout.contains(STALE_BREAKPOINT) {
        println!("the guest died of a stale breakpoint, and boots again");
        return run_with_retries(guest, retries - 1);
    }
    assert!(
        console.status == 0 && console.stdout.contains("Power down"),
        "the guest did not finish:\n{}{}",
        console.stdout,
        console.stderr
    );
    collect(scratch)
}

pub fn run_attended(guest: &Guest) -> Outputs {
    let scratch = TempDir::new().unwrap();
    let status = command(guest, scratch.path(), "loglevel=0").status();
    assert!(status.expect("QEMU starts").success(), "QEMU failed");
    collect(scratch)
}

fn command(guest: &Guest, scratch: &Path, verbosity: &str) -> Command {
    let (initramfs, disk) = (scratch.join("initramfs"), scratch.join("disk"));
    guest.image.pack(&initramfs);
    File::create(&disk).unwrap().set_len(1 << 30).unwrap();
    let (program, machine, console) = match guest.kernel {
        Kernel::Arm64 => ("qemu-system-aarch64", "virt", "ttyAMA0"),
        _ => ("qemu-system-x86_64", "pc", "ttyS0"),
    };
    let extra = guest.kernel_arguments.join(" ");
    let clock = clock::kernel_argument();
    let arguments = format!("console={console} {verbosity} {KERNEL_ARGUMENTS} {clock} {extra}");
    let drive = format!(
        "if=none,id=out,format=raw,cache=unsafe,file={}",
        disk.display()
    );

    let mut command = Command::new(program);
    command
        .args(["-accel", "tcg", "-nic", "none", "-nodefaults", "-no-reboot"])
        .args(["-display", "none", "-serial", "chardev:console"])
        // Ctrl-C belongs to the program in the guest.
        .args(["-chardev", "stdio,id=console,signal=off"])
        .args(["-machine", machine, "-cpu", &guest.cpu_model])
        .args(["-smp", &guest.smp, "-m", &MEMORY_MIB.to_string()])
        .args(["-drive", &drive, "-device", "nvme,drive=out,serial=out"])
        .args(&guest.qemu_arguments)
        .args(["-append", &arguments, "-kernel"])
        .arg(guest.kernel.file("vmlinuz"))
        .arg("-initrd")
        .arg(initramfs);
    command
}

fn collect(scratch: TempDir) -> Outputs {
    let directory = TempDir::new().unwrap();
    Command::new("tar")
        .args(["--no-same-owner", "--warning=no-timestamp", "-xf"])
        .arg(scratch.path().join("disk"))
        .current_dir(&directory)
        .run()
        .success();
    // Read now, because outputs kept in a static are never dropped.
    let files = fs::read_dir(&directory).unwrap().map(Result::unwrap);
    let files = files.filter_map(|entry| {
        let contents = fs::read(entry.path()).ok()?;
        Some((entry.file_name().into_string().unwrap(), contents))
    });
    Outputs::new(files.collect())
}
