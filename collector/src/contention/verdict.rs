//! Whether threads contend for the same data, or only for the same line.
//!
//! Each contended load is judged by its offset. If another thread writes that offset, the load
//! wanted that thread's data. If others write only elsewhere in the line, it did not.

use serde::Serialize;

use super::{Line, Offset};

/// Fewer contended loads than this decide nothing.
const MIN_CONTENDED: u64 = 8;

/// With fewer samples at an offset, its other users may well have been missed.
const MIN_OFFSET_SAMPLES: u64 = 5;

/// Under one in this many contended loads, a kind of sharing is not worth naming.
const MINOR_PART: u64 = 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::IntoStaticStr)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Sharing {
    True,
    False,
    Mixed,
    Unknown,
}

impl Sharing {
    pub fn name(self) -> &'static str {
        self.into()
    }

    /// What to do about it.
    pub fn advice(self) -> &'static str {
        match self {
            Self::True => {
                "true sharing: threads use the same data, so padding will not help; share less, or less often"
            }
            Self::False => {
                "false sharing: threads use different data on one line; move them apart by padding or alignment"
            }
            Self::Mixed => {
                "both kinds of sharing: move the offsets marked false off this line, then share the others less"
            }
            Self::Unknown => {
                "too few samples of its readers and writers for a verdict; sample for longer, with stores"
            }
        }
    }
}

impl Line {
    pub fn sharing(&self) -> Sharing {
        let (mut truly, mut falsely) = (0u64, 0u64);
        for offset in &self.offsets {
            match self.sharing_at(offset) {
                Sharing::True => truly = truly.saturating_add(offset.counts.contended),
                Sharing::False => falsely = falsely.saturating_add(offset.counts.contended),
                _ => {}
            }
        }
        let (judged, contended) = (truly.saturating_add(falsely), self.counts.contended);
        if judged < MIN_CONTENDED || judged < contended.div_ceil(2) {
            Sharing::Unknown
        } else if truly.min(falsely) >= judged.div_ceil(MINOR_PART) {
            Sharing::Mixed
        } else if truly > falsely {
            Sharing::True
        } else {
            Sharing::False
        }
    }

    /// The verdict on one of its offsets, which is never [`Sharing::Mixed`].
    pub fn sharing_at(&self, offset: &Offset) -> Sharing {
        if offset.counts.writes() && offset.threads.len() > 1 {
            return Sharing::True;
        }
        let disturbed = |other: &Offset| {
            let foreign = |writer: &super::Thread| {
                offset
                    .threads
                    .iter()
                    .any(|it| (it.pid, it.tid) != (writer.pid, writer.tid))
            };
            other.offset != offset.offset && other.writers().any(foreign)
        };
        if offset.counts.samples() >= MIN_OFFSET_SAMPLES && self.offsets.iter().any(disturbed) {
            Sharing::False
        } else {
            Sharing::Unknown
        }
    }
}
