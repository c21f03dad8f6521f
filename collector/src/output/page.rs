//! What an HTML page has gathered. One page stands for a whole run, however many intervals it has.

use anyhow::Result;

use crate::saved::Merger;
use crate::summary::{Aggregator, Summary};
use crate::view::Timeline;

#[derive(Clone, Default)]
pub struct Page {
    pub total: Option<Summary>,
    pub timeline: Timeline,
}

impl Page {
    pub fn with(&self, summary: &Summary) -> Result<Self> {
        let mut timeline = self.timeline.clone();
        let Some(earlier) = &self.total else {
            // A merge of saved intervals has had them added one by one.
            if timeline.is_empty() {
                timeline.add(summary);
            }
            let total = Some(summary.clone());
            return Ok(Self { total, timeline });
        };
        timeline.add(summary);
        let mut merger = Merger::default();
        merger.add(earlier.clone())?;
        merger.add(summary.clone())?;
        let mut total = merger.finish();
        let long = |total: &&mut Summary| total.rows.len() > Aggregator::DEFAULT_MAX_ROWS;
        if let Some(total) = total.as_mut().filter(long) {
            total.keep_top(Aggregator::DEFAULT_MAX_ROWS / total.sources.len());
        }
        Ok(Self { total, timeline })
    }
}
