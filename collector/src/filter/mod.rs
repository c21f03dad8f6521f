//! `--filter` and `--min-weight`: from text to the program that the kernel and user space run.

mod condition;
mod data_source;
mod gate;
mod meaning;
mod mistake;
mod rows;
mod syntax;
mod terms;
#[cfg(test)]
mod tests;

use std::ops::Range;

use anyhow::Result;
use memlens_common::data_src::op;
use memlens_common::filter::Program;
use memlens_common::{Field, FieldSet, Marks};

use self::condition::{Condition, Fact};
pub use self::gate::Gate;
use self::mistake::{Mistake, unknown};
use self::syntax::{Comparison, Tree};
pub use self::syntax::{MAX_COMPARISONS, MAX_NESTING, is_quote, is_space};
use self::terms::{Kind, Term};
use crate::cgroup::{Cgroup, Hierarchy, Pattern, Selection, check_matches};
use crate::summary::Source;

/// The default keeps every sample.
#[derive(Clone)]
pub struct Filter {
    text: String,
    condition: Condition,
    uses: Vec<Use>,
    /// One for each bit of [`Field::CgroupTerms`].
    patterns: Vec<Pattern>,
}

/// One comparison's term, and where it and its value stand in the text.
#[derive(Clone)]
struct Use {
    term: &'static Term,
    span: Range<usize>,
    value: String,
    value_span: Range<usize>,
}

impl Default for Filter {
    fn default() -> Self {
        Self {
            text: String::new(),
            condition: Condition::constant(true),
            uses: Vec::new(),
            patterns: Vec::new(),
        }
    }
}

impl Filter {
    /// All of `expressions` must hold. `hierarchy` is this host's when collecting.
    pub fn new(
        expressions: &[String],
        min_weight: Option<u64>,
        hierarchy: Option<&Hierarchy>,
    ) -> Result<Self> {
        let least = min_weight.filter(|&least| least > 0);
        let least = least.map(|least| format!("weight >= {least}"));
        let parts: Vec<_> = expressions
            .iter()
            .chain(&least)
            .map(|it| it.trim())
            .collect();
        let mut filter = Self::default();
        if !parts.is_empty() {
            let text = parts.join(", ");
            let condition = syntax::parse(&text).and_then(|tree| filter.lower(tree, hierarchy));
            filter.condition = condition.map_err(|mistake| mistake.show(&text))?;
            filter.text = text;
        }
        Ok(filter)
    }

    pub fn parse(expression: &str) -> Result<Self> {
        Self::new(&[expression.to_owned()], None, None)
    }

    fn lower(
        &mut self,
        tree: Tree<Comparison>,
        hierarchy: Option<&Hierarchy>,
    ) -> Result<Condition, Mistake> {
        let mut lower_each = |parts: Vec<_>| {
            let parts = parts.into_iter().map(|part| self.lower(part, hierarchy));
            parts.collect::<Result<Vec<_>, _>>()
        };
        match tree {
            Tree::All(parts) => lower_each(parts).map(Condition::All),
            Tree::Any(parts) => lower_each(parts).map(Condition::either),
            Tree::Not(inner) => Ok(!self.lower(*inner, hierarchy)?),
            Tree::Leaf(comparison) => {
                let term = meaning::term(&comparison.term)?;
                self.uses.push(Use {
                    term,
                    span: comparison.term.span.clone(),
                    value: comparison.value.text.to_owned(),
                    value_span: comparison.value.span.clone(),
                });
                comparison.meaning(term.kind, hierarchy, |pattern| {
                    self.patterns.push(pattern);
                    1 << (self.patterns.len() - 1)
                })
            }
        }
    }

    /// What [`Source::filter`] records.
    pub fn text(&self) -> Option<&str> {
        Some(self.text.as_str()).filter(|text| !text.is_empty())
    }

    /// The program for one hardware event, which feeds `sources`: one, or loads and stores.
    pub fn program(&self, sources: &[&Source], host: &str) -> Program {
        let program = self.condition.compile(&|fact| match fact {
            Fact::Measures(part) => {
                Condition::constant(sources.iter().any(|it| it.measures(*part)))
            }
            Fact::Host(name) => Condition::constant(name.eq_ignore_ascii_case(host)),
            Fact::Event(name) => match sources.iter().find(|it| is_called(it, name)) {
                Some(source) if sources.len() > 1 => {
                    let is_stores = source.event.contains("store");
                    let op = if is_stores { op::STORE } else { op::LOAD };
                    Condition::any_bit(Field::DataSrc, op::BITS.place(op))
                }
                source => Condition::constant(source.is_some()),
            },
        });
        program.expect("the limit on comparisons keeps a program within its steps")
    }

    /// The fields that some event's program may read.
    pub fn fields(&self) -> FieldSet {
        self.condition.fields()
    }

    /// Refuses a term that none of the events can report, which could only give an empty result.
    pub fn check_sources(&self, sources: &[Source]) -> Result<()> {
        let events: Vec<_> = sources.iter().map(|it| it.event.as_str()).collect();
        for it in &self.uses {
            let reports = |source: &Source| match it.term.kind {
                Kind::Latency(part) => source.measures(part),
                Kind::Event => is_called(source, &it.value),
                _ => it.term.facet.is_none_or(|facet| source.reports(facet)),
            };
            if sources.iter().any(reports) {
                continue;
            }
            if matches!(it.term.kind, Kind::Event) {
                let message = unknown("one of the events", &it.value, &events);
                return Err(Mistake::new(it.value_span.clone(), message).show(&self.text));
            }
            let describe =
                |it: &Source| format!("{} ({})", it.event.escape_debug(), it.kind.title());
            let sources: Vec<_> = sources.iter().map(describe).collect();
            return Err(self.refuse(
                it,
                &format!(
                    "is never reported by {}. Remove the term, or choose another event with -e.",
                    sources.join(" or ")
                ),
            ));
        }
        Ok(())
    }

    /// Refuses a term that reads a field which a recording lacks.
    pub fn check_fields(&self, recorded: FieldSet) -> Result<()> {
        let lacks = |it: &&Use| {
            !it.term
                .kind
                .field()
                .is_none_or(|field| recorded.contains(field))
        };
        match self.uses.iter().find(lacks) {
            Some(it) => Err(self.refuse(it, "was not recorded with these samples.")),
            None => Ok(()),
        }
    }

    fn refuse(&self, it: &Use, reason: &str) -> anyhow::Error {
        let message = format!("{} {reason}", &self.text[it.span.clone()]);
        Mistake::new(it.span.clone(), message).show(&self.text)
    }

    /// Refuses a cgroup, unit, namespace, pod or container that is none of `cgroups`.
    pub fn check_cgroups<'a>(&self, cgroups: impl Iterator<Item = &'a Cgroup>) -> Result<()> {
        let cgroups: Vec<_> = cgroups.collect();
        let uses = self.uses.iter();
        let uses = uses.filter(|it| matches!(it.term.kind, Kind::Cgroup(_)));
        for (it, pattern) in uses.zip(&self.patterns) {
            check_matches("This", pattern, &cgroups).map_err(|error| {
                Mistake::new(it.value_span.clone(), error.to_string()).show(&self.text)
            })?;
        }
        Ok(())
    }

    /// What this filter and `selection` say of a cgroup.
    pub fn marks(&self, selection: &Selection, cgroup: &Cgroup) -> Marks {
        let flag = |holds: bool, flag: u64| if holds { flag } else { 0 };
        Marks {
            terms: self.terms_where(|pattern| pattern.matches(cgroup)),
            scope: flag(selection.includes(cgroup), Marks::INCLUDED)
                | flag(selection.excludes(cgroup), Marks::EXCLUDED),
        }
    }

    /// The bits of [`Marks::terms`] that a new cgroup takes from its parent.
    pub fn inherited_terms(&self) -> u64 {
        self.terms_where(Pattern::is_inherited)
    }

    fn terms_where(&self, holds: impl Fn(&Pattern) -> bool) -> u64 {
        let bits = self.patterns.iter().enumerate();
        bits.map(|(bit, it)| u64::from(holds(it)) << bit).sum()
    }
}

fn is_called(source: &Source, name: &str) -> bool {
    source.event.eq_ignore_ascii_case(name)
}
