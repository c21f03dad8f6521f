//! Reading kernel memory, and the helpers that the bindings leave `unsafe`.
//!
//! No block here can touch memory wrongly: the verifier checks each direct load against BTF and
//! refuses the program otherwise, and a load or a probe read that faults gives 0.

#![allow(unsafe_code)]

use aya_ebpf::bindings::BPF_F_USER_STACK;
use aya_ebpf::helpers::{self, generated};
use aya_ebpf::programs::PerfEventContext;
use bytemuck::Pod;
use memlens_common::config::KFUNC_PLACEHOLDER;
use memlens_common::table::{KERNEL_FRAMES, STACK_FRAMES, SampleCopy};

/// A kernel structure: a pointer that the verifier knows if `direct`, otherwise a bare address.
#[derive(Clone, Copy)]
pub struct Object {
    address: *const u8,
    direct: bool,
}

impl Object {
    #[inline(always)]
    pub fn at(address: u64) -> Self {
        Self {
            address: address as *const u8,
            direct: false,
        }
    }

    /// The `bpf_perf_event_data_kern` behind the context.
    #[inline(always)]
    pub fn event_data(context: &PerfEventContext, direct: bool) -> Self {
        let mut address = context.ctx.cast_const().cast::<u8>();
        if direct {
            type Cast = unsafe extern "C" fn(*const u8) -> *const u8;
            // SAFETY: Where `direct` is set, the loader has made this a call of the kfunc.
            address =
                unsafe { core::mem::transmute::<usize, Cast>(KFUNC_PLACEHOLDER as usize)(address) };
        }
        Self { address, direct }
    }

    #[inline(always)]
    pub fn current_task() -> Self {
        Self {
            // SAFETY: The helper takes nothing.
            address: unsafe { generated::bpf_get_current_task_btf() }
                .cast_const()
                .cast(),
            direct: true,
        }
    }

    /// The running task as a bare address, for reads that BTF cannot check.
    #[inline(always)]
    pub fn current_task_address() -> u64 {
        // SAFETY: The helper takes nothing.
        unsafe { generated::bpf_get_current_task() }
    }

    #[inline(always)]
    pub fn read<T: Pod>(self, offset: u64) -> T {
        let member = self.address.wrapping_add(offset as usize).cast::<T>();
        // SAFETY: See the module. Volatile keeps the load on its own side of each branch.
        unsafe {
            if self.direct {
                return member.read_volatile();
            }
            let mut value = T::zeroed();
            let (into, size) = ((&raw mut value).cast(), size_of::<T>() as u32);
            generated::bpf_probe_read_kernel(into, size, member.cast());
            value
        }
    }

    /// The structure that the member at `offset` points to.
    #[inline(always)]
    pub fn follow(self, offset: u64) -> Self {
        Self {
            address: self.read::<u64>(offset) as *const u8,
            direct: self.direct,
        }
    }

    /// A copy of the first `bytes`. One probe read of many members costs no more than one of one.
    #[inline(always)]
    pub fn copied(self, bytes: u64, into: &'static mut SampleCopy) -> Self {
        let address = into.as_mut_ptr().cast();
        // SAFETY: The loader makes sure that so many bytes fit.
        unsafe { generated::bpf_probe_read_kernel(address, bytes as u32, self.address.cast()) };
        Self {
            address: address.cast(),
            direct: true,
        }
    }

    /// Copies the string here, and gives its length with the terminator.
    #[inline(always)]
    pub fn read_string<const N: usize>(self, into: &mut [u8; N]) -> usize {
        let (into, from) = (into.as_mut_ptr().cast(), self.address.cast());
        // SAFETY: The helper writes at most N bytes.
        let length = unsafe { generated::bpf_probe_read_kernel_str(into, N as u32, from) };
        length.clamp(0, N as i64) as usize
    }
}

#[inline(always)]
pub fn cpu() -> u64 {
    // SAFETY: The helper takes nothing.
    unsafe { helpers::bpf_get_smp_processor_id() }.into()
}

#[inline(always)]
pub fn monotonic_ns() -> u64 {
    // SAFETY: The helper takes nothing.
    unsafe { helpers::bpf_ktime_get_ns() }
}

/// The kernel's frames and then the user's, each padded with zeros.
#[inline(always)]
pub fn read_stack(context: &PerfEventContext, frames: &mut [u64; STACK_FRAMES]) {
    let (kernel, user) = frames.split_at_mut(KERNEL_FRAMES);
    let read = |frames: &mut [u64], flags: u64| {
        let (into, size) = (frames.as_mut_ptr().cast(), size_of_val(frames) as u32);
        // SAFETY: The helper writes `size` bytes.
        unsafe { generated::bpf_get_stack(context.ctx.cast(), into, size, flags) };
    };
    read(kernel, 0);
    read(user, BPF_F_USER_STACK.into());
}
