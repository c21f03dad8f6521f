//! The filter and the choice of cgroups, applied to samples that never meet the eBPF program.

use foldhash::HashMap;
use memlens_common::filter::Program;
use memlens_common::{Field, FieldSet, Marks, Sample};

use super::Filter;
use crate::cgroup::Selection;
use crate::summary::{Names, Source};

pub struct Gate {
    filter: Filter,
    selection: Selection,
    fields: FieldSet,
    is_open: bool,
    /// One for each source that has been met.
    programs: Vec<Program>,
    marks: HashMap<u64, Marks>,
}

impl Gate {
    pub fn new(filter: &Filter, selection: &Selection) -> Self {
        let mut fields = filter.fields();
        if !selection.selects_all() {
            fields = fields | Field::CgroupTerms.into();
        }
        Self {
            is_open: filter.text().is_none() && selection.selects_all(),
            filter: filter.clone(),
            selection: selection.clone(),
            fields,
            programs: Vec::new(),
            marks: HashMap::default(),
        }
    }

    /// The fields that it reads. It fills in [`Field::Class`] and [`Field::CgroupTerms`] itself.
    pub fn fields(&self) -> FieldSet {
        self.fields
    }

    /// Whether to keep a sample of `sources[source]`. The list may only grow between calls.
    #[inline(always)]
    pub fn admits(
        &mut self,
        sample: &mut Sample,
        source: (&[Source], usize),
        names: &Names,
    ) -> bool {
        self.is_open || self.judge(sample, source, names)
    }

    fn judge(
        &mut self,
        sample: &mut Sample,
        (sources, source): (&[Source], usize),
        names: &Names,
    ) -> bool {
        if self.fields.contains(Field::CgroupTerms) {
            let marks = self.marks_of(sample[Field::Cgroup], names);
            sample[Field::CgroupTerms] = marks.terms;
            if !marks.in_scope(self.selection.has_inclusions()) {
                return false;
            }
        }
        if self.fields.contains(Field::Class) {
            sample[Field::Class] = sample.data_src().class();
        }
        for source in &sources[self.programs.len()..] {
            (self.programs).push(self.filter.program(&[source], &names.host));
        }
        self.programs[source].accepts(sample)
    }

    /// Live cgroups come and go, and get their pod's name late.
    pub fn forget_cgroups(&mut self) {
        self.marks.clear();
    }

    fn marks_of(&mut self, id: u64, names: &Names) -> Marks {
        if let Some(marks) = self.marks.get(&id) {
            return *marks;
        }
        let Some(cgroup) = names.cgroups.get(id) else {
            return Marks::default();
        };
        let marks = self.filter.marks(&self.selection, cgroup);
        self.marks.insert(id, marks);
        marks
    }
}
