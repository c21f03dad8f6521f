//! The rate of the host's cycle counter, which an emulated x86 CPU shares.
//!
//! A guest that measures it while the host is busy can be wrong many times over, and its clock
//! then runs fast.

/// The kernel argument that spares the guest that measurement.
#[cfg(target_arch = "x86_64")]
pub fn kernel_argument() -> String {
    use std::time::{Duration, Instant};

    #[allow(unsafe_code)]
    let read_both = || loop {
        let time = Instant::now();
        // SAFETY: every x86-64 CPU has this instruction, and it touches no memory.
        let cycles = unsafe { std::arch::x86_64::_rdtsc() };
        if time.elapsed() < Duration::from_micros(20) {
            break (time, cycles);
        }
    };
    let (began, first) = read_both();
    std::thread::sleep(Duration::from_millis(50));
    let (ended, last) = read_both();
    let kilohertz = u128::from(last - first) * 1_000_000 / (ended - began).as_nanos();
    format!("tsc_early_khz={kilohertz}")
}

#[cfg(not(target_arch = "x86_64"))]
pub fn kernel_argument() -> String {
    String::new()
}
