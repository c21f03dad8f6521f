//! `memlens top`.

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, ensure};

use crate::cli::{LiveOptions, parse_duration};
use crate::input::{Inputs, Query};
use crate::saved::TimeRange;
use crate::summary::{Key, Summary};
use crate::top::{Drill, Feed, Session};
use crate::view::View;

/// Browse where memory time goes, live or in files: from cgroup to process, function and data
#[derive(clap::Args)]
pub struct Top {
    /// A perf.data, or a file or directory of saved summaries [default: sample this host]
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
    /// How often the live view changes
    #[arg(short = 'I', long, value_name = "TIME", default_value = "2s")]
    #[arg(value_parser = parse_duration, conflicts_with = "files")]
    interval: Duration,
    #[command(flatten)]
    live: LiveOptions,
    #[command(flatten)]
    range: TimeRange,
}

impl Top {
    pub fn run(self) -> Result<ExitCode> {
        ensure!(
            !self.live.grouping.contention,
            "top has no table of cache lines; use `memlens --contention`, or in top press / and \
             type snoop == hitm"
        );
        let session = Session::new()?;
        let drill = Drill::new(&self.live.grouping.by);
        if self.files.is_empty() {
            ensure!(
                self.range.is_everything(),
                "--since and --until need saved summaries to read"
            );
            let mut feed = Feed::start(self.live, self.interval, &drill, session.sender())?;
            session.show_live(drill, |drill| feed.follow(drill))?;
        } else {
            let summary = self.read(&drill)?;
            let names: Vec<_> = self.files.iter().map(|it| it.to_string_lossy()).collect();
            session.show_files(names.join(" "), drill, summary)?;
        }
        Ok(ExitCode::SUCCESS)
    }

    fn read(&self, drill: &Drill) -> Result<Summary> {
        let LiveOptions {
            sampling,
            filtering,
            tasks,
            grouping,
            ..
        } = &self.live;
        ensure!(
            sampling.events().is_empty() && sampling.rate().is_none() && sampling.ldlat.is_none(),
            "-e, -F, -c and --ldlat set up live sampling; the files' samples are already taken"
        );
        let mut query = Query::new(grouping, filtering, tasks, View::default())?;
        query.range = self.range;
        query.optional_keys = vec![Key::DataSrc, Key::Level, Key::Locality];
        if grouping.by.is_empty() {
            query.optional_keys.extend(drill.all_keys());
            query.optional_keys.extend(Drill::SPARE_KEYS);
        }
        Inputs::new(&query).merged(&self.files)
    }
}
