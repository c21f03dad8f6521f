//! The `perf_event_attr` of a planned event.

use memlens_common::config::SourceConfig;
use memlens_common::{Field, FieldSet, PartSet};
use perf_event_open_sys::bindings as perf_event;

use crate::hardware::PlannedEvent;
use crate::summary::{Facet, Rate, SourceKind};
use crate::sys::perf::{self, Attributes, Tasks};

/// What the program needs the kernel to put in the sample. The rest comes from the task or the
/// registers, and the period is always there: asking for it makes a software event fire every time.
const SAMPLE_BITS: [(Field, u32); 6] = [
    (Field::Addr, perf_event::PERF_SAMPLE_ADDR),
    // IBS gives the address that these two are worked out from only if it is asked for.
    (
        Field::PhysAddr,
        perf_event::PERF_SAMPLE_PHYS_ADDR | perf_event::PERF_SAMPLE_ADDR,
    ),
    (
        Field::PageSize,
        perf_event::PERF_SAMPLE_DATA_PAGE_SIZE | perf_event::PERF_SAMPLE_ADDR,
    ),
    (Field::CodePageSize, perf_event::PERF_SAMPLE_CODE_PAGE_SIZE),
    (Field::Stack, perf_event::PERF_SAMPLE_CALLCHAIN),
    (Field::Transaction, perf_event::PERF_SAMPLE_TRANSACTION),
];

/// The attributes of the group's leader if it needs one, and of the event.
pub fn of(
    event: &PlannedEvent,
    rate: Rate,
    fields: FieldSet,
    tasks: Tasks,
) -> (Option<Attributes>, Attributes) {
    let common = |config, leads: bool| {
        let mut attributes = perf::attributes(event.pmu.kind, config);
        // A member runs whenever its leader does.
        attributes.set_disabled(leads.into());
        if tasks == Tasks::ThisThread {
            attributes.set_inherit(1);
            attributes.set_enable_on_exec(leads.into());
            // Time lost to multiplexing cannot be told from time on other CPUs, so allow none.
            attributes.set_pinned(leads.into());
        }
        if event.can_exclude_modes {
            attributes.set_exclude_user((event.excluded_modes & SourceConfig::USER != 0).into());
            attributes
                .set_exclude_kernel((event.excluded_modes & SourceConfig::KERNEL != 0).into());
        }
        attributes
    };
    let mut attributes = common(event.config, event.leader.is_none());
    let source = &event.source;
    // Any bit makes the kernel prepare the sample, which takes longer than the program does.
    let comes_unasked = |field| field == Field::Addr && source.kind == SourceKind::PageFaults;
    let wanted = SAMPLE_BITS
        .iter()
        .filter(|(field, _)| fields.contains(*field) && !comes_unasked(*field));
    let own_bits = [
        (event.needs_ip, perf_event::PERF_SAMPLE_IP),
        (
            source.reports(Facet::Level),
            perf_event::PERF_SAMPLE_DATA_SRC,
        ),
        (
            source.latencies != PartSet::EMPTY,
            perf_event::PERF_SAMPLE_WEIGHT_STRUCT,
        ),
    ];
    let bits = wanted
        .map(|it| it.1)
        .chain(own_bits.iter().filter(|it| it.0).map(|it| it.1));
    attributes.sample_type = bits.fold(0, |all, bit| all | u64::from(bit));
    attributes.read_format = u64::from(
        perf_event::PERF_FORMAT_TOTAL_TIME_ENABLED
            | perf_event::PERF_FORMAT_TOTAL_TIME_RUNNING
            | perf_event::PERF_FORMAT_LOST,
    );
    attributes.set_precise_ip(event.precise);
    // Otherwise PEBS batches its records, and all but the last of a batch go around the program.
    attributes.wakeup_events = 1;
    let (Rate::Period(number) | Rate::Frequency(number)) = rate;
    attributes.sample_period = number;
    attributes.set_freq(matches!(rate, Rate::Frequency(_)).into());
    (event.leader.map(|config| common(config, true)), attributes)
}
