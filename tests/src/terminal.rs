//! A real terminal: a tmux server of the test's own, with a shell in it.

use std::process::Command;
use std::thread;
use std::time::{Duration, Instant};

use tempfile::TempDir;

use crate::{Run, paths, programs};

const PATIENCE: Duration = Duration::from_secs(30);

pub struct Terminal {
    directory: TempDir,
}

impl Terminal {
    /// 80 by 24, in the root of the checkout, with `memlens` on the path.
    pub fn open() -> Self {
        let terminal = Self {
            directory: TempDir::new().unwrap(),
        };
        let binaries = programs::memlens_path().with_file_name("");
        let shell = format!(
            "exec env -u NO_COLOR -u SUDO_UID PS1=ready: PATH='{}':\"$PATH\" sh",
            binaries.display()
        );
        terminal.tmux(&["new-session", "-d", "-x80", "-y24", &shell]);
        terminal.wait_for("ready:");
        terminal
    }

    fn command(&self) -> Command {
        let mut command = Command::new("tmux");
        command.args(["-u", "-f/dev/null", "-S"]);
        command.arg(self.directory.path().join("socket"));
        command
            .current_dir(paths::workspace())
            .env("SHELL", "/bin/sh");
        command
    }

    pub fn tmux(&self, arguments: &[&str]) -> String {
        self.command()
            .args(arguments)
            .run()
            .success()
            .stdout
            .clone()
    }

    /// Types a line.
    pub fn enter(&self, line: &str) {
        self.tmux(&["send-keys", "-l", line]);
        self.press("Enter");
    }

    /// Presses keys, given by tmux's names and separated by spaces.
    pub fn press(&self, keys: &str) {
        self.tmux(&[&["send-keys"], &Vec::from_iter(keys.split(' '))[..]].concat());
    }

    /// The value of a tmux format such as `#{cursor_flag}`.
    pub fn property(&self, format: &str) -> String {
        self.tmux(&["display-message", "-p", format])
            .trim()
            .to_owned()
    }

    /// The process that the shell is running.
    pub fn foreground_pid(&self) -> String {
        let shell = self.property("#{pane_pid}");
        let children = std::fs::read_to_string(format!("/proc/{shell}/task/{shell}/children"));
        children.unwrap().trim().to_owned()
    }

    pub fn screen(&self) -> String {
        self.tmux(&["capture-pane", "-p"])
    }

    /// Returns the screen once `holds` is true of it, and it has stopped changing.
    #[track_caller]
    pub fn wait_until(&self, what: &str, holds: impl Fn(&str) -> bool) -> String {
        let deadline = Instant::now() + PATIENCE;
        loop {
            let screen = self.screen();
            if holds(&screen) && screen == self.screen() {
                return screen;
            }
            assert!(Instant::now() < deadline, "expected {what} in\n{screen}");
            thread::sleep(Duration::from_millis(25));
        }
    }

    #[track_caller]
    pub fn wait_for(&self, text: &str) -> String {
        self.wait_until(text, |screen| screen.contains(text))
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        self.command().arg("kill-server").output().ok();
    }
}
