//! The loaded eBPF object: its programs and its maps.

mod btf;
mod table;

use std::os::fd::{AsFd, BorrowedFd};
use std::{fs, io};

use anyhow::{Context, Result, anyhow, ensure};
use aya::maps::{Map, MapData};
use aya::programs::{PerfEvent, RawTracePoint};
use aya::{Ebpf, EbpfLoader};
use memlens_common::config::{Config, KFUNC_PLACEHOLDER, MAX_PIDS, Offsets};
use memlens_common::table::SampleCopy;

use crate::sys::bpf::{Plain, release_free_memory};
use crate::sys::shared::SharedWords;
use btf::Btf;
pub use table::Table;

static OBJECT: &[u8] = include_bytes!("../../../ebpf/memlens.bpf.o");

/// How many cgroups can be selected or excluded at once.
pub const MAX_MARKED_CGROUPS: u32 = 1 << 16;

/// How the program reads a sample.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum KernelPath {
    /// Through the kfunc where the kernel accepts it, and with probe reads elsewhere.
    #[default]
    Best,
    Kfunc,
    ProbeReads,
    /// Not at all: the floor of the benchmarks.
    Empty,
}

pub struct Kernel {
    ebpf: Ebpf,
    path: KernelPath,
}

/// The sizes of the maps that the configuration does not imply.
#[derive(Clone, Copy, Debug)]
pub struct Sizes {
    pub sources: usize,
    pub replayed_samples: u32,
}

impl Kernel {
    /// Fills in `config`'s offsets, and loads a program for each source.
    pub fn load(config: &mut Config, sizes: Sizes, path: KernelPath) -> Result<Self> {
        let kfunc = read_btf(config)?;
        let load = |kfunc| Self::load_object(config, sizes, kfunc, path);
        let loaded = match (path, kfunc) {
            (KernelPath::Kfunc, None) => Err(anyhow!("this kernel lacks bpf_cast_to_kern_ctx")),
            (KernelPath::ProbeReads, _) => load(None),
            // Some JITs cannot call a kfunc, such as POWER's on older kernels.
            (KernelPath::Best, Some(_)) => load(kfunc).or_else(|_| load(None)),
            _ => load(kfunc),
        };
        release_free_memory();
        loaded.map_err(|error| explain(error, config))
    }

    fn load_object(
        config: &Config,
        sizes: Sizes,
        kfunc: Option<u32>,
        path: KernelPath,
    ) -> Result<Self> {
        let copied_bytes = match kfunc {
            Some(_) => 0,
            None => (config.offsets).sample_bytes(config.early_fields | config.late_fields),
        };
        ensure!(
            copied_bytes <= size_of::<SampleCopy>() as u64,
            "this kernel's perf_sample_data is too large"
        );
        let config = Box::new(Plain(Config {
            copied_bytes,
            ..*config
        }));
        let if_used = |used: u64, entries: u32| if used != 0 { entries } else { 1 };
        let process_pages = (MAX_PIDS / 4096) as u32;
        let ebpf = EbpfLoader::new()
            // The object has no relocations against the kernel's types.
            .btf(None)
            .override_global("CONFIG", &*config, true)
            .map_max_entries("TABLE", config.0.layout.pages().try_into()?)
            .map_max_entries(
                "PROCESSES",
                if_used(config.0.selects_processes, process_pages),
            )
            .map_max_entries(
                "CGROUPS",
                if_used(config.0.marks_cgroups, MAX_MARKED_CGROUPS),
            )
            .map_max_entries(
                "ANCHORS",
                if_used(config.0.marks_cgroups, MAX_MARKED_CGROUPS),
            )
            .map_max_entries("REPLAY", sizes.replayed_samples.max(1))
            .load(bytemuck::cast_slice(&object_calling(kfunc)))?;
        let mut kernel = Self { ebpf, path };
        let programs = if path == KernelPath::Empty {
            1
        } else {
            sizes.sources
        };
        for source in 0..programs {
            let name = kernel.program_name(source);
            <&mut PerfEvent>::try_from(kernel.program(&name)?)?.load()?;
        }
        Ok(kernel)
    }

    fn program_name(&self, source: usize) -> String {
        match self.path {
            KernelPath::Empty => "floor".to_owned(),
            _ => format!("sample_{source}"),
        }
    }

    fn program(&mut self, name: &str) -> Result<&mut aya::programs::Program> {
        (self.ebpf.program_mut(name)).with_context(|| format!("the eBPF object lacks {name}"))
    }

    /// The program to attach to a source's events.
    pub fn sampler(&self, source: usize) -> Result<BorrowedFd<'_>> {
        let program = self.ebpf.program(&self.program_name(source));
        Ok(program
            .context("the eBPF object lacks a program")?
            .fd()?
            .as_fd())
    }

    pub fn tracepoint(&mut self, name: &str) -> Result<&mut RawTracePoint> {
        Ok(self.program(name)?.try_into()?)
    }

    /// Attaches the programs that are named after these tracepoints, until `self` is dropped.
    pub fn trace<const N: usize>(&mut self, tracepoints: [&str; N]) -> Result<()> {
        tracepoints.into_iter().try_for_each(|name| {
            let mut attach = || {
                let program = self.tracepoint(name)?;
                program.load()?;
                anyhow::Ok(program.attach(name).map(drop)?)
            };
            attach()
                .map_err(explain_lockdown)
                .with_context(|| format!("cannot trace {name}"))
        })
    }

    /// Programs that are loaded later still find the map, as long as it is kept.
    pub fn take_map<T: TryFrom<Map, Error = aya::maps::MapError>>(
        &mut self,
        name: &str,
    ) -> Result<T> {
        let map = self.ebpf.take_map(name);
        Ok(map
            .with_context(|| format!("the eBPF object lacks {name}"))?
            .try_into()?)
    }

    /// Has each context switch write its cgroup to the event whose descriptor is put in the array.
    pub fn trace_switches(&mut self) -> Result<aya::maps::Array<MapData, i32>> {
        self.trace(["sched_switch"])?;
        // aya's own type for this map would open the events itself.
        match self.ebpf.take_map("SWITCHES") {
            Some(Map::PerfEventArray(map)) => Ok(Map::Array(map).try_into()?),
            _ => Err(anyhow!("the eBPF object lacks SWITCHES")),
        }
    }

    /// Maps the whole of an array into memory.
    pub fn share(&self, name: &str) -> Result<SharedWords> {
        let Some(Map::Array(array)) = self.ebpf.map(name) else {
            return Err(anyhow!("the eBPF object lacks {name}"));
        };
        let info = MapData::info(array)?;
        let bytes = info.max_entries() as usize * info.value_size() as usize;
        SharedWords::map(array.fd().as_fd(), 0, bytes).with_context(|| format!("cannot map {name}"))
    }
}

/// Fills in the offsets, and gives the id of the kfunc if the kernel has it.
fn read_btf(config: &mut Config) -> Result<Option<u32>> {
    let bytes = fs::read(btf::PATH).with_context(|| {
        format!(
            "cannot read the kernel's BTF from {}; memlens needs Linux 6.1 or later with \
             CONFIG_DEBUG_INFO_BTF=y, and /sys mounted",
            btf::PATH
        )
    })?;
    let btf = Btf::parse(&bytes)?;
    config.offsets = Offsets::resolve(|paths| {
        (paths.iter().find_map(|path| btf.offset(path))).with_context(|| {
            format!(
                "the kernel has no {}; memlens needs Linux 6.1 or later, with perf events and cgroups",
                paths[0]
            )
        })
    })?;
    Ok(btf.function("bpf_cast_to_kern_ctx"))
}

/// The object, word-aligned, with its placeholder calls made calls of the kfunc, which aya cannot
/// link. Without the kfunc they are dead code, which the verifier never looks at.
fn object_calling(kfunc: Option<u32>) -> Vec<u64> {
    const CALL: u64 = 0x85;
    const OF_KFUNC: u64 = 2 << 12;
    let mut words = vec![0; OBJECT.len().div_ceil(8)];
    bytemuck::cast_slice_mut(&mut words)[..OBJECT.len()].copy_from_slice(OBJECT);
    for word in &mut words {
        if let (Some(id), true) = (kfunc, *word == CALL | u64::from(KFUNC_PLACEHOLDER) << 32) {
            *word = CALL | OF_KFUNC | u64::from(id) << 32;
        }
    }
    words
}

fn explain(error: anyhow::Error, config: &Config) -> anyhow::Error {
    let code = error
        .chain()
        .find_map(|it| it.downcast_ref::<io::Error>()?.raw_os_error());
    let kibibytes = config.layout.bytes() >> 10;
    match code {
        Some(libc::EPERM) => anyhow!(
            "the kernel refused to load the eBPF program: run memlens with sudo, or give it \
             CAP_BPF and CAP_PERFMON (in a container, also allow the bpf system call)"
        ),
        Some(libc::ENOMEM | libc::E2BIG) if !format!("{error}").contains("Verifier") => anyhow!(
            "the kernel could not give {kibibytes} KiB for the table; lower --table-size, or \
             raise the cgroup's memory limit"
        ),
        Some(libc::EMFILE) => anyhow!(io::Error::from_raw_os_error(libc::EMFILE))
            .context("cannot load the eBPF program"),
        _ => explain_lockdown(error).context("cannot load the eBPF program"),
    }
}

/// The verifier's log is long, and under lockdown says only that a helper is unknown.
fn explain_lockdown(error: anyhow::Error) -> anyhow::Error {
    let text = format!("{error:#}");
    // Where aya finds bpf_probe_read_kernel withheld, it calls bpf_probe_read in its place.
    if text.contains("bpf_probe_read")
        && (text.contains("unknown func") || text.contains("cannot use helper"))
    {
        return anyhow!(
            "kernel lockdown (confidentiality) forbids eBPF programs to read kernel memory; boot \
             with lockdown=integrity"
        );
    }
    let lines: Vec<_> = text.lines().collect();
    anyhow!("{}", lines[lines.len().saturating_sub(40)..].join("\n"))
}
