//! The maps, the configuration and the licence. The loader sets the sizes.

#![allow(unsafe_code)]

use aya_ebpf::bindings::{BPF_F_MMAPABLE, BPF_F_NO_PREALLOC};
use aya_ebpf::btf_maps::{Array, ArrayOfMaps, HashMap, PerfEventArray, RingBuf};
use aya_ebpf::helpers::bpf_ringbuf_output;
use aya_ebpf::macros::btf_map;
use memlens_common::Sample;
use memlens_common::config::{AnchorStep, CgroupEntry, Config, Message};
use memlens_common::table::{Header, MESSAGES_LOST_PAGE, Page, SampleCopy, header_page};

const MMAPABLE: usize = BPF_F_MMAPABLE as usize;
/// Only tracepoints and user space insert, never an NMI, so entries can be made on demand.
const ON_DEMAND: usize = BPF_F_NO_PREALLOC as usize;

#[unsafe(no_mangle)]
#[unsafe(link_section = "license")]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";

#[unsafe(no_mangle)]
#[unsafe(link_section = ".rodata")]
// SAFETY: A configuration is plain words.
static CONFIG: Config = unsafe { core::mem::zeroed() };

#[btf_map]
static TABLE: Array<Page, 1, MMAPABLE> = Array::new();

/// A state for each pid, a page at a time.
#[btf_map]
static PROCESSES: Array<[u8; 4096], 1, MMAPABLE> = Array::new();

#[btf_map]
pub static CGROUPS: HashMap<u64, CgroupEntry, 1, ON_DEMAND> = HashMap::new();

#[btf_map]
static ANCHORS: HashMap<AnchorStep, CgroupEntry, 1, ON_DEMAND> = HashMap::new();

#[btf_map]
static MESSAGES: RingBuf<u64, { 128 << 10 }> = RingBuf::new();

/// For each CPU, the event that follows context switches for Arm SPE.
#[btf_map]
pub static SWITCHES: PerfEventArray = PerfEventArray::new();

#[btf_map]
pub static REPLAY: Array<Sample, 1> = Array::new();

/// Never read. Updating it makes user space wait for every running program.
#[btf_map]
static BARRIER: ArrayOfMaps<Array<u32, 1>, 1> = ArrayOfMaps::new();

#[inline(always)]
pub fn config() -> &'static Config {
    // The compiler must not fold in the zeros that the loader replaces.
    core::hint::black_box(&CONFIG)
}

/// This CPU's page of the table.
pub struct Local {
    pub header: &'static mut Header,
    /// The header's word of that name, read once.
    pub active: u64,
    pub copy: &'static mut SampleCopy,
}

#[inline(always)]
pub fn local(cpu: u64) -> Option<Local> {
    let header = TABLE.get_ptr_mut(header_page(cpu) as u32)?.cast::<Header>();
    // SAFETY: Both are plain words and fit in a page together. The kernel runs one perf event
    // program at a time on a CPU. User space writes only the counts of the idle bank, the node,
    // and `active`.
    unsafe {
        Some(Local {
            active: (&raw const (*header).active).read_volatile(),
            header: &mut *header,
            copy: &mut *header.add(1).cast(),
        })
    }
}

/// A cell in the active bank of this CPU. The verifier checks that each access stays in its page.
pub struct Cell(*mut u8);

impl Cell {
    #[inline(always)]
    pub fn at(page: u64, offset: u64) -> Option<Self> {
        Some(Self(
            TABLE
                .get_ptr_mut(page as u32)?
                .cast::<u8>()
                .wrapping_add(offset as usize),
        ))
    }

    #[inline(always)]
    pub fn item<T: bytemuck::Pod>(&mut self, offset: u64) -> &mut T {
        // SAFETY: Layouts give whole words, any bits are valid, and nothing else uses the active
        // bank. A program that could leave the page does not load.
        unsafe { &mut *self.0.add(offset as usize).cast() }
    }
}

/// The word of `sample` at a byte offset from the frozen configuration.
#[inline(always)]
pub fn word_at(sample: &Sample, offset: u64) -> u64 {
    // SAFETY: A layout's key holds offsets of whole words of a sample.
    unsafe { *sample.words.as_ptr().byte_add(offset as usize) }
}

#[inline(always)]
pub fn report_lost_message() {
    if let Some(page) = TABLE.get_ptr_mut(MESSAGES_LOST_PAGE) {
        // SAFETY: The word lies within the page. User space writes it too, hence volatile.
        unsafe { page.cast::<u64>().write_volatile(1) }
    }
}

#[inline(always)]
fn process_state(pid: u64) -> Option<*mut u8> {
    let page = PROCESSES.get_ptr_mut((pid / 4096) as u32)?;
    Some(page.cast::<u8>().wrapping_add(pid as usize % 4096))
}

#[inline(always)]
pub fn process(pid: u64) -> u8 {
    // SAFETY: The byte lies within the map's value. Others write it too, hence volatile.
    process_state(pid).map_or(0, |state| unsafe { state.read_volatile() })
}

#[inline(always)]
pub fn set_process(pid: u64, value: u8) {
    if let Some(state) = process_state(pid) {
        // SAFETY: As for `process`.
        unsafe { state.write_volatile(value) }
    }
}

#[inline(always)]
pub fn cgroup(id: u64) -> CgroupEntry {
    // SAFETY: An entry stays readable until the program ends, and is copied at once.
    unsafe { CGROUPS.get(id) }.copied().unwrap_or_default()
}

#[inline(always)]
pub fn anchor(step: &AnchorStep) -> CgroupEntry {
    // SAFETY: As for `cgroup`.
    unsafe { ANCHORS.get(step) }.copied().unwrap_or_default()
}

/// Sends the first `length` bytes of `value`, and says whether there was room.
#[inline(always)]
pub fn send<T: bytemuck::Pod>(value: &T, length: usize) -> bool {
    let (ring, data) = (&raw const MESSAGES, &raw const *value);
    let length = length.min(size_of::<T>()) as u64;
    // SAFETY: The helper reads no more than `value` holds.
    unsafe { bpf_ringbuf_output(ring.cast_mut().cast(), data.cast_mut().cast(), length, 0) == 0 }
}

#[inline(always)]
pub fn current_cgroup_id() -> u64 {
    // SAFETY: The helper takes no arguments.
    unsafe { aya_ebpf::helpers::bpf_get_current_cgroup_id() }
}

#[inline(always)]
pub fn ask_for_drain() {
    // If this is dropped, the next quarter of the bank or the clock brings the drain.
    send(&{ Message::DRAIN }, size_of::<u64>());
}
