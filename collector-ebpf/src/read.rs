//! Fills the fields of a sample from the kernel's own structures.

use aya_ebpf::helpers::bpf_get_current_uid_gid;
use aya_ebpf::programs::PerfEventContext;
use memlens_common::config::{Config, Offsets};
use memlens_common::table::{Header, SampleCopy, mix};
use memlens_common::{DataSrc, Field, FieldSet, PartSet, Sample};

use crate::memory::{self, Object};

/// Where a sample comes from.
pub trait Origin {
    fn fill(&self, header: &mut Header, fields: FieldSet, valid: PartSet);
}

/// A replayed sample has every field at hand.
impl Origin for Sample {
    #[inline(always)]
    fn fill(&self, header: &mut Header, fields: FieldSet, _valid: PartSet) {
        // Unrolled, so that the verifier leaves only the copies that a live sample would need.
        macro_rules! copy {
            ($($field:ident)*) => {$(
                if fields.contains(Field::$field) {
                    header.sample[Field::$field] = self[Field::$field];
                }
            )*};
        }
        copy!(DataSrc Cgroup Pid Image Tid Comm CommTail Process ProcessTail Ip Addr PhysAddr);
        copy!(PageSize Stack Period Weight InstructionLatency RetireLatency Time Uid Gid);
        copy!(CodePageSize Transaction Id);
    }
}

/// Bits of `perf_sample_data.sample_flags`. A member whose bit is clear is uninitialised.
mod flag {
    pub const IP: u64 = 1 << 0;
    pub const ADDR: u64 = 1 << 3;
    pub const WEIGHTS: u64 = 1 << 14 | 1 << 24;
    pub const DATA_SRC: u64 = 1 << 15;
    pub const TRANSACTION: u64 = 1 << 17;
    pub const PHYS_ADDR: u64 = 1 << 19;
    pub const DATA_PAGE_SIZE: u64 = 1 << 22;
    pub const CODE_PAGE_SIZE: u64 = 1 << 23;
}

/// Byte offsets in `bpf_perf_event_data_kern`.
const REGISTERS: u64 = 0;
const DATA: u64 = 8;
const EVENT: u64 = 16;

const FROM_TASK: FieldSet = {
    use Field::{Cgroup, Comm, CommTail, Image, Pid, Process, ProcessTail, Tid};
    FieldSet::of(&[
        Cgroup,
        Pid,
        Image,
        Tid,
        Comm,
        CommTail,
        Process,
        ProcessTail,
    ])
};
const FLAGGED: FieldSet = {
    use Field::{Addr, CodePageSize, DataSrc, Ip, PageSize, PhysAddr, Transaction, Weight};
    FieldSet::of(&[
        DataSrc,
        Weight,
        Ip,
        Addr,
        PhysAddr,
        PageSize,
        CodePageSize,
        Transaction,
    ])
};

/// The fields that the default keys do without.
const RARE: FieldSet = {
    use Field::{Cgroup, DataSrc, InstructionLatency, Node, Period, RetireLatency, Weight};
    let usual = [
        DataSrc,
        Cgroup,
        Node,
        Period,
        Weight,
        InstructionLatency,
        RetireLatency,
    ];
    FieldSet(!FieldSet::of(&usual).0)
};

pub struct Live<'a> {
    config: &'a Config,
    context: &'a PerfEventContext,
    event_data: Object,
    data: Object,
}

impl<'a> Live<'a> {
    #[inline(always)]
    pub fn through_kfunc(config: &'a Config, context: &'a PerfEventContext) -> Self {
        let event_data = Object::event_data(context, true);
        Self {
            config,
            context,
            event_data,
            data: event_data.follow(DATA),
        }
    }

    #[inline(always)]
    pub fn through_copy(
        config: &'a Config,
        context: &'a PerfEventContext,
        copy: &'static mut SampleCopy,
    ) -> Self {
        let event_data = Object::event_data(context, false);
        Self {
            config,
            context,
            event_data,
            data: event_data.follow(DATA).copied(config.copied_bytes, copy),
        }
    }

    #[inline(always)]
    fn fill_flagged(&self, sample: &mut Sample, fields: FieldSet, valid: PartSet) {
        let offsets = &self.config.offsets;
        let flags: u64 = self.data.read(offsets.sample_flags);
        macro_rules! flagged {
            ($flag:ident, $offset:ident, $otherwise:expr) => {
                match flags & flag::$flag {
                    0 => $otherwise,
                    _ => self.data.read::<u64>(offsets.$offset),
                }
            };
        }
        macro_rules! fill {
            ($($field:ident: $flag:ident, $offset:ident, $otherwise:expr;)*) => {$(
                if fields.contains(Field::$field) {
                    sample[Field::$field] = flagged!($flag, $offset, $otherwise);
                }
            )*};
        }
        fill! { DataSrc: DATA_SRC, sample_data_src, DataSrc::NOT_AVAILABLE.0; }
        if fields.intersects(RARE) {
            fill! {
                // x86 puts the precise one in the registers; POWER does not.
                Ip: IP, sample_ip, self.event_data.follow(REGISTERS).read(offsets.registers_ip);
                Addr: ADDR, sample_addr, 0;
                PhysAddr: PHYS_ADDR, sample_phys_addr, 0;
                PageSize: DATA_PAGE_SIZE, sample_page_size, 0;
                CodePageSize: CODE_PAGE_SIZE, sample_code_page_size, 0;
                Transaction: TRANSACTION, sample_transaction, 0;
            }
        }
        // The three parts share a word, so `Weight` stands for them all.
        if fields.contains(Field::Weight) {
            sample.set_weights(flagged!(WEIGHTS, sample_weight, 0), valid);
        }
    }

    /// An inherited event goes by its parent's id.
    #[inline(always)]
    fn event_id(&self) -> u64 {
        let offsets = &self.config.offsets;
        let event = Object::event_data(self.context, false).follow(EVENT);
        match event.read(offsets.event_parent) {
            0 => event.read(offsets.event_id),
            parent => Object::at(parent).read(offsets.event_id),
        }
    }
}

impl Origin for Live<'_> {
    #[inline(always)]
    fn fill(&self, header: &mut Header, fields: FieldSet, valid: PartSet) {
        let sample = &mut header.sample;
        if fields.intersects(FLAGGED) {
            self.fill_flagged(sample, fields, valid);
        }
        if fields.intersects(FROM_TASK) {
            fill_from_task(self.config, sample, fields);
        }
        if fields.contains(Field::Period) {
            sample[Field::Period] = self.data.read(self.config.offsets.sample_period);
        }
        if !fields.intersects(RARE) {
            return;
        }
        if fields.contains(Field::Time) {
            sample[Field::Time] = memory::monotonic_ns();
        }
        if fields.intersects(FieldSet::of(&[Field::Uid, Field::Gid])) {
            let ids = bpf_get_current_uid_gid();
            (sample[Field::Uid], sample[Field::Gid]) = (ids & 0xffff_ffff, ids >> 32);
        }
        if fields.contains(Field::Id) {
            sample[Field::Id] = self.event_id();
        }
        if fields.contains(Field::Stack) {
            memory::read_stack(self.context, &mut header.stack);
            sample[Field::Stack] = header.stack.iter().fold(0, |hash, &frame| mix(hash, frame));
        }
    }
}

#[inline(always)]
fn fill_from_task(config: &Config, sample: &mut Sample, fields: FieldSet) {
    let (offsets, task) = (&config.offsets, Object::current_task());
    if fields.contains(Field::Cgroup) {
        let cgroup = task
            .follow(offsets.task_cgroups)
            .follow(offsets.css_set_cgroup);
        sample[Field::Cgroup] = cgroup_id(offsets, cgroup);
    }
    if !fields.intersects(RARE) {
        return;
    }
    if fields.contains(Field::Pid) {
        sample[Field::Pid] = match config.pid_namespace {
            0 => task.read::<u32>(offsets.task_tgid).into(),
            _ => process_id(config, Object::current_task_address()),
        };
    }
    if fields.contains(Field::Tid) {
        sample[Field::Tid] = match config.pid_namespace {
            0 => task.read::<u32>(offsets.task_pid).into(),
            _ => id_in_namespace(config, Object::current_task_address()),
        };
    }
    if fields.intersects(FieldSet::of(&[Field::Comm, Field::CommTail])) {
        sample[Field::Comm] = task.read(offsets.task_comm);
        sample[Field::CommTail] = task.read(offsets.task_comm + 8);
    }
    if fields.intersects(FieldSet::of(&[Field::Process, Field::ProcessTail])) {
        let leader = task.follow(offsets.task_leader);
        sample[Field::Process] = leader.read(offsets.task_comm);
        sample[Field::ProcessTail] = leader.read(offsets.task_comm + 8);
    }
    if fields.contains(Field::Image) {
        let started = task
            .follow(offsets.task_leader)
            .read(offsets.task_start_time);
        sample[Field::Image] = mix(started, task.read(offsets.task_exec_id));
    }
}

#[inline(always)]
pub fn cgroup_id(offsets: &Offsets, cgroup: Object) -> u64 {
    cgroup.follow(offsets.cgroup_node).read(offsets.node_id)
}

/// The pid of a task's process, as the user sees it.
#[inline(always)]
pub fn process_id(config: &Config, task: u64) -> u64 {
    match config.pid_namespace {
        0 => Object::at(task)
            .read::<u32>(config.offsets.task_tgid)
            .into(),
        _ => id_in_namespace(config, Object::at(task).read(config.offsets.task_leader)),
    }
}

/// A task's id in the user's pid namespace, or 0 outside it. The kernel's helper for this fails
/// for tasks in nested namespaces, which the user can see.
#[inline(never)]
fn id_in_namespace(config: &Config, task: u64) -> u64 {
    const MAX_LEVEL: u32 = 32;
    // `struct upid` is a number and then a pointer to its namespace.
    const UPID_SIZE: u64 = 16;
    let offsets = &config.offsets;
    let pid = Object::at(task).follow(offsets.task_thread_pid);
    for level in 1..pid.read::<u32>(offsets.pid_level).min(MAX_LEVEL) + 1 {
        let upid = offsets.pid_numbers + u64::from(level) * UPID_SIZE;
        let inode: u32 = pid.follow(upid + 8).read(offsets.namespace_inode);
        if u64::from(inode) == config.pid_namespace {
            return pid.read::<u32>(upid).into();
        }
    }
    0
}
