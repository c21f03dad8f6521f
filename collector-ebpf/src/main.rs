//! The eBPF program: reads each sample, filters it and counts it. `cargo xtask build-ebpf` builds it.

#![no_std]
#![no_main]

mod count;
mod lifecycle;
mod maps;
mod memory;
mod read;

use aya_ebpf::macros::{perf_event, raw_tracepoint};
use aya_ebpf::programs::{PerfEventContext, RawTracePointContext};
use memlens_common::config::MAX_SOURCES;

/// One entry point for each source, so that all share the maps and each is verified against its
/// own constants. Returning 0 keeps the sample out of the event's ring buffer.
macro_rules! entry_points {
    ($($name:ident = $index:literal),*) => {
        $(
            #[perf_event]
            fn $name(context: PerfEventContext) -> u32 {
                // A return costs tens of nanoseconds under some mitigations, so the two events
                // that most hosts have get copies of their own.
                if const { $index < 2 } {
                    on_sample(context, $index);
                } else {
                    on_sample_shared(context, $index);
                }
                0
            }
        )*
        const _: () = assert!([$($index),*].len() == MAX_SOURCES);
    };
}

entry_points! {
    sample_0 = 0, sample_1 = 1, sample_2 = 2, sample_3 = 3, sample_4 = 4, sample_5 = 5,
    sample_6 = 6, sample_7 = 7, sample_8 = 8, sample_9 = 9, sample_10 = 10, sample_11 = 11,
    sample_12 = 12, sample_13 = 13, sample_14 = 14, sample_15 = 15
}

#[inline(never)]
fn on_sample_shared(context: PerfEventContext, source: usize) {
    on_sample(context, source);
}

#[inline(always)]
fn on_sample(context: PerfEventContext, source: usize) -> Option<()> {
    let config = maps::config();
    let source = &config.sources[source % MAX_SOURCES];
    // Two copies, each with its way of reading compiled in.
    if config.copied_bytes == 0 {
        let origin = read::Live::through_kfunc(config, &context);
        let local = maps::local(memory::cpu())?;
        count::sample(config, source, local.header, local.active, &origin)
    } else {
        let local = maps::local(memory::cpu())?;
        let origin = read::Live::through_copy(config, &context, local.copy);
        count::sample(config, source, local.header, local.active, &origin)
    }
}

/// Does nothing: the floor that benchmarks measure from.
#[perf_event]
fn floor(_context: PerfEventContext) -> u32 {
    0
}

/// Counts a sample from [`maps::REPLAY`] as one of source 0. Tests and benchmarks run it with
/// `BPF_PROG_TEST_RUN`; it is never attached.
#[raw_tracepoint]
fn replay(context: RawTracePointContext) -> u32 {
    if let Some(sample) = maps::REPLAY.get(context.arg(0))
        && let Some(local) = maps::local(memory::cpu())
    {
        let config = maps::config();
        count::sample(
            config,
            &config.sources[0],
            local.header,
            local.active,
            sample,
        );
    }
    0
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // The verifier refuses this loop, and so any build that can panic.
    loop {}
}
