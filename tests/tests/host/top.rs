//! `memlens top` live, in tmux.

use std::io::Write;
use std::process::Stdio;

use memlens_tests::cgroup::TempCgroup;
use memlens_tests::programs::workload_path;
use memlens_tests::terminal::Terminal;

#[test]
#[ignore = "needs root and tmux"]
fn it_follows_a_running_process_down_to_its_data_and_pauses() {
    let cgroup = TempCgroup::create();
    let mut busy = cgroup.command(workload_path());
    let mut busy = busy
        .args(["bursts", "100000000"])
        .stdin(Stdio::piped())
        .spawn()
        .unwrap();
    writeln!(busy.stdin.as_ref().unwrap()).unwrap();
    let outcome = std::panic::catch_unwind(|| {
        let terminal = Terminal::open();
        let name = cgroup.name();
        terminal.enter(&format!("memlens top -e page-faults -I 200ms -G {name}"));
        terminal.wait_until("the cgroup", |it| it.contains("100.00%"));
        terminal.press("Enter");
        terminal.wait_for("  workload");
        terminal.press("Enter");
        terminal.wait_for("touch_pages");
        terminal.press("Enter");
        terminal.wait_for("[anon");

        terminal.press("p");
        let paused = terminal.wait_for("PAUSED");
        std::thread::sleep(std::time::Duration::from_secs(1));
        assert_eq!(terminal.screen(), paused);
        terminal.press("p");
        let rows = |screen: &str| {
            screen
                .lines()
                .find(|it| it.contains("[anon"))
                .map(str::to_owned)
        };
        terminal.wait_until("new numbers", |screen| rows(screen) != rows(&paused));
        terminal.press("q");
        terminal.wait_for("ready:");
    });
    busy.kill().unwrap();
    busy.wait().unwrap();
    assert!(outcome.is_ok());
}
