//! A line on the terminal that shows how far a long read has come.

use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant};

const STEP_BYTES: u64 = 1 << 20;
const PATIENCE: Duration = Duration::from_millis(500);
const REFRESH: Duration = Duration::from_millis(200);

pub struct Progress {
    total_bytes: Option<u64>,
    next_look_bytes: u64,
    next_showing: Instant,
    shown: bool,
}

impl Progress {
    pub fn new(total_bytes: Option<u64>) -> Self {
        let wanted = io::stderr().is_terminal();
        Self {
            total_bytes,
            next_look_bytes: if wanted { 0 } else { u64::MAX },
            next_showing: Instant::now() + PATIENCE,
            shown: false,
        }
    }

    #[inline]
    pub fn reach(&mut self, bytes: u64) {
        if bytes >= self.next_look_bytes {
            self.next_look_bytes = bytes + STEP_BYTES;
            self.show(bytes);
        }
    }

    fn show(&mut self, bytes: u64) {
        if Instant::now() < self.next_showing {
            return;
        }
        (self.next_showing, self.shown) = (Instant::now() + REFRESH, true);
        let share = |total: u64| format!(" of {} ({}%)", total >> 20, 100 * bytes / total.max(1));
        let share = self.total_bytes.map(share).unwrap_or_default();
        let _ = write!(io::stderr(), "\rmemlens: read {} MiB{share}", bytes >> 20);
    }

    /// Leaves the line empty for other output.
    pub fn clear(&mut self) {
        if std::mem::take(&mut self.shown) {
            let _ = write!(io::stderr(), "\r\x1b[K");
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.clear();
    }
}
