//! The HTML report in headless Chromium.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::process::Command;

use memlens_tests::{Run, memlens, paths};
use serde_json::{Value, json};

/// Renders the report of `summaries`, and returns what html_probe.js saw.
fn render(summaries: &str, width: u32) -> Value {
    let page = memlens()
        .args(["report", "-", "--format=html"])
        .run_with_input(summaries.as_bytes());
    let probe = include_str!("html_probe.js");
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("report.html");
    fs::write(
        &path,
        format!("{}<script>{probe}</script>", page.success().stdout),
    )
    .unwrap();
    let is_root = fs::metadata(&path).unwrap().uid() == 0;
    let output = Command::new("chromium")
        .args([
            "--headless",
            "--disable-gpu",
            "--disable-quic",
            "--no-first-run",
        ])
        .args([
            "--disable-background-networking",
            "--disable-component-update",
            "--disable-sync",
        ])
        .args(is_root.then_some("--no-sandbox"))
        .arg(format!("--user-data-dir={}", directory.path().display()))
        .args([&format!("--window-size={width},900"), "--dump-dom"])
        .arg(format!("file://{}", path.display()))
        .run();
    let seen = output
        .success()
        .stdout
        .split("SEEN")
        .nth(1)
        .unwrap_or_default();
    serde_json::from_str(seen).unwrap_or_else(|error| panic!("{error}: {output}"))
}

#[test]
#[ignore = "needs Chromium"]
fn the_page_draws_its_pictures_and_sorts_by_value() {
    let seen = render(&fs::read_to_string(paths::simulated()).unwrap(), 1280);
    // "143M" is more than "76.7M" only as a number.
    let orders = [
        ["search", "ingest", "api", "batch"],
        ["search", "ingest", "api", "batch"],
        ["batch", "api", "ingest", "search"],
        ["search", "batch", "ingest", "api"],
        ["api", "batch", "ingest", "search"],
    ];
    let orders = orders.map(|order| order.map(|it| format!("/system.slice/{it}.service")));
    assert_eq!(seen["orders"], json!(orders));
    assert_eq!((&seen["fetched"], &seen["foreign"]), (&json!(0), &json!(0)));
    assert_eq!((&seen["bars"], &seen["intervals"]), (&json!(7), &json!(8)));
    assert!(seen["bins"].as_u64() > Some(10), "{seen}");
    let uses = seen["uses"].as_array().unwrap();
    assert_eq!(uses.len(), 2);
    for (used, by) in uses
        .iter()
        .zip(["thread 2241 at 0x0:", "thread 2242 at 0x8:"])
    {
        assert!(
            used.as_str()
                .is_some_and(|it| it.starts_with(by) && it.ends_with("RW")),
            "{used}"
        );
    }
}

#[test]
#[ignore = "needs Chromium"]
fn names_stay_text_and_a_long_one_does_not_widen_a_narrow_page() {
    let name = format!(
        "</td></svg></title><img src=x>&amp;'\"{}",
        "long".repeat(100)
    );
    let quoted = json!(name).to_string();
    let mut summaries = fs::read_to_string(paths::simulated()).unwrap();
    for held in [
        "/system.slice/search.service",
        "per_thread_counts+0x8",
        "loads",
        "simulated",
    ] {
        for before in ["cgroup", "data_symbol", "event", "host"] {
            summaries = summaries.replace(
                &format!(r#""{before}":"{held}""#),
                &format!(r#""{before}":{quoted}"#),
            );
        }
    }
    let seen = render(&summaries, 600);
    // The overview cuts the middle out of so long a name.
    let shown = seen["orders"][0][0].as_str().unwrap();
    assert!(shown.starts_with(&name[..45]), "{shown}");
    assert_eq!(
        (&seen["foreign"], &seen["overflows"]),
        (&json!(0), &json!(false))
    );
}
