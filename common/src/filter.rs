//! The one filter evaluator: a chain of range tests that only jumps forwards.

use bytemuck::{Pod, Zeroable};

use crate::{FieldSet, Sample};

pub const MAX_STEPS: usize = 128;
/// The jump that keeps the sample.
pub const ACCEPT: u16 = MAX_STEPS as u16;
/// The jump that drops the sample.
pub const REJECT: u16 = ACCEPT + 1;

/// Tests whether `sample.words[field] & mask` lies in `low..=low + span`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Step {
    pub mask: u64,
    pub low: u64,
    pub span: u64,
    pub field: u32,
    /// Where to go if it does, and if not: the index of a later step, [`ACCEPT`] or [`REJECT`].
    pub jumps: [u16; 2],
}

/// A compiled filter. One with no steps keeps everything.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Program {
    pub length: u64,
    /// How many of the first steps must simply all hold. See [`Self::find_guards`].
    pub guards: u64,
    pub steps: [Step; MAX_STEPS],
}

impl Default for Program {
    fn default() -> Self {
        Self::zeroed()
    }
}

impl Step {
    /// How far the sample's value lies above `low`.
    #[inline(always)]
    fn offset(&self, sample: &Sample) -> u64 {
        (sample.words[self.field as usize % Sample::WORDS] & self.mask).wrapping_sub(self.low)
    }
}

const MAX_GUARDS: usize = 8;

impl Program {
    /// Notes the leading steps that reject the sample or go on to the next. It changes no result.
    pub fn find_guards(mut self) -> Self {
        let length = self.length as usize;
        let is_guard = |&index: &usize| {
            let next = if index + 1 == length {
                ACCEPT
            } else {
                index as u16 + 1
            };
            self.steps[index].jumps == [next, REJECT]
        };
        self.guards = (0..length.min(MAX_GUARDS)).take_while(is_guard).count() as u64;
        self
    }

    /// The fields that must be filled before [`Self::accepts`].
    pub fn fields(&self) -> FieldSet {
        let steps = self.steps.iter().take(self.length as usize);
        FieldSet(steps.fold(0, |set, step| set | 1 << step.field))
    }

    #[inline(always)]
    pub fn accepts(&self, sample: &Sample) -> bool {
        // The CPU can run these side by side, where each step below waits for the last one's jump.
        macro_rules! guards {
            ($($index:literal)*) => {
                const _: () = assert!([$($index),*].len() == MAX_GUARDS);
                'guards: {$(
                    if self.guards == $index {
                        break 'guards;
                    }
                    if self.steps[$index].offset(sample) > self.steps[$index].span {
                        return false;
                    }
                )*}
            };
        }
        guards!(0 1 2 3 4 5 6 7);
        let mut next = self.guards as u16;
        // Jumps go forwards, so the count of steps bounds the loop for the verifier.
        for _ in self.guards..self.length {
            let Some(step) = self.steps.get(usize::from(next)) else {
                break;
            };
            next = step.jumps[exceeds(step.offset(sample), step.span) as usize];
        }
        next != REJECT
    }
}

/// 1 if `value > limit`, else 0: the borrow of their difference. A comparison would be a branch,
/// and the verifiers of Linux 6.1 and 6.12 follow nearly every path through a loop's branches,
/// which a long filter has too many of.
#[inline(always)]
const fn exceeds(value: u64, limit: u64) -> u64 {
    ((!limit & value) | (!(limit ^ value) & limit.wrapping_sub(value))) >> 63
}

/// What the scope and the filter say of one cgroup, worked out from its path.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Marks {
    /// One bit for each filter term about the cgroup that holds.
    pub terms: u64,
    /// [`Self::INCLUDED`] and [`Self::EXCLUDED`].
    pub scope: u64,
}

impl Marks {
    pub const INCLUDED: u64 = 1;
    pub const EXCLUDED: u64 = 2;

    /// `only_included` says that the user named the cgroups to keep. Exclusion always wins.
    #[inline(always)]
    pub const fn in_scope(self, only_included: bool) -> bool {
        self.scope & Self::EXCLUDED == 0 && (!only_included || self.scope & Self::INCLUDED != 0)
    }

    /// What a new child has of these marks.
    #[inline(always)]
    pub const fn passed_on(self, inherited_terms: u64) -> Self {
        Self {
            terms: self.terms & inherited_terms,
            scope: self.scope,
        }
    }

    #[inline(always)]
    pub const fn union(self, other: Self) -> Self {
        Self {
            terms: self.terms | other.terms,
            scope: self.scope | other.scope,
        }
    }
}
