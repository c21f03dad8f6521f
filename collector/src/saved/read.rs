//! Reads saved summaries from files, directories and streams.

use std::fs::{self, File};
use std::io::Read;
use std::mem;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::documents::Documents;
use super::parse::{self, Parsed};
use super::{Merger, TimeRange, digest};
use crate::summary::Summary;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Detail {
    /// Each interval as it was saved.
    #[default]
    Intervals,
    /// Runs of like intervals come already merged, which is much faster.
    Totals,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Reader {
    pub range: TimeRange,
    pub detail: Detail,
}

pub type Visit<'a> = &'a mut dyn FnMut(Summary) -> Result<()>;

impl Reader {
    pub fn intervals(range: TimeRange) -> Self {
        let detail = Detail::Intervals;
        Self { range, detail }
    }

    /// Visits the summaries in a file, or in the files under a directory. Returns notices.
    pub fn read_path(&self, path: &Path, visit: Visit<'_>) -> Result<Vec<String>> {
        if !path.is_dir() {
            return self.read_file(path, visit);
        }
        let mut files = Vec::new();
        find_files(path, &mut files).with_context(|| format!("cannot read {}", path.display()))?;
        ensure!(
            !files.is_empty(),
            "{} holds no saved summaries: no file's name ends in .json or .jsonl, with or without \
             .zst or .gz",
            path.display()
        );
        files.sort();
        let mut notices = Vec::new();
        for file in files {
            match self.read_file(&file, visit) {
                Ok(more) => notices.extend(more),
                // A running collector deletes its oldest files.
                Err(_) if !file.exists() => notices.push(format!("{} is gone", file.display())),
                Err(error) => return Err(error),
            }
        }
        Ok(notices)
    }

    /// The same for a stream, which messages call `name`.
    pub fn read(&self, input: impl Read, name: &str, visit: Visit<'_>) -> Result<Vec<String>> {
        self.read_sized(input, 0, name, visit)
    }

    fn read_sized(
        &self,
        input: impl Read,
        file_bytes: u64,
        name: &str,
        visit: Visit<'_>,
    ) -> Result<Vec<String>> {
        let notice = self.read_with(input, file_bytes, parse::threads(), visit);
        let notice = notice.with_context(|| name.to_owned())?;
        Ok(Vec::from_iter(notice.map(|it| format!("{name}: {it}"))))
    }

    fn read_file(&self, path: &Path, visit: Visit<'_>) -> Result<Vec<String>> {
        let name = path.display().to_string();
        let file = File::open(path).with_context(|| format!("cannot read {name}"))?;
        let wants_totals = self.detail == Detail::Totals;
        if (wants_totals || !self.range.is_everything())
            && let Some(totals) = digest::read(&file)
        {
            if !(totals.iter()).any(|it| self.range.touches(it.start, it.end)) {
                return Ok(Vec::new());
            }
            let inside =
                |it: &Summary| self.range.contains(it.start) && self.range.contains(it.end);
            if wants_totals && totals.iter().all(inside) {
                totals.into_iter().try_for_each(visit).context(name)?;
                return Ok(Vec::new());
            }
        }
        self.read_sized(&file, file.metadata()?.len(), &name, visit)
    }

    /// `file_bytes` is 0 where the input is not a whole file.
    pub(super) fn read_with(
        &self,
        input: impl Read,
        file_bytes: u64,
        threads: usize,
        visit: Visit<'_>,
    ) -> Result<Option<String>> {
        let mut documents = Documents::new(input, file_bytes)?;
        let mut run = Run::default();
        let mut unfinished = None;
        parse::each(
            &mut documents,
            self.range,
            threads,
            &mut |parsed| match parsed {
                Parsed::Unfinished(line) => {
                    unfinished = Some(line);
                    Ok(())
                }
                Parsed::Summary(summary) if self.detail == Detail::Totals => {
                    run.add(*summary, visit)
                }
                Parsed::Summary(summary) => visit(*summary),
            },
        )?;
        run.end(visit)?;
        Ok(match unfinished {
            // That is what a crash leaves, and must not keep other files from use.
            _ if documents.is_cut_short => {
                Some("it is cut short; every finished summary was read".into())
            }
            Some(1) => bail!("it ends in the middle of its only summary"),
            Some(line) => Some(format!(
                "the summary at line {line} is cut short, and was left out"
            )),
            None => None,
        })
    }
}

/// Consecutive summaries that differ only in their samples, so that merging loses only their times.
#[derive(Default)]
struct Run {
    /// The first of them, without its rows.
    first: Option<Summary>,
    merger: Merger,
}

impl Run {
    fn add(&mut self, summary: Summary, visit: Visit<'_>) -> Result<()> {
        let is_like = |first: &Summary| {
            (&first.host, &first.by, &first.sources)
                == (&summary.host, &summary.by, &summary.sources)
                && first.latency == summary.latency
                && first.contention.is_some() == summary.contention.is_some()
        };
        // Keys such as pids repeat little, and a run of them would only grow.
        let max_rows = (3 * summary.rows.len()).max(2048);
        if !self.first.as_ref().is_some_and(is_like) || self.merger.row_count() > max_rows {
            self.end(visit)?;
            self.first = Some(summary.with_rows(summary.by.clone(), Vec::new()));
        }
        self.merger.add(summary)
    }

    fn end(&mut self, visit: Visit<'_>) -> Result<()> {
        mem::take(&mut self.merger)
            .finish_unsorted()
            .map_or(Ok(()), visit)
    }
}

fn find_files(directory: &Path, files: &mut Vec<PathBuf>) -> std::io::Result<()> {
    for entry in fs::read_dir(directory)? {
        let entry = entry?;
        let name = entry.file_name();
        let name = name.to_string_lossy();
        let plain = name.trim_end_matches(".zst").trim_end_matches(".gz");
        // Hidden files are other programs' partial copies and metadata.
        if name.starts_with('.') {
        } else if entry.file_type()?.is_dir() {
            find_files(&entry.path(), files)?;
        } else if (plain.ends_with(".json") || plain.ends_with(".jsonl")) && entry.path().is_file()
        {
            files.push(entry.path());
        }
    }
    Ok(())
}
