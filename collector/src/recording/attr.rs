//! The fields of a recorded `perf_event_attr` that say what was sampled and how it is laid out.

use perf_event_open_sys::bindings::{
    PERF_COUNT_SW_DUMMY, PERF_COUNT_SW_PAGE_FAULTS, PERF_COUNT_SW_PAGE_FAULTS_MAJ,
    PERF_COUNT_SW_PAGE_FAULTS_MIN, PERF_TYPE_SOFTWARE,
};

use super::record::Bytes;

/// The size of the first published version. Later ones only add fields.
const SMALLEST_BYTES: usize = 64;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Attr {
    pub pmu_type: u32,
    pub config: u64,
    pub config1: u64,
    pub config2: u64,
    /// A frequency if `is_frequency`.
    pub period: u64,
    pub sample_type: u64,
    pub read_format: u64,
    flags: u64,
    pub branch_sample_type: u64,
    pub user_registers: u64,
    pub interrupt_registers: u64,
}

impl Attr {
    /// Takes an attr of any version off `bytes`, by the size that it declares.
    pub fn take(bytes: &mut Bytes) -> Option<Self> {
        let size = Bytes(bytes.0.get(4..)?).u32()?;
        Self::parse(bytes.take(u64::from(size).max(SMALLEST_BYTES as u64))?)
    }

    /// Fields that `bytes` is too old to have are zero, and those too new for us are ignored.
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let word = |index| Bytes(bytes).words().nth(index).unwrap_or(0);
        (bytes.len() >= SMALLEST_BYTES).then(|| Self {
            pmu_type: word(0) as u32,
            config: word(1),
            period: word(2),
            sample_type: word(3),
            read_format: word(4),
            flags: word(5),
            config1: word(7),
            config2: word(8),
            branch_sample_type: word(9),
            user_registers: word(10),
            interrupt_registers: word(12),
        })
    }

    fn flag(&self, bit: u32) -> bool {
        self.flags >> bit & 1 == 1
    }

    pub fn excludes_user(&self) -> bool {
        self.flag(4)
    }

    pub fn excludes_kernel(&self) -> bool {
        self.flag(5)
    }

    pub fn is_frequency(&self) -> bool {
        self.flag(10)
    }

    pub fn precise_ip(&self) -> u8 {
        (self.flags >> 15 & 3) as u8
    }

    /// The sample fields that end the event's other records.
    pub fn sideband_sample_type(&self) -> u64 {
        if self.flag(18) { self.sample_type } else { 0 }
    }

    /// Whether its times are on a clock that the user chose with `-k`.
    pub fn has_chosen_clock(&self) -> bool {
        self.flag(25)
    }

    pub fn is_page_faults(&self) -> bool {
        self.is_software(&[
            PERF_COUNT_SW_PAGE_FAULTS,
            PERF_COUNT_SW_PAGE_FAULTS_MIN,
            PERF_COUNT_SW_PAGE_FAULTS_MAJ,
        ])
    }

    /// The event that perf adds for the records other than samples.
    pub fn is_dummy(&self) -> bool {
        self.is_software(&[PERF_COUNT_SW_DUMMY])
    }

    fn is_software(&self, ids: &[u32]) -> bool {
        self.pmu_type == PERF_TYPE_SOFTWARE && ids.iter().any(|&id| self.config == u64::from(id))
    }
}
