//! What a filter means, as a tree of simple tests, and its compilation to a program.

use std::ops::RangeInclusive;

use memlens_common::filter::{ACCEPT, MAX_STEPS, Program, REJECT, Step};
use memlens_common::{Field, FieldSet, Part};

use super::syntax::Tree;

pub type Condition = Tree<Test>;

#[derive(Clone, Debug)]
pub enum Test {
    /// The masked field lies in the range.
    Range(Field, u64, RangeInclusive<u64>),
    /// Known before any sample is, so it costs no step.
    Fact(Fact),
}

#[derive(Clone, Debug)]
pub enum Fact {
    Measures(Part),
    Event(String),
    Host(String),
}

const NOT_ZERO: RangeInclusive<u64> = 1..=u64::MAX;

impl Condition {
    pub fn constant(holds: bool) -> Self {
        match holds {
            true => Self::All(Vec::new()),
            false => Self::Any(Vec::new()),
        }
    }

    pub fn fact(fact: Fact) -> Self {
        Self::Leaf(Test::Fact(fact))
    }

    pub fn within(field: Field, mask: u64, range: RangeInclusive<u64>) -> Self {
        match range.is_empty() {
            true => Self::constant(false),
            false => Self::Leaf(Test::Range(field, mask, range)),
        }
    }

    pub fn equals(field: Field, mask: u64, value: u64) -> Self {
        Self::within(field, mask, value..=value)
    }

    pub fn any_bit(field: Field, mask: u64) -> Self {
        Self::within(field, mask, NOT_ZERO)
    }

    /// Alternatives, where those that ask for any bit of one field become a single test.
    pub fn either(alternatives: impl IntoIterator<Item = Self>) -> Self {
        let mut merged: Vec<Self> = Vec::new();
        for next in alternatives.into_iter().map(Self::unwrapped) {
            if !merged.iter_mut().any(|earlier| earlier.absorb(&next)) {
                merged.push(next);
            }
        }
        Self::Any(merged)
    }

    fn unwrapped(self) -> Self {
        match self {
            Self::All(mut only) | Self::Any(mut only) if only.len() == 1 => {
                only.remove(0).unwrapped()
            }
            other => other,
        }
    }

    fn absorb(&mut self, other: &Self) -> bool {
        let (
            Self::Leaf(Test::Range(field, mask, range)),
            Self::Leaf(Test::Range(its_field, its_mask, its_range)),
        ) = (self, other)
        else {
            return false;
        };
        // Every test of the class asks for any of some one-hot bits.
        let asks_for_any_bit = *range == NOT_ZERO || *field == Field::Class;
        let merges = asks_for_any_bit && field == its_field && range == its_range;
        if merges {
            *mask |= its_mask;
        }
        merges
    }

    pub fn fields(&self) -> FieldSet {
        match self {
            Self::Leaf(Test::Range(field, ..)) => (*field).into(),
            Self::Leaf(Test::Fact(_)) => FieldSet::EMPTY,
            Self::Not(inner) => inner.fields(),
            Self::All(parts) | Self::Any(parts) => {
                (parts.iter()).fold(FieldSet::EMPTY, |fields, part| fields | part.fields())
            }
        }
    }

    /// None if it takes too many steps. `settle` says what each fact comes to.
    pub fn compile(&self, settle: &dyn Fn(&Fact) -> Self) -> Option<Program> {
        let mut emitter = Emitter {
            steps: Vec::new(),
            settle,
        };
        let entry = emitter.emit(self, Target::Accept, Target::Reject);
        let mut steps = emitter.steps;
        match entry {
            Target::Accept => steps.clear(),
            Target::Reject => steps = vec![(Step::default(), entry, entry)],
            Target::Step(index) => steps.truncate(index + 1),
        }
        if steps.len() > MAX_STEPS {
            return None;
        }
        let jump = |target| match target {
            Target::Accept => ACCEPT,
            Target::Reject => REJECT,
            Target::Step(index) => (steps.len() - 1 - index) as u16,
        };
        let mut program = Program {
            length: steps.len() as u64,
            ..Program::default()
        };
        for (slot, &(step, on_true, on_false)) in program.steps.iter_mut().zip(steps.iter().rev()) {
            *slot = step;
            slot.jumps = [on_true, on_false].map(jump);
        }
        Some(program)
    }
}

#[derive(Clone, Copy)]
enum Target {
    Accept,
    Reject,
    Step(usize),
}

/// Works from the last test to the first, so that every jump's target already exists.
struct Emitter<'a> {
    steps: Vec<(Step, Target, Target)>,
    settle: &'a dyn Fn(&Fact) -> Condition,
}

impl Emitter<'_> {
    /// Returns where the evaluation of `condition` starts.
    fn emit(&mut self, condition: &Condition, on_true: Target, on_false: Target) -> Target {
        match condition {
            Tree::Not(inner) => self.emit(inner, on_false, on_true),
            Tree::All(parts) => {
                (parts.iter()).rfold(on_true, |next, part| self.emit(part, next, on_false))
            }
            Tree::Any(parts) => {
                (parts.iter()).rfold(on_false, |next, part| self.emit(part, on_true, next))
            }
            Tree::Leaf(Test::Fact(fact)) => self.emit(&(self.settle)(fact), on_true, on_false),
            Tree::Leaf(Test::Range(field, mask, range)) => {
                let step = Step {
                    field: *field as u32,
                    mask: *mask,
                    low: *range.start(),
                    span: range.end() - range.start(),
                    ..Step::default()
                };
                self.steps.push((step, on_true, on_false));
                Target::Step(self.steps.len() - 1)
            }
        }
    }
}
