//! Everywhere that a finished interval goes. None of them can block the caller.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;

use super::host_name;
use super::spool::{OnFailure, Spool};
use crate::cli::ServiceOptions;
use crate::metrics::{Endpoint, Metrics};
use crate::notice;
use crate::output::Output;
use crate::saved::Directory;
use crate::summary::{Key, Summary};

/// How long a service that is told to stop waits for a stalled disk.
const PATIENCE: Duration = Duration::from_secs(20);

#[derive(Default)]
pub struct Sinks {
    spools: Vec<Spool>,
    /// An output that writes nothing before the end, and so needs no spool.
    deferred: Option<Output>,
    served: Option<(Metrics, Endpoint)>,
    /// The keys to write, where more were collected for the sake of the metrics.
    pub written_keys: Option<Vec<Key>>,
    is_service: bool,
}

impl Sinks {
    pub fn new(is_service: bool) -> Self {
        Self {
            is_service,
            ..Self::default()
        }
    }

    pub fn add_output(&mut self, mut output: Output) -> Result<()> {
        if output.waits_for_the_end() {
            self.deferred = Some(output);
            return Ok(());
        }
        let on_failure = match self.is_service && output.is_file() {
            true => OnFailure::Retry,
            false => OnFailure::Stop,
        };
        (self.spools).push(Spool::start(on_failure, move |it| output.write(it))?);
        Ok(())
    }

    pub fn add_directory(&mut self, options: &ServiceOptions, top: Option<usize>) -> Result<()> {
        let Some(path) = &options.output_dir else {
            return Ok(());
        };
        let mut directory = Directory::open(path, &host_name(), options.policy)?;
        let write = move |summary: &Summary| match top {
            None => directory.append(summary),
            Some(count) => {
                let summary = summary.top(count);
                directory.append(&summary)
            }
        };
        self.spools.push(Spool::start(OnFailure::Retry, write)?);
        Ok(())
    }

    pub fn serve(
        &mut self,
        options: &ServiceOptions,
        interval: Duration,
        down: Option<&str>,
    ) -> Result<()> {
        let Some(address) = options.listen else {
            return Ok(());
        };
        let mut metrics = Metrics::new(options.limits, true);
        metrics.down = down.map(str::to_owned);
        let endpoint = Endpoint::start(address, &metrics, interval)?;
        notice(format_args!("Serving http://{}/metrics", endpoint.address));
        self.served = Some((metrics, endpoint));
        Ok(())
    }

    /// Shows a change of state at once, and not only when the interval ends.
    pub fn show_state(&mut self, down: Option<&str>) {
        if let Some((metrics, endpoint)) = &mut self.served
            && metrics.down.as_deref() != down
        {
            metrics.down = down.map(str::to_owned);
            endpoint.publish(metrics);
        }
    }

    pub fn write(&mut self, mut summary: Summary) -> Result<()> {
        (self.spools.iter()).for_each(|spool| summary.samples.merge(&spool.take_troubles()));
        if let Some((metrics, endpoint)) = &mut self.served {
            metrics.add(&summary);
            endpoint.publish(metrics);
        }
        if let Some(keys) = self
            .written_keys
            .as_ref()
            .filter(|_| !self.spools.is_empty() || self.deferred.is_some())
        {
            summary = summary.regroup(keys)?;
        }
        if let Some(output) = &mut self.deferred {
            output.write(&summary)?;
        }
        let summary = Arc::new(summary);
        (self.spools.iter()).try_for_each(|spool| spool.push(summary.clone()))
    }

    /// Waits until everything is written.
    pub fn finish(self) -> Result<()> {
        let deferred = self.deferred.map_or(Ok(()), Output::finish);
        // Otherwise the reader may be a person with a pager.
        let patience = if self.is_service {
            PATIENCE
        } else {
            Duration::MAX
        };
        let outcomes = self.spools.into_iter().map(|spool| spool.finish(patience));
        Vec::from_iter(outcomes)
            .into_iter()
            .chain([deferred])
            .collect()
    }
}
