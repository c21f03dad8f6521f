//! What the kernel tells user space: cgroups that come and go, and that a bank is filling up.

use std::os::fd::{AsFd, BorrowedFd};

use anyhow::Result;
use aya::maps::{MapData, RingBuf};
use bytemuck::Zeroable;
use memlens_common::config::Message;

use super::marks::Marker;
use crate::cgroup::Cgroups;

pub struct Messages {
    pub ring: RingBuf<MapData>,
    pub marker: Option<Marker>,
    /// The tracepoints could not be attached, so new cgroups are found by looking.
    pub must_look: bool,
    /// Cgroups removed since names were last given.
    pub removed: usize,
}

impl Messages {
    pub fn fd(&self) -> BorrowedFd<'_> {
        self.ring.as_fd()
    }

    /// Applies all that has come, and says whether the kernel asked for a drain.
    pub fn receive(&mut self, cgroups: &mut Cgroups, rescan: bool) -> Result<bool> {
        let (mut drain, mut removed) = (false, Vec::new());
        while let Some(bytes) = self.ring.next() {
            let mut message = Message::zeroed();
            bytemuck::bytes_of_mut(&mut message)[..bytes.len()].copy_from_slice(&bytes);
            match message.kind {
                Message::CGROUP_CREATED => {
                    let name =
                        &message.step.name[..bytes.len().saturating_sub(Message::NAME_OFFSET + 1)];
                    cgroups.created(
                        message.cgroup,
                        message.parent,
                        &String::from_utf8_lossy(name),
                    );
                }
                Message::CGROUP_REMOVED => removed.push(message.cgroup),
                _ => drain = true,
            }
        }
        if rescan {
            cgroups.rescan();
        }
        let changed = cgroups.take_changed();
        if let Some(marker) = &mut self.marker {
            marker.update(cgroups, changed)?;
            removed.iter().for_each(|&id| marker.forget(id));
        }
        self.removed += removed.len();
        removed.into_iter().for_each(|id| cgroups.removed(id));
        Ok(drain)
    }
}
