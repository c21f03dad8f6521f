//! A snapshot of metric families, and its encoding.

use std::fmt;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet, prometheus_text};
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;

use super::labels::Labels;

#[derive(Debug)]
pub struct Family {
    name: String,
    help: String,
    kind: MetricType,
    series: Vec<Series>,
}

#[derive(Debug)]
struct Series {
    labels: Labels,
    /// For a histogram, its sum.
    value: f64,
    buckets: Vec<(f64, u64)>,
}

impl Family {
    pub fn new(name: &str, help: &str, kind: MetricType) -> Self {
        Self {
            name: name.to_owned(),
            help: help.to_owned(),
            kind,
            series: Vec::new(),
        }
    }

    pub fn single(name: &str, help: &str, kind: MetricType, value: f64) -> Self {
        let mut family = Self::new(name, help, kind);
        family.push(Labels::new(), value);
        family
    }

    pub fn push(&mut self, labels: Labels, value: f64) {
        self.push_histogram(labels, value, Vec::new());
    }

    /// Each bucket is its upper bound and its own count.
    pub fn push_histogram(&mut self, labels: Labels, sum: f64, buckets: Vec<(f64, u64)>) {
        self.series.push(Series {
            labels,
            value: sum,
            buckets,
        });
    }
}

impl Collector for Family {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let mut family = encoder.encode_descriptor(&self.name, &self.help, None, self.kind)?;
        for series in &self.series {
            let mut encoder = family.encode_family(&series.labels)?;
            match self.kind {
                MetricType::Counter => {
                    encoder.encode_counter::<NoLabelSet, _, u64>(&series.value, None)?;
                }
                MetricType::Histogram => {
                    let count = series.buckets.iter().map(|(_, count)| count).sum();
                    encoder.encode_histogram::<NoLabelSet>(
                        series.value,
                        count,
                        &series.buckets,
                        None,
                    )?;
                }
                _ => encoder.encode_gauge(&series.value)?,
            }
        }
        Ok(())
    }
}

pub fn encode(families: Vec<Family>) -> String {
    let mut registry = Registry::with_prefix("memlens");
    for family in families.into_iter().filter(|it| !it.series.is_empty()) {
        registry.register_collector(Box::new(family));
    }
    let mut text = String::new();
    prometheus_text::encode(&mut text, &registry).expect("writing to a string cannot fail");
    text
}
