//! The parts of a sample's latency, and the log-linear buckets of their histograms.

use bytemuck::{Pod, Zeroable};

use crate::{Field, Sample};

/// One latency that a CPU can report, in core cycles. The last two come from Arm SPE alone.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Part {
    #[default]
    Weight,
    Instruction,
    /// On POWER, the pipeline-stage cycles.
    Retire,
    Issue,
    Translation,
}

impl Part {
    pub const ALL: [Self; 5] = [
        Self::Weight,
        Self::Instruction,
        Self::Retire,
        Self::Issue,
        Self::Translation,
    ];

    pub const fn name(self) -> &'static str {
        match self {
            Self::Weight => "weight",
            Self::Instruction => "ins_lat",
            Self::Retire => "retire_lat",
            Self::Issue => "issue_lat",
            Self::Translation => "translation_lat",
        }
    }

    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|part| part.name() == name)
    }

    #[inline(always)]
    pub const fn field(self) -> Field {
        match self {
            Self::Weight => Field::Weight,
            Self::Instruction => Field::InstructionLatency,
            Self::Retire => Field::RetireLatency,
            Self::Issue => Field::IssueLatency,
            Self::Translation => Field::TranslationLatency,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(transparent)]
pub struct PartSet(pub u32);

impl PartSet {
    pub const EMPTY: Self = Self(0);

    #[inline(always)]
    pub const fn with(self, part: Part) -> Self {
        Self(self.0 | 1 << part as u32)
    }

    #[inline(always)]
    pub const fn without(self, part: Part) -> Self {
        Self(self.0 & !(1 << part as u32))
    }

    #[inline(always)]
    pub const fn contains(self, part: Part) -> bool {
        self.0 & 1 << part as u32 != 0
    }

    pub fn iter(self) -> impl Iterator<Item = Part> {
        Part::ALL
            .into_iter()
            .filter(move |&part| self.contains(part))
    }

    /// Which of these valid parts `sample` has. No access takes no time, so a weight or an
    /// instruction latency of 0 was not measured; the other parts are stalls, and can be 0.
    #[inline(always)]
    pub fn measured_in(self, sample: &Sample) -> Self {
        let mut measured = self;
        if sample[Field::Weight] == 0 {
            measured = measured.without(Part::Weight);
        }
        if sample[Field::InstructionLatency] == 0 {
            measured = measured.without(Part::Instruction);
        }
        measured
    }
}

impl FromIterator<Part> for PartSet {
    fn from_iter<I: IntoIterator<Item = Part>>(parts: I) -> Self {
        parts.into_iter().fold(Self::EMPTY, Self::with)
    }
}

/// Each power of two has `2^SUB_BUCKET_BITS` buckets, so a midpoint is off by at most 1/32.
pub const SUB_BUCKET_BITS: u32 = 4;
/// How many buckets cover all of `u32`.
pub const BUCKETS: u32 = (33 - SUB_BUCKET_BITS) << SUB_BUCKET_BITS;

/// The bucket that holds `cycles`. Values below 32 have one each.
#[inline(always)]
pub const fn bucket_of(cycles: u32) -> u32 {
    let shift = (cycles | 1 << SUB_BUCKET_BITS).ilog2() - SUB_BUCKET_BITS;
    (shift << SUB_BUCKET_BITS) + (cycles >> shift)
}

/// The least and the greatest value of a bucket below [`BUCKETS`].
pub const fn bucket_range(bucket: u32) -> (u32, u32) {
    let shift = (bucket >> SUB_BUCKET_BITS).saturating_sub(1);
    let low = (bucket - (shift << SUB_BUCKET_BITS)) << shift;
    (low, low + ((1 << shift) - 1))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn buckets_tile_every_value_and_stay_narrow() {
        let mut next = 0;
        for bucket in 0..BUCKETS {
            let (low, high) = bucket_range(bucket);
            assert_eq!(u64::from(low), next);
            assert_eq!((bucket_of(low), bucket_of(high)), (bucket, bucket));
            assert!(f64::from(high - low) / 2.0 <= 0.04 * f64::from(low));
            next = u64::from(high) + 1;
        }
        assert_eq!(next, 1 << 32);
    }
}
