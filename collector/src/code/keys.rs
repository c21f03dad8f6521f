//! The values of the code and data keys.

use std::sync::Arc;

use memlens_common::{Field, Sample};

use super::{Code, During, Place};
use crate::summary::{Key, Observed, Value};

/// perf marks the parts of a call chain with numbers from here up.
const CHAIN_MARKERS: u64 = -4095_i64 as u64;

impl From<Observed<'_>> for During {
    fn from(observed: Observed<'_>) -> Self {
        let first = observed.sample[Field::Time];
        Self {
            first,
            last: observed.last_ns.max(first),
        }
    }
}

/// A sample without an address has 0, or on POWER all ones.
pub fn address_in(sample: &Sample, field: Field) -> Option<u64> {
    Some(sample[field]).filter(|address| ![0, u64::MAX].contains(address))
}

impl Code {
    /// The value of one of the keys that [`Key::is_attribution`].
    pub fn value(&mut self, key: Key, observed: Observed<'_>) -> Value {
        self.known_value(key, observed).unwrap_or(Value::Unknown)
    }

    fn known_value(&mut self, key: Key, observed: Observed<'_>) -> Option<Value> {
        let (sample, during) = (observed.sample, During::from(observed));
        let pid = sample[Field::Pid] as u32;
        let data = address_in(sample, Field::Addr);
        let rounded = |size: u64| Some(Value::Address(data? / size * size));
        let text = match key {
            Key::Symbol | Key::Dso | Key::BuildId | Key::Srcline => {
                let place = self.code_place(pid, address_in(sample, Field::Ip)?, during);
                match key {
                    Key::Symbol => self.code_name(&place).symbol,
                    Key::Dso => self.naming.dso(&place, &self.machine),
                    Key::BuildId => self.code_name(&place).build_id,
                    _ => self
                        .source_line(&place)
                        .or_else(|| self.code_name(&place).symbol),
                }
            }
            Key::Stack => self.stack(pid, observed),
            Key::Mapping => {
                let place = self.place(pid, data?, during);
                self.mapping(&place)
            }
            Key::DataSymbol => {
                let place = self.global_place(pid, data?, during);
                self.data_symbol(&place)
            }
            Key::Page => return rounded(self.machine.page_size()),
            Key::Cacheline => return rounded(self.machine.cache_line()),
            Key::PageSize => return address_in(sample, Field::PageSize).map(Value::Number),
            Key::MemNode => {
                let node = self.machine.node_of(address_in(sample, Field::PhysAddr)?)?;
                return Some(Value::Number(node.into()));
            }
            _ => None,
        };
        text.map(Value::Text)
    }

    /// Functions joined by `;`, outermost first.
    fn stack(&mut self, pid: u32, observed: Observed<'_>) -> Option<Arc<str>> {
        let (ip, during) = (
            address_in(observed.sample, Field::Ip)?,
            During::from(observed),
        );
        let leaf = self.code_place(pid, ip, during);
        let mut in_kernel = matches!(leaf, Place::Kernel(_));
        let mut names = vec![self.code_name(&leaf).symbol];
        // The chain starts where the interrupt came, which may be after the sampled instruction.
        let mut chain = observed
            .stack
            .iter()
            .filter(|it| (1..CHAIN_MARKERS).contains(it));
        chain.find(|&&frame| in_kernel || !self.naming.kernel.holds(frame));
        for &frame in chain {
            // A return address may lie past the end of the function that made the call.
            let entered_kernel = in_kernel && !self.naming.kernel.holds(frame);
            in_kernel &= !entered_kernel;
            let place = self.known_place(pid, frame - u64::from(!entered_kernel), during);
            let place = self.with_generated(place, during);
            names.push(self.code_name(&place).symbol);
        }
        // Code without frame pointers leaves a trail of nonsense.
        names.dedup_by(|name, inner| name.is_none() && inner.is_none());
        let frame =
            |name: &Option<Arc<str>>| name.as_deref().unwrap_or("[unknown]").replace(';', ":");
        Some(
            names
                .iter()
                .rev()
                .map(frame)
                .collect::<Vec<_>>()
                .join(";")
                .into(),
        )
    }
}
