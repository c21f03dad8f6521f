//! Has the hardware drop what the filter would, so that it never takes room in the buffer.

use memlens_common::Field;
use memlens_common::data_src::op;
use memlens_common::filter::{ACCEPT, MAX_STEPS, Program};

use crate::filter::Filter;
use crate::hardware::PlannedEvent;
use crate::hardware::arm::{self, MOST_MIN_LATENCY};
use crate::summary::Source;

/// Narrows `event`, and the thresholds of the `sources` that it feeds.
pub fn narrow(event: &mut PlannedEvent, sources: &mut [Source], filter: &Filter, host: &str) {
    // An event that was given by its encoding is opened as it was given.
    if sources.get(event.routes[2] as usize).is_some() {
        return;
    }
    let least = |route: u64, operation| {
        let source = sources.get(route as usize)?;
        least_weight(&filter.program(&[source], host), operation)
    };
    let (loads, stores) = (
        least(event.routes[0], op::LOAD),
        least(event.routes[1], op::STORE),
    );
    let Some(least) = loads.into_iter().chain(stores).min() else {
        return;
    };
    let min_latency =
        (least.min(MOST_MIN_LATENCY.into()) as u32).max(event.source.threshold.unwrap_or(0));
    arm::set_filters(event, loads.is_some(), stores.is_some(), min_latency);
    for route in event.routes {
        if let Some(source) = sources.get_mut(route as usize) {
            source.threshold = event.source.threshold;
            source.opened_as.clone_from(&event.source.opened_as);
        }
    }
}

/// A weight below which `program` keeps no sample of this operation, or `None` if it keeps none
/// at all. Tests of other fields are taken to go either way.
fn least_weight(program: &Program, operation: u64) -> Option<u64> {
    // For each step and both verdicts, the least weight that can arrive there.
    let mut least = [None; MAX_STEPS + 2];
    least[if program.length == 0 {
        ACCEPT.into()
    } else {
        0
    }] = Some(0_u64);
    for (index, step) in program.steps[..program.length as usize].iter().enumerate() {
        let Some(weight) = least[index] else {
            continue;
        };
        let holds = |value: u64| (value & step.mask).wrapping_sub(step.low) <= step.span;
        let high = step.low.checked_add(step.span);
        let (if_true, if_false) = match high {
            Some(high) if step.field == Field::Weight as u32 && step.mask == u64::MAX => (
                (weight <= high).then_some(weight.max(step.low)),
                if holds(weight) {
                    high.checked_add(1)
                } else {
                    Some(weight)
                },
            ),
            _ if step.field == Field::DataSrc as u32 && step.mask & !op::BITS.mask() == 0 => (
                holds(operation).then_some(weight),
                (!holds(operation)).then_some(weight),
            ),
            _ => (Some(weight), Some(weight)),
        };
        for (target, weight) in step.jumps.into_iter().zip([if_true, if_false]) {
            let known = &mut least[usize::from(target)];
            *known = known.iter().copied().chain(weight).min();
        }
    }
    least[usize::from(ACCEPT)]
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::spe::trace::LATENCIES;

    #[test]
    fn finds_what_the_hardware_may_drop() {
        let source = Source {
            latencies: LATENCIES,
            ..Source::default()
        };
        for (text, loads, stores) in [
            ("weight > 200", Some(201), Some(201)),
            ("weight == 90 || weight == 70", Some(70), Some(70)),
            ("weight < 70", Some(0), Some(0)),
            ("weight > 200 || level == ram", Some(0), Some(0)),
            ("weight > 200 && level == ram", Some(201), Some(201)),
            ("op == load", Some(0), None),
            ("op != load, weight >= 9", None, Some(9)),
            ("op == store || weight >= 300", Some(300), Some(0)),
        ] {
            let program = Filter::parse(text).unwrap().program(&[&source], "");
            let found = [op::LOAD, op::STORE].map(|it| least_weight(&program, it));
            // Whether a weight of 0, which was not measured, passes is the filter's business.
            let rounded = found.map(|it| it.map(|least| if least == 1 { 0 } else { least }));
            assert_eq!(rounded, [loads, stores], "{text}");
        }
    }
}
