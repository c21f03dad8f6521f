//! `--fail-if`: a change that makes the comparison fail.

use std::fmt;
use std::str::FromStr;

use memlens_common::Part;

use super::judge::Shift;
use crate::view::{Measure, Statistic, Symptom};

const SYNTAX: &str = "write MEASURE>PERCENT or MEASURE>FACTOR, as in 'cycles_per_second>10%', \
    'p99>2x' or 'events_per_second<-50%'. The measures are cycles_per_second, events_per_second, \
    mean, p50, p90, p99, and the rate of contended, remote, tlb_miss, locked or blocked accesses";

#[derive(Clone, Copy, Debug)]
pub enum Subject {
    /// Of every row. `None` is the row's main rate.
    Rows(Option<Measure>),
    Statistic(Statistic),
    /// An index into [`Symptom::ALL`].
    Symptom(usize),
}

#[derive(Clone, Debug)]
pub struct Gate {
    text: String,
    pub subject: Subject,
    rises: bool,
    /// After over before.
    limit: f64,
}

impl Gate {
    pub fn measure(&self, main_rate: Measure, part: Part) -> Measure {
        match self.subject {
            Subject::Rows(measure) => measure.unwrap_or(main_rate),
            Subject::Statistic(statistic) => Measure::Latency(part, statistic),
            Subject::Symptom(_) => main_rate,
        }
    }

    pub fn needs_data_source(&self) -> bool {
        matches!(self.subject, Subject::Symptom(_))
    }

    pub fn trips(&self, shift: &Shift) -> bool {
        let past = |ratio| {
            if self.rises {
                ratio > self.limit
            } else {
                ratio < self.limit
            }
        };
        shift.beyond_noise && shift.ratio.is_some_and(past)
    }
}

impl FromStr for Gate {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let folded = text.replace(char::is_whitespace, "").to_ascii_lowercase();
        let parse = || {
            let (name, amount) = folded.split_once(['>', '<'])?;
            let rises = folded.contains('>');
            let amount = amount.trim_start_matches('=');
            let limit = match amount.strip_suffix('%') {
                // "<10%" and "<-10%" can only mean the same.
                Some(percent) if !rises => 1.0 - percent.parse::<f64>().ok()?.abs() / 100.0,
                Some(percent) => 1.0 + percent.parse::<f64>().ok()? / 100.0,
                None => amount.strip_suffix('x')?.parse().ok()?,
            };
            let sensible = if rises {
                1.0..=f64::MAX
            } else {
                f64::MIN_POSITIVE..=1.0
            };
            sensible.contains(&limit).then_some(Self {
                text: text.trim().to_owned(),
                subject: subject(&name.replace('-', "_"))?,
                rises,
                limit,
            })
        };
        parse().ok_or_else(|| SYNTAX.to_owned())
    }
}

fn subject(name: &str) -> Option<Subject> {
    Some(match name {
        "rate" => Subject::Rows(None),
        "cycles_per_second" | "cycles/s" | "latency" => {
            Subject::Rows(Some(Measure::CyclesPerSecond))
        }
        "events_per_second" | "events/s" | "events" => {
            Subject::Rows(Some(Measure::EventsPerSecond))
        }
        "mean" => Subject::Statistic(Statistic::Mean),
        "p50" | "p90" | "p99" => Subject::Statistic(Statistic::Percentile(name[1..].parse().ok()?)),
        _ => {
            let spelled = |it: &Symptom| it.name.to_ascii_lowercase().replace(' ', "_");
            let named = |it: &Symptom| spelled(it).trim_end_matches("_node") == name;
            Subject::Symptom(Symptom::ALL.iter().position(named)?)
        }
    })
}

impl fmt::Display for Gate {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.text)
    }
}
