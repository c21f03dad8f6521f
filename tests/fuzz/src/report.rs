//! Takes bytes the way of `memlens report`: read, group, and write in some format.

use std::io::{Seek, Write};
use std::path::PathBuf;
use std::sync::LazyLock;

use anyhow::Result;
use clap::{Parser, ValueEnum};
use memlens::cli::{FilterOptions, GroupingOptions, TaskOptions, parse_duration};
use memlens::input::{Inputs, Query};
use memlens::output::{Format, Output, write_json};
use memlens::saved::Reader;
use memlens::summary::Summary;
use memlens::view::View;

#[derive(Parser)]
struct Options {
    #[arg(short = 'I', value_parser = parse_duration)]
    interval: Option<std::time::Duration>,
    #[command(flatten)]
    grouping: GroupingOptions,
    #[command(flatten)]
    filtering: FilterOptions,
    #[command(flatten)]
    tasks: TaskOptions,
}

pub type Queries<const N: usize> = LazyLock<[Query; N]>;

/// `options` are those of `memlens report`, split at white space.
pub fn query(options: &str) -> Query {
    let options = Options::parse_from(["report"].into_iter().chain(options.split_whitespace()));
    let view = View {
        overview: options.grouping.by.is_empty(),
        top: None,
    };
    let query = Query::new(&options.grouping, &options.filtering, &options.tasks, view);
    Query {
        interval: options.interval,
        ..query.unwrap()
    }
}

/// Depends on the length alone, so that most mutations keep the choice.
pub fn choose<'a, T>(choices: &'a [T], input: &[u8]) -> &'a T {
    &choices[input.len() % choices.len()]
}

/// The summaries of `copies` files that each hold `bytes`.
pub fn read(bytes: &[u8], copies: usize, query: &Query) -> Result<Vec<Summary>> {
    thread_local! {
        static FILE: tempfile::NamedTempFile = tempfile::NamedTempFile::new_in("/dev/shm").unwrap();
    }
    let path = FILE.with(|mut file| {
        file.rewind().and_then(|()| file.write_all(bytes)).unwrap();
        file.as_file().set_len(bytes.len() as u64).unwrap();
        file.path().to_owned()
    });
    let (paths, mut inputs): (Vec<PathBuf>, _) = (vec![path; copies], Inputs::new(query));
    let Some(length) = query.interval else {
        return Ok(vec![inputs.merged(&paths)?]);
    };
    let mut summaries = Vec::new();
    inputs.intervals(&paths, length, &mut |summary| {
        summaries.push(summary);
        Ok(())
    })?;
    Ok(summaries)
}

/// Writes the summary in one of the formats. It may be refused, as where a key is missing.
pub fn show(summary: &Summary, view: View, input: &[u8]) {
    let format = *choose(Format::value_variants(), input);
    let output = Output::new(format, view, Some("/dev/null".as_ref()));
    let mut output = output.unwrap();
    output.write(summary).and_then(|()| output.finish()).ok();
}

/// Whatever memlens saves, it reads back with the same counts.
pub fn assert_saves(summary: &Summary) {
    let mut saved = Vec::new();
    write_json(&mut saved, summary).unwrap();
    let mut again = Vec::new();
    let outcome = Reader::default().read(saved.as_slice(), "saved", &mut |summary| {
        again.push(summary);
        Ok(())
    });
    outcome.unwrap_or_else(|error| panic!("{error:#} in {}", String::from_utf8_lossy(&saved)));
    let counts = |summary: &Summary| {
        let samples = summary.rows.iter().map(|row| u128::from(row.stats.samples));
        (summary.samples, samples.sum::<u128>())
    };
    let again: Vec<_> = again.iter().map(counts).collect();
    assert_eq!(again, [counts(summary)]);
}

/// Checks all that memlens makes of a recording, and says whether it was read.
pub fn check_recording(bytes: &[u8], query: &Query) -> bool {
    let outcome = read(bytes, 1, query);
    for summary in outcome.iter().flatten() {
        let samples = summary.samples;
        assert_eq!(
            samples.seen,
            samples.not_memory + samples.filtered + samples.aggregated + samples.overflowed
        );
        show(summary, query.view, bytes);
        assert_saves(summary);
    }
    outcome.is_ok()
}
