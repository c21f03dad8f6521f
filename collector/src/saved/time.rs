//! Times as people and other programs write them, and the range that selects intervals.

use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};

/// An interval belongs to the range that holds its middle, so adjacent ranges share none.
#[derive(Clone, Copy, Debug, Default, clap::Args)]
#[command(next_help_heading = "Time range of saved summaries")]
pub struct TimeRange {
    /// Use intervals from this time on: 2027-01-04T09:30:00Z, or an age such as 2h
    #[arg(long, alias = "from", value_name = "TIME", value_parser = parse_time)]
    pub since: Option<SystemTime>,
    /// Use intervals before this time
    #[arg(long, alias = "to", value_name = "TIME", value_parser = parse_time)]
    pub until: Option<SystemTime>,
}

impl TimeRange {
    pub fn is_everything(&self) -> bool {
        self.since.is_none() && self.until.is_none()
    }

    pub fn selects(&self, start: SystemTime, end: SystemTime) -> bool {
        self.contains(Self::middle(start, end))
    }

    pub fn middle(start: SystemTime, end: SystemTime) -> SystemTime {
        start + end.duration_since(start).unwrap_or_default() / 2
    }

    pub(super) fn contains(&self, time: SystemTime) -> bool {
        self.since.is_none_or(|since| since <= time) && self.until.is_none_or(|until| time < until)
    }

    pub(super) fn touches(&self, start: SystemTime, end: SystemTime) -> bool {
        self.since.is_none_or(|since| since <= end) && self.until.is_none_or(|until| start < until)
    }
}

/// A time with its zone, or an age.
pub fn parse_time(text: &str) -> Result<SystemTime> {
    let text = text.trim();
    match humantime::parse_duration(text.strip_suffix("ago").unwrap_or(text)) {
        Ok(age) => (SystemTime::now().checked_sub(age)).context("that is too long ago"),
        Err(_) => parse_rfc3339(text).context(
            "give a time with its zone, as in 2027-01-04T09:30:00Z or 2027-01-04T10:30+01:00, or \
             an age such as 2h",
        ),
    }
}

/// RFC 3339, with the seconds optional. A time without a zone is ambiguous, and is refused.
pub fn parse_rfc3339(text: &str) -> Option<SystemTime> {
    let zone_at = text.rfind(['Z', 'z', '+', '-']).filter(|&at| at > 10)?;
    let (local, zone) = text.split_at(zone_at);
    let local = local.trim_end();
    let seconds = if local.len() == 16 { ":00" } else { "" };
    let time = humantime::parse_rfc3339_weak(&format!("{local}{seconds}")).ok()?;
    let offset = || {
        let digits = zone[1..].replace(':', "");
        let number: u64 = digits.parse().ok().filter(|_| digits.len() == 4)?;
        Some(Duration::from_mins(number / 100 * 60 + number % 100))
    };
    let time = match zone.as_bytes() {
        [b'Z' | b'z'] => time,
        [b'+', ..] => time.checked_sub(offset()?)?,
        [b'-', ..] => time.checked_add(offset()?)?,
        _ => return None,
    };
    // humantime cannot write a time outside the years 1970 to 9999.
    let since_epoch = time.duration_since(SystemTime::UNIX_EPOCH).ok()?;
    (since_epoch.as_secs() < 253_402_300_800).then_some(time)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(seconds: u64) -> SystemTime {
        SystemTime::UNIX_EPOCH + Duration::from_secs(seconds)
    }

    #[test]
    fn one_instant_in_many_spellings() {
        for text in [
            "2001-09-09T01:46:00Z",
            "2001-09-09 01:46Z",
            "2001-09-09T01:46:00.000+00:00",
            "2001-09-09T07:16+05:30",
            "2001-09-08 17:46:00 -0800",
        ] {
            assert_eq!(parse_time(text).unwrap(), at(999_999_960), "{text}");
        }
    }

    #[test]
    fn a_time_without_a_zone_or_out_of_range_is_refused() {
        for text in [
            "2001-09-09T01:46:00",
            "2001-09-09",
            "09:30",
            "1970-01-01T00:00:00+01:00",
            "9999-12-31T23:59:59-01:00",
        ] {
            assert!(parse_time(text).is_err(), "{text}");
        }
    }

    #[test]
    fn adjacent_ranges_take_each_interval_once() {
        for cut in 0..=10 {
            let (since, until) = (Some(at(cut)), Some(at(cut)));
            let before = TimeRange { since: None, until };
            let after = TimeRange { since, until: None };
            assert_ne!(before.selects(at(0), at(10)), after.selects(at(0), at(10)));
        }
    }
}
