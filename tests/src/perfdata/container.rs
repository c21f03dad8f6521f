//! What goes around the records: the header and features of a file, a pipe or a directory.

use std::fs;
use std::io::Write;
use std::path::Path;

use super::{Fields, Recording, frame};

/// Two nodes, each with half of the CPUs and one block of memory.
#[derive(Clone, Debug)]
pub struct Machine {
    pub hostname: &'static str,
    pub kernel: &'static str,
    pub architecture: &'static str,
    pub cpu_id: &'static str,
    pub cpus: u32,
    pub line_bytes: u32,
    pub pmus: Vec<(u32, &'static str)>,
}

impl Machine {
    pub const BLOCK_BYTES: u64 = 1 << 30;

    pub fn skylake() -> Self {
        Self {
            hostname: "recorded-host",
            kernel: "6.12.0",
            architecture: "x86_64",
            cpu_id: "GenuineIntel,6,85,4",
            cpus: 8,
            line_bytes: 64,
            pmus: vec![(1, "software"), (4, "cpu")],
        }
    }
}

/// The two types of compressed record.
#[derive(Clone, Copy, Debug)]
pub enum Compression {
    Unpadded = 81,
    Padded = 83,
}

const DIR_FORMAT: u64 = 24;

impl Recording {
    pub fn file(&self) -> Vec<u8> {
        self.file_with(&self.features())
    }

    /// What a killed `perf record` leaves: no size in the header, and no features.
    pub fn unfinished_file(&self) -> Vec<u8> {
        [&self.head(0, &self.features())[..], &self.data].concat()
    }

    pub fn pipe(&self) -> Vec<u8> {
        let mut pipe = Fields::default().bytes(b"PERFILE2").u64s(&[16]).0;
        for (index, event) in self.events.iter().enumerate() {
            let body = Fields(event.attr()).u64s(&event.ids(index));
            frame(&mut pipe, 64, 0, &body.0);
        }
        for (feature, contents) in self.features() {
            let body = Fields::default().u64s(&[feature]).bytes(&contents.0);
            frame(&mut pipe, 80, 0, &body.0);
        }
        [&pipe[..], &self.data].concat()
    }

    /// A `--threads` recording: this one as its header, and the records of each of `threads`.
    pub fn write_directory(&self, directory: &Path, threads: &[Recording]) {
        let mut features = self.features();
        features.push((DIR_FORMAT, Fields::default().u64s(&[1])));
        features.sort_by_key(|(feature, _)| *feature);
        fs::create_dir_all(directory).unwrap();
        fs::write(directory.join("data"), self.file_with(&features)).unwrap();
        for (number, thread) in threads.iter().enumerate() {
            fs::write(directory.join(format!("data.{number}")), &thread.data).unwrap();
        }
    }

    /// The same records in one zstd stream, flushed after every `piece_bytes` of them.
    pub fn compressed(&self, compression: Compression, piece_bytes: usize) -> Self {
        let mut encoder = zstd::Encoder::new(Vec::new(), 1).unwrap();
        let mut result = Self::new(self.machine.clone(), self.events.clone());
        result.compressed = true;
        for piece in self.data.chunks(piece_bytes) {
            encoder.write_all(piece).unwrap();
            encoder.flush().unwrap();
            for bytes in std::mem::take(encoder.get_mut()).chunks(60_000) {
                let body = match compression {
                    Compression::Unpadded => Fields::default().bytes(bytes),
                    Compression::Padded => Fields::default()
                        .u64s(&[bytes.len() as u64])
                        .bytes(bytes)
                        .bytes(&[0; 7][..bytes.len().wrapping_neg() % 8]),
                };
                result.record(compression as u32, 0, &body.0);
            }
        }
        result
    }

    fn file_with(&self, features: &[(u64, Fields)]) -> Vec<u8> {
        let head = self.head(self.data.len() as u64, features);
        let tail = tail((head.len() + self.data.len()) as u64, features);
        [&head[..], &self.data, &tail].concat()
    }

    /// All that comes before the records of a file.
    pub(super) fn head(&self, data_bytes: u64, features: &[(u64, Fields)]) -> Vec<u8> {
        let count = self.events.len() as u64;
        let entry_bytes = u64::from(self.events[0].attr_bytes) + 16;
        let events = self.events.iter().enumerate();
        let ids: Vec<u64> = events.flat_map(|(index, event)| event.ids(index)).collect();
        let (attrs_at, attrs_bytes) = (104 + 8 * ids.len() as u64, entry_bytes * count);
        let present = features.iter().map(|(feature, _)| 1 << feature).sum();
        let mut head = Fields::default()
            .bytes(b"PERFILE2")
            .u64s(&[104, entry_bytes, attrs_at, attrs_bytes])
            .u64s(&[attrs_at + attrs_bytes, data_bytes, 0, 0, present, 0, 0, 0])
            .u64s(&ids);
        let mut ids_at = 104;
        for event in &self.events {
            head = head
                .bytes(&event.attr())
                .u64s(&[ids_at, 8 * event.instances]);
            ids_at += 8 * event.instances;
        }
        head.0
    }

    pub(super) fn features(&self) -> Vec<(u64, Fields)> {
        let (machine, new) = (&self.machine, Fields::default);
        let mut events = new().u32s(&[self.events.len() as u32, self.events[0].attr_bytes]);
        for (index, event) in self.events.iter().enumerate() {
            events = events
                .bytes(&event.attr())
                .u32s(&[event.instances as u32])
                .string(&event.name);
            events = events.u64s(&event.ids(index));
        }
        let mut pmus = new().u32s(&[machine.pmus.len() as u32]);
        for (pmu_type, name) in &machine.pmus {
            pmus = pmus.u32s(&[*pmu_type]).string(name);
        }
        let (mut nodes, mut memory) = (new().u32s(&[2]), new().u64s(&[1, Machine::BLOCK_BYTES, 2]));
        for node in 0..2 {
            let half = machine.cpus / 2;
            let cpus = format!("{}-{}", node * half, (node + 1) * half - 1);
            nodes = nodes.u32s(&[node]).u64s(&[1 << 20, 0]).string(&cpus);
            memory = memory.u64s(&[node.into(), 2, 2, 1 << node]);
        }
        let cache = new().u32s(&[1, 1, 1, machine.line_bytes, 64, 8]);
        let mut features = vec![
            (3, new().string(machine.hostname)),
            (4, new().string(machine.kernel)),
            (6, new().string(machine.architecture)),
            (7, new().u32s(&[machine.cpus; 2])),
            (9, new().string(machine.cpu_id)),
            (12, events),
            (14, nodes),
            (16, pmus),
            (20, cache.string("Data").string("32K").string("0")),
            (22, memory),
        ];
        if self.compressed {
            features.push((27, new().u32s(&[1, 1, 1, 4, 1 << 20])));
        }
        features
    }
}

/// All that follows the records of a file, which end at `offset`.
pub(super) fn tail(offset: u64, features: &[(u64, Fields)]) -> Vec<u8> {
    let (mut table, mut contents) = (Fields::default(), Vec::new());
    for (_, feature) in features {
        let start = offset + (16 * features.len() + contents.len()) as u64;
        table = table.u64s(&[start, feature.0.len() as u64]);
        contents.extend_from_slice(&feature.0);
    }
    table.bytes(&contents).0
}
