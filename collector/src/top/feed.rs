//! Samples the host for the live view, on a thread of its own so that keys never wait.

use std::io::{PipeReader, PipeWriter, Read, Write};
use std::os::fd::AsFd;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::{Drill, Message};
use crate::cli::LiveOptions;
use crate::live::{Collector, Settings};
use crate::summary::Key;
use crate::view::View;

/// The first summary comes early, so that there is something to look at.
const FIRST_INTERVAL: Duration = Duration::from_millis(500);

/// What the collector must gather for the table that is on the screen.
#[derive(Clone, PartialEq, Eq)]
struct Focus {
    keys: Vec<Key>,
    pid: Option<u64>,
}

impl Focus {
    fn of(drill: &Drill) -> Self {
        Self {
            keys: [&[Key::DataSrc], &drill.needed_keys()[..]].concat(),
            pid: drill.chosen_pid(),
        }
    }

    fn start(&self, options: &LiveOptions) -> Result<Collector> {
        let mut options = options.clone();
        options.grouping.by.clone_from(&self.keys);
        (options.filtering.filter).extend(self.pid.map(|pid| format!("pid == {pid}")));
        Collector::start(Settings {
            options: &options,
            view: View::default(),
            may_fall_back: true,
            launches_command: false,
        })
    }
}

pub struct Feed {
    focus: Focus,
    focuses: Sender<Focus>,
    /// A byte for each new focus.
    bell: PipeWriter,
}

impl Feed {
    /// Returns once sampling has begun, so that errors and notices come before the screen does.
    pub fn start(
        options: LiveOptions,
        interval: Duration,
        drill: &Drill,
        screen: Sender<Message>,
    ) -> Result<Self> {
        let focus = Focus::of(drill);
        let (focuses, new_focuses) = mpsc::channel();
        let (rung, bell) = std::io::pipe()?;
        let (started, has_started) = mpsc::channel();
        let sampler = Sampler {
            options,
            interval,
            new_focuses,
            rung,
            screen,
        };
        let first = focus.clone();
        thread::spawn(move || match first.start(&sampler.options) {
            Err(error) => drop(started.send(Err(error))),
            Ok(mut collector) => {
                collector.take_notices().iter().for_each(crate::notice);
                started.send(Ok(())).ok();
                sampler
                    .screen
                    .send(Message::End(sampler.run(collector)))
                    .ok();
            }
        });
        has_started.recv()??;
        Ok(Self {
            focus,
            focuses,
            bell,
        })
    }

    pub fn follow(&mut self, drill: &Drill) {
        let focus = Focus::of(drill);
        // If the thread has ended, its error is already on its way to the screen.
        if focus != self.focus && self.focuses.send(focus.clone()).is_ok() {
            self.bell.write_all(&[0]).ok();
            self.focus = focus;
        }
    }
}

struct Sampler {
    options: LiveOptions,
    interval: Duration,
    new_focuses: Receiver<Focus>,
    rung: PipeReader,
    screen: Sender<Message>,
}

impl Sampler {
    fn run(&self, mut collector: Collector) -> Result<()> {
        let first = FIRST_INTERVAL.min(self.interval);
        let mut wait = first;
        loop {
            if collector.collect_until(Instant::now() + wait, &[self.rung.as_fd()])? {
                if (&self.rung).read(&mut [0; 64])? == 0 {
                    return Ok(());
                }
                if let Some(focus) = self.new_focuses.try_iter().last() {
                    // Some PMUs serve one profiler at a time.
                    drop(collector);
                    (collector, wait) = (focus.start(&self.options)?, first);
                }
            } else {
                let summary = Message::Summary(collector.summary()?.into());
                self.screen.send(summary).ok();
                wait = self.interval;
            }
        }
    }
}
