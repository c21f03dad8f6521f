//! What the kernel tells user space: cgroups that come and go, a bank that is filling up, and a
//! command that has gained privileges.

use std::os::fd::{AsFd, BorrowedFd};

use anyhow::Result;
use aya::maps::{MapData, RingBuf};
use bytemuck::Zeroable;
use memlens_common::config::Message;

use super::kernel::Kernel;
use super::marks::Marker;
use crate::cgroup::{Cgroups, Selection};
use crate::filter::Filter;

pub struct Messages {
    ring: RingBuf<MapData>,
    pub marker: Option<Marker>,
    /// The tracepoints could not be attached, so new cgroups are found by looking.
    pub must_look: bool,
    /// Cgroups removed since names were last given.
    pub removed: usize,
    /// A selected process has run a set-id or unreadable program since this was last cleared.
    pub privileged_exec: bool,
}

impl Messages {
    pub fn new(kernel: &mut Kernel) -> Result<Self> {
        Ok(Self {
            ring: kernel.take_map("MESSAGES")?,
            marker: None,
            must_look: false,
            removed: 0,
            privileged_exec: false,
        })
    }

    /// Reads `cgroups` and keeps hearing of changes. With `marks`, keeps the kernel's marks right
    /// too. Gives a notice if names will be incomplete.
    pub fn follow_cgroups(
        &mut self,
        kernel: &mut Kernel,
        cgroups: &mut Cgroups,
        marks: Option<(Filter, Selection)>,
    ) -> Result<Option<String>> {
        let traced = kernel.trace(["cgroup_mkdir", "cgroup_rmdir"]);
        let mut notice = None;
        if let Some((filter, selection)) = marks {
            traced?;
            self.marker = Some(Marker::new(kernel, filter, selection)?);
        } else if let Err(error) = traced {
            self.must_look = true;
            notice = Some(format!("{error:#}. Short-lived cgroups may go unnamed."));
        }
        // After the tracepoints, so that no cgroup falls between the two.
        self.receive(cgroups, true)?;
        let only_v1 = "this host keeps its cgroups in v1 hierarchies, which memlens does not read; \
                       in the v2 hierarchy every task is in /";
        Ok((cgroups.are_only_in_v1().then(|| only_v1.to_owned())).or(notice))
    }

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
                Message::PRIVILEGED_EXEC => self.privileged_exec = true,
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
