//! What the loader fixes before the eBPF program is verified, and what the program sends back.
//!
//! The configuration is frozen, so the verifier sees constants and removes the code that this
//! run does not need. Its numbers are whole words, which every verifier tracks through the stack.

use bytemuck::{Pod, Zeroable};

use crate::table::Layout;
use crate::{Field, FieldSet, Marks, PartSet, filter};

/// How many hardware events one collection can have. Each has its own entry point.
pub const MAX_SOURCES: usize = 16;
/// `PID_MAX_LIMIT`.
pub const MAX_PIDS: usize = 1 << 22;
/// The helper number that stands for `bpf_cast_to_kern_ctx` until the loader replaces it.
pub const KFUNC_PLACEHOLDER: u32 = 0x6b66_756e;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Config {
    /// How much of `perf_sample_data` a probe read copies, or 0 to read it through the kfunc.
    pub copied_bytes: u64,
    /// Nonzero unless every sample is kept, and under one event.
    pub decides: u64,
    /// The fields that decide whether a sample is kept.
    pub early_fields: FieldSet,
    /// The fields that only a kept sample needs.
    pub late_fields: FieldSet,
    /// The inode number of the user's pid namespace, or 0 for the initial one.
    pub pid_namespace: u64,
    /// Nonzero if only processes that are [`process::SELECTED`] count.
    pub selects_processes: u64,
    /// Nonzero if cgroups have [`Marks`].
    pub marks_cgroups: u64,
    pub only_included: u64,
    /// The bits of [`Marks::terms`] that a new cgroup takes from its parent.
    pub inherited_terms: u64,
    pub layout: Layout,
    pub offsets: Offsets,
    pub sources: [SourceConfig; MAX_SOURCES],
}

/// One hardware event.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct SourceConfig {
    /// For a load, a store and anything else: an event's number, or where the sample is dropped.
    pub routes: [u64; 3],
    /// The weight parts that the driver writes.
    pub valid: PartSet,
    /// What the driver leaves to the program: to exclude [`Self::USER`] or [`Self::KERNEL`], and
    /// [`Self::LABEL_AS_STORE`].
    pub corrections: u32,
    pub filter: filter::Program,
}

impl SourceConfig {
    pub const NOT_MEMORY: u64 = 0x100;
    pub const FILTERED: u64 = 0x101;
    pub const USER: u32 = 1;
    pub const KERNEL: u32 = 2;
    pub const LABEL_AS_STORE: u32 = 4;
}

/// Declares each kernel member that the program reads, as the BTF path that leads to it.
macro_rules! offsets {
    ($($name:ident = $($path:literal)|+,)*) => {
        /// Byte offsets in the running kernel's structures.
        #[derive(Clone, Copy, Debug, Pod, Zeroable)]
        #[repr(C)]
        pub struct Offsets {
            $(pub $name: u64,)*
        }

        impl Offsets {
            /// `find` gets the paths that a member has on different architectures.
            pub fn resolve<E>(mut find: impl FnMut(&[&str]) -> Result<u64, E>) -> Result<Self, E> {
                Ok(Self { $($name: find(&[$($path),+])?,)* })
            }
        }
    };
}

offsets! {
    sample_flags = "perf_sample_data.sample_flags",
    sample_period = "perf_sample_data.period",
    sample_data_src = "perf_sample_data.data_src",
    sample_weight = "perf_sample_data.weight",
    sample_ip = "perf_sample_data.ip",
    sample_addr = "perf_sample_data.addr",
    task_cgroups = "task_struct.cgroups",
    css_set_cgroup = "css_set.dfl_cgrp",
    cgroup_node = "cgroup.kn",
    node_id = "kernfs_node.id",
    task_tgid = "task_struct.tgid",
    task_pid = "task_struct.pid",
    task_leader = "task_struct.group_leader",
    task_comm = "task_struct.comm",
    task_start_time = "task_struct.start_time",
    task_exec_id = "task_struct.self_exec_id",
    registers_ip = "pt_regs.ip" | "pt_regs.pc" | "pt_regs.nip",
    sample_phys_addr = "perf_sample_data.phys_addr",
    sample_page_size = "perf_sample_data.data_page_size",
    sample_code_page_size = "perf_sample_data.code_page_size",
    sample_transaction = "perf_sample_data.txn",
    event_id = "perf_event.id",
    event_parent = "perf_event.parent",
    task_thread_pid = "task_struct.thread_pid",
    pid_level = "pid.level",
    pid_numbers = "pid.numbers",
    namespace_inode = "pid_namespace.ns.inum",
    cgroup_parent = "cgroup.self.parent",
    node_name = "kernfs_node.name",
    cgroup_root = "cgroup.root",
    root_hierarchy = "cgroup_root.hierarchy_id",
    exec_cleared_personality = "linux_binprm.per_clear",
    exec_flags = "linux_binprm.interp_flags",
}

impl Offsets {
    /// The length of the start of `perf_sample_data` that holds these fields.
    pub fn sample_bytes(&self, fields: FieldSet) -> u64 {
        let members = [
            (Field::DataSrc, self.sample_data_src),
            (Field::Weight, self.sample_weight),
            (Field::Ip, self.sample_ip),
            (Field::Addr, self.sample_addr),
            (Field::PhysAddr, self.sample_phys_addr),
            (Field::PageSize, self.sample_page_size),
            (Field::CodePageSize, self.sample_code_page_size),
            (Field::Transaction, self.sample_transaction),
        ];
        let used = members.into_iter().filter(|it| fields.contains(it.0));
        let always = self.sample_flags.max(self.sample_period);
        used.fold(always, |last, (_, offset)| last.max(offset)) + 8
    }
}

/// The states of a pid in the map of processes. Any other is not selected.
pub mod process {
    pub const SELECTED: u8 = 1;
    /// memlens itself, whose child is the command.
    pub const LAUNCHER: u8 = 2;
    /// The command, which counts only once it is no longer a copy of memlens.
    pub const BEFORE_EXEC: u8 = 3;
}

/// What the kernel knows of a cgroup.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct CgroupEntry {
    pub marks: Marks,
    /// Its place in the tree of anchors, or 0 if no anchor lies below it.
    pub anchor: u64,
}

/// A step down the tree of paths that have marks of their own, whether they exist yet or not.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct AnchorStep {
    pub parent: u64,
    /// Zero-padded.
    pub name: [u8; 256],
}

/// A message to user space, cut after the name. It never carries a sample.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Message {
    pub kind: u64,
    pub cgroup: u64,
    pub parent: u64,
    pub step: AnchorStep,
}

impl Message {
    /// A bank is filling up. Only `kind` is sent.
    pub const DRAIN: u64 = 0;
    pub const CGROUP_CREATED: u64 = 1;
    pub const CGROUP_REMOVED: u64 = 2;
    /// A selected process has run a set-id or unreadable program. Only `kind` is sent.
    pub const PRIVILEGED_EXEC: u64 = 3;
    pub const NAME_OFFSET: usize = core::mem::offset_of!(Self, step.name);
}
