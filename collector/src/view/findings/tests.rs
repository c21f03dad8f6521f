//! Each finding appears when its cause is there, and only then.

use expect_test::{Expect, expect};

use super::*;
use crate::summary::Facet;
use crate::summary::fixture::{self, *};

fn check(summary: &Summary, expected: Expect) {
    let findings = about(summary, &Origin::default());
    let lines = findings
        .into_iter()
        .flat_map(|it| [Some(it.sentence), it.next]);
    expected.assert_eq(&lines.flatten().map(|it| it + "\n").collect::<String>());
}

/// With 100,000 cycles of ordinary loads beside it.
fn among_others(cause: &[fixture::Loads]) -> Summary {
    summary(
        1,
        &[&[loads(L3, 1000, 60), loads(RAM, 200, 200)], cause].concat(),
    )
}

#[test]
fn a_small_share_or_a_few_outliers_are_no_finding() {
    check(&among_others(&[]), expect![""]);
    for cause in [REMOTE_RAM, HITM, L1_LOCKED, L3_TLB_MISS, L1_BLOCKED] {
        check(&among_others(&[loads(cause, 40, 100)]), expect![""]);
        check(&among_others(&[loads(cause, 5, 50_000)]), expect![""]);
    }
}

#[test]
fn remote_memory_is_compared_with_local_and_its_cgroup_is_quoted() {
    let remote = fixture::Loads {
        cgroup: "/a b;c",
        ..loads(REMOTE_RAM, 250, 400)
    };
    check(
        &among_others(&[remote]),
        expect![[r#"
            Loads from another NUMA node take 50% of load latency, at 400 cycles each against 200 for local RAM; most of it is in /a b;c.
            memlens -G '/a b;c' --filter 'locality == remote-node' --by node,process,mapping
        "#]],
    );
}

#[test]
fn contention_across_nodes_is_not_blamed_on_placement() {
    check(
        &among_others(&[loads(0x136_6880_0042, 250, 400)]),
        expect![[r#"
            Cores contend for cache lines: loads served from another core's copy take 50% of load latency, at 400 cycles each.
            memlens --contention
        "#]],
    );
}

#[test]
fn the_next_command_keeps_the_users_scope_and_command() {
    let contended = fixture::Loads {
        cgroup: "/a",
        ..loads(HITM, 250, 400)
    };
    let origin = Origin {
        scope: vec!["-C".to_owned(), "2".to_owned()],
        command: vec!["./run".into(), "two words".into()],
        ..Origin::default()
    };
    let next = about(&among_others(&[contended]), &origin).remove(0).next;
    assert_eq!(
        next.unwrap(),
        "memlens -C 2 --contention -- ./run 'two words'"
    );
}

#[test]
fn locks_lead_to_code_unless_they_are_contended() {
    check(
        &among_others(&[loads(L1_LOCKED, 500, 50)]),
        expect![[r#"
            Locked loads (atomics, mutexes) take 20% of load latency, at 50 cycles each.
            memlens --filter 'lock == locked' --by symbol
        "#]],
    );
    let locks = [loads(L1_LOCKED, 480, 200), loads(HITM_LOCKED, 20, 200)];
    check(
        &among_others(&locks),
        expect![[r#"
            Locked loads (atomics, mutexes) take 50% of load latency, at 200 cycles each, and some fight other cores for their cache line; they are why L1 (200 cycles) looks slower than L3 (63).
            memlens --contention
        "#]],
    );
}

#[test]
fn a_slow_l1_is_not_blamed_on_locks_that_do_not_explain_it() {
    let summary = among_others(&[loads(L1_LOCKED, 500, 200), loads(L1, 500, 200)]);
    let findings = about(&summary, &Origin::default());
    assert!(findings[0].sentence.ends_with("at 200 cycles each."));
}

#[test]
fn tlb_misses() {
    check(
        &among_others(&[loads(L3_TLB_MISS, 1000, 100)]),
        expect![[r#"
            Loads that miss the TLB take 50% of load latency, at 100 cycles each, and huge pages may cut that.
            memlens --filter 'tlb == miss' --by process,mapping
        "#]],
    );
}

#[test]
fn blocked_loads_are_judged_by_instruction_latency() {
    let with = |ins_lat, loads| fixture::Loads { ins_lat, ..loads };
    let both = [
        with(111, loads(L1_BLOCKED, 200, 5)),
        with(111, loads(L3, 600, 100)),
    ];
    check(
        &summary(1, &both),
        expect![[r#"
            Loads that wait for an earlier store take 25% of instruction latency, at 111 cycles each, of which the cache access is 5.0.
            memlens --filter 'blocked in (data, addr)' --by symbol
        "#]],
    );
}

#[test]
fn what_the_cpu_does_not_report_is_no_finding() {
    let mut summary = among_others(&[loads(L1_LOCKED, 500, 50)]);
    summary.sources[0].reports.retain(|&it| it != Facet::Lock);
    check(&summary, expect![""]);
}

#[test]
fn the_three_largest_come_first() {
    let causes = [REMOTE_RAM, HITM, L1_LOCKED, L3_TLB_MISS, L1_BLOCKED];
    let causes: Vec<_> = (causes.into_iter().zip([1500, 2000, 1000, 2500, 1100]))
        .map(|(cause, samples)| loads(cause, samples, 100))
        .collect();
    let findings = about(&among_others(&causes), &Origin::default());
    let openings: Vec<_> = findings.iter().map(|it| &it.sentence[..12]).collect();
    assert_eq!(openings, ["Loads that m", "Cores conten", "Loads from a"]);
}

#[test]
fn few_means_few_effective_samples() {
    let heavy = fixture::Loads {
        period: 1_000_000,
        ..loads(HITM, 30, 400)
    };
    check(
        &among_others(&[heavy]),
        expect![[r#"
            Too few samples of loads to name a cause (30 effective, 100 needed): sample for longer, or raise -F.
        "#]],
    );
}
