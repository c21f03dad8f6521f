//! Scenarios for the test PMU: the lines that /proc/testpmu/fire reads.

use std::fmt;

use crate::recordings::Recorded;

/// An operation that the hardware picks. Fields left at 0 take the test PMU's defaults.
#[derive(Clone, Copy, Debug, Default)]
pub struct Access {
    /// Its op decides which event takes the sample; neither load nor store is another instruction.
    pub data_src: u64,
    /// A kernel address makes it a kernel sample. The default is the writer's own.
    pub ip: u64,
    pub addr: u64,
    pub phys: u64,
    pub weight: u64,
    pub ins_lat: u64,
    pub retire_lat: u64,
    /// The period under a frequency. A fixed period is reported as it was opened.
    pub period: u64,
    /// The config of the event that takes it, if that is not a load or store event.
    pub event: u64,
    pub repeat: u64,
}

impl fmt::Display for Access {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "data_src={:#x}", self.data_src)?;
        let fields = [
            ("ip", self.ip),
            ("addr", self.addr),
            ("phys", self.phys),
            ("weight", self.weight),
            ("ins_lat", self.ins_lat),
            ("retire_lat", self.retire_lat),
            ("period", self.period),
            ("event", self.event),
            ("repeat", self.repeat),
        ];
        for (name, value) in fields.into_iter().filter(|&(_, value)| value != 0) {
            write!(formatter, " {name}={value:#x}")?;
        }
        Ok(())
    }
}

impl From<&Recorded> for Access {
    fn from(recorded: &Recorded) -> Self {
        Self {
            data_src: recorded.data_src,
            ip: recorded.ip,
            addr: recorded.addr,
            weight: recorded.weight,
            period: recorded.period.unwrap_or(0),
            ..Self::default()
        }
    }
}

/// The contents of a scenario file.
pub fn lines(accesses: impl IntoIterator<Item = impl fmt::Display>) -> String {
    let lines = accesses.into_iter().map(|access| format!("{access}\n"));
    lines.collect()
}
