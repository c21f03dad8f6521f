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
        let mut total = Merger::join(earlier.clone(), summary.clone())?;
        if total.rows.len() > Aggregator::DEFAULT_MAX_ROWS {
            total.keep_top(Aggregator::DEFAULT_MAX_ROWS / total.sources.len());
        }
        let total = Some(total);
        Ok(Self { total, timeline })
    }
}
