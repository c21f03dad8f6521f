//! Tracepoints that keep selection and names right as processes and cgroups come and go. They
//! run before the newcomer can, so no sample is judged on stale knowledge.

use aya_ebpf::macros::raw_tracepoint;
use aya_ebpf::programs::RawTracePointContext;
use memlens_common::config::{CgroupEntry, Message, process};

use crate::maps;
use crate::memory::Object;
use crate::read::{cgroup_id, process_id};

/// `BINPRM_FLAGS_ENFORCE_NONDUMP`: the user may run the file but not read it.
const ENFORCE_NONDUMP: u32 = 1;

/// Every new pid is written, so a reused one needs no tracepoint on exit.
#[raw_tracepoint]
fn sched_process_fork(context: RawTracePointContext) -> u32 {
    let config = maps::config();
    let parent = process_id(config, context.arg(0));
    let child = process_id(config, context.arg(1));
    if child != parent && child != 0 {
        let state = match maps::process(parent) {
            process::LAUNCHER => process::BEFORE_EXEC,
            state => state,
        };
        maps::set_process(child, state);
    }
    0
}

#[raw_tracepoint]
fn sched_process_exec(context: RawTracePointContext) -> u32 {
    let config = maps::config();
    let pid = process_id(config, context.arg(0));
    if maps::process(pid) == process::BEFORE_EXEC {
        maps::set_process(pid, process::SELECTED);
    }
    // An `exec` that gains privileges clears some personality flags.
    let program = Object::at(context.arg(2));
    let cleared: u32 = program.read(config.offsets.exec_cleared_personality);
    let unreadable = program.read::<u32>(config.offsets.exec_flags) & ENFORCE_NONDUMP;
    if cleared | unreadable != 0 && maps::process(pid) == process::SELECTED {
        tell(&{ Message::PRIVILEGED_EXEC }, size_of::<u64>());
    }
    0
}

/// Arm SPE's samples have no cgroup, so each thread says which it is in as it leaves the CPU.
#[raw_tracepoint]
fn sched_switch(context: RawTracePointContext) -> u32 {
    maps::SWITCHES.output(&context, &maps::current_cgroup_id(), 0);
    0
}

#[raw_tracepoint]
fn cgroup_mkdir(context: RawTracePointContext) -> u32 {
    let config = maps::config();
    let (offsets, cgroup) = (&config.offsets, Object::at(context.arg(0)));
    let mut message: Message = bytemuck::Zeroable::zeroed();
    message.kind = Message::CGROUP_CREATED;
    message.cgroup = cgroup_id(offsets, cgroup);
    // A cgroup begins with its own state, so a pointer to one is a pointer to the other.
    message.parent = cgroup_id(offsets, cgroup.follow(offsets.cgroup_parent));
    if !is_unified(cgroup) {
        return 0;
    }
    let name = cgroup.follow(offsets.cgroup_node).follow(offsets.node_name);
    let length = name.read_string(&mut message.step.name);
    if config.marks_cgroups != 0 {
        let parent = maps::cgroup(message.parent);
        message.step.parent = parent.anchor;
        let own = maps::anchor(&message.step);
        let inherited = parent.marks.passed_on(config.inherited_terms);
        let entry = CgroupEntry {
            marks: own.marks.union(inherited),
            anchor: own.anchor,
        };
        // User space marks it too, and reports a full map.
        let _ = maps::CGROUPS.insert(message.cgroup, entry, 0);
    }
    tell(&message, Message::NAME_OFFSET + length);
    0
}

#[raw_tracepoint]
fn cgroup_rmdir(context: RawTracePointContext) -> u32 {
    let cgroup = Object::at(context.arg(0));
    if is_unified(cgroup) {
        let id = cgroup_id(&maps::config().offsets, cgroup);
        let _ = maps::CGROUPS.remove(id);
        tell(&[Message::CGROUP_REMOVED, id], 16);
    }
    0
}

/// The tracepoints fire for v1 hierarchies too, whose ids collide with those of v2.
#[inline(always)]
fn is_unified(cgroup: Object) -> bool {
    let offsets = &maps::config().offsets;
    cgroup
        .follow(offsets.cgroup_root)
        .read::<u32>(offsets.root_hierarchy)
        == 0
}

#[inline(always)]
fn tell(message: &impl bytemuck::Pod, length: usize) {
    if !maps::send(message, length) {
        maps::report_lost_message();
    }
}
