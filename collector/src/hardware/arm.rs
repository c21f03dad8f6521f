//! Arm SPE: one event that samples every kind of operation into an AUX buffer.

use crate::spe::data_src::Core;
use crate::spe::trace::LATENCIES;
use crate::summary::{Facet, Source, SourceKind};

pub(super) fn measure(core: Core, min_latency: u64, source: &mut Source) {
    source.kind = SourceKind::ArmSpe;
    source.latencies = LATENCIES;
    source.threshold = (min_latency > 0).then_some(min_latency as u32);
    source.reports = vec![Facet::Level, Facet::Remote, Facet::Tlb, Facet::Address];
    (source.reports).extend(core.reports_snoops().then_some(Facet::Snoop));
}
