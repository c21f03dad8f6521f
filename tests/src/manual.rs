//! The memlens commands that the README and docs/ show, and files for them to read.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use serde_json::Value;
use tempfile::TempDir;

use crate::paths;
use crate::perfdata::varied::{self, Hardware};

const VERBS: [&str; 8] = [
    "top", "report", "diff", "doctor", "decode", "pause", "resume", "generate",
];

#[derive(Clone, Debug)]
pub struct Example {
    /// The page and the line.
    pub place: String,
    /// Up to any pipe or redirection.
    pub arguments: Vec<String>,
    /// What the page shows under a `$` prompt.
    pub output: Vec<String>,
}

impl Example {
    /// Empty for a live collection.
    pub fn verb(&self) -> &str {
        let first = self.arguments.first().map(String::as_str);
        first.filter(|it| VERBS.contains(it)).unwrap_or_default()
    }

    /// The manual names files straight after the verb.
    fn file_count(&self) -> usize {
        let files = self.arguments.iter().skip(1);
        let files = files.take_while(|it| *it == "-" || !it.starts_with('-'));
        match self.verb() {
            "top" | "report" | "diff" => files.count(),
            _ => 0,
        }
    }

    pub fn reads_files(&self) -> bool {
        self.file_count() > 0
    }
}

pub fn quote(arguments: &[String]) -> String {
    shlex::try_join(arguments.iter().map(String::as_str)).unwrap()
}

/// Every command in a code block, except a synopsis.
pub fn examples() -> Vec<Example> {
    let pages = fs::read_dir(paths::workspace().join("docs")).unwrap();
    let mut pages: Vec<_> = pages.map(|entry| entry.unwrap().path()).collect();
    pages.push(paths::workspace().join("README.md"));
    pages.retain(|page| page.is_file() && page.extension().is_some_and(|it| it == "md"));
    pages.sort();
    pages.iter().flat_map(|page| examples_in(page)).collect()
}

fn examples_in(page: &Path) -> Vec<Example> {
    let text = fs::read_to_string(page).unwrap();
    let (mut examples, mut fenced, mut prompted) = (Vec::<Example>::new(), false, false);
    let mut lines = text.lines().zip(1..);
    while let Some((line, number)) = lines.next() {
        let is_fence = line.starts_with("```");
        fenced ^= is_fence;
        if is_fence || !(fenced || line.starts_with("    ") || line.is_empty()) {
            prompted = false;
            continue;
        }
        let mut line = line.trim().to_owned();
        while let Some(start) = line.strip_suffix('\\') {
            line = format!("{start}{}", lines.next().unwrap().0);
        }
        if let Some(arguments) = arguments(line.trim_start_matches("$ ")) {
            prompted = line.starts_with("$ ");
            examples.push(Example {
                place: format!("{}:{number}", page.file_name().unwrap().display()),
                arguments,
                output: Vec::new(),
            });
        } else if line.starts_with("$ ") {
            prompted = false;
        } else if prompted && !line.is_empty() {
            examples.last_mut().unwrap().output.push(line);
        }
    }
    examples
}

fn arguments(line: &str) -> Option<Vec<String>> {
    let words = shlex::split(line).filter(|_| !line.contains("[OPTIONS]"))?;
    let words: Vec<_> = words.iter().map(String::as_str).collect();
    let mut commands = words.split(|word| ["|", ">", ">>", "&", "&&", "||"].contains(word));
    let arguments = commands.find_map(|command| match command {
        ["memlens", rest @ ..] | ["sudo", "memlens", rest @ ..] => Some(rest),
        ["cargo", "xtask", "run", "--", rest @ ..] => Some(rest),
        _ => None,
    })?;
    Some(arguments.iter().map(|&it| it.to_owned()).collect())
}

/// Stand-ins for the files that a reader would have.
pub struct Files {
    directory: TempDir,
}

impl Files {
    pub fn new() -> Self {
        let files = Self {
            directory: TempDir::new().unwrap(),
        };
        let mut recording = fs::File::create(files.path("perf.data")).unwrap();
        varied::write(Hardware::Pebs, 2000, &mut recording).unwrap();
        // The simulated intervals again and again, from two weeks ago until now.
        let simulated = fs::read_to_string(paths::simulated()).unwrap();
        let ages = (0..30)
            .rev()
            .map(|step| Duration::from_secs_f64(20.0 * 1.45f64.powi(step)));
        let mut saved = String::new();
        for (line, age) in simulated.lines().cycle().zip(ages) {
            let mut summary: Value = serde_json::from_str(line).unwrap();
            for (name, age) in [("start", age), ("end", age - Duration::from_secs(10))] {
                summary[name] = humantime::format_rfc3339(SystemTime::now() - age)
                    .to_string()
                    .into();
            }
            saved += &format!("{summary}\n");
        }
        fs::write(files.path("saved.jsonl"), saved).unwrap();
        files
    }

    pub fn directory(&self) -> &Path {
        self.directory.path()
    }

    fn path(&self, name: &str) -> PathBuf {
        self.directory().join(name)
    }

    /// The repository's own files and the public recordings are read as they are named.
    pub fn arguments(&self, example: &Example) -> Vec<String> {
        let mut arguments = example.arguments.clone();
        for name in arguments.iter_mut().skip(1).take(example.file_count()) {
            let public = paths::recordings()
                .join("memory")
                .join(Path::new(name).file_name().unwrap_or_default());
            let path = match name.as_str() {
                own if own.starts_with("examples/") => paths::workspace().join(own),
                _ if public.is_file() => public,
                recording if recording.ends_with(".data") || recording == "-" => {
                    self.path("perf.data")
                }
                _ => self.path("saved.jsonl"),
            };
            *name = path.display().to_string();
        }
        arguments
    }
}

impl Default for Files {
    fn default() -> Self {
        Self::new()
    }
}
