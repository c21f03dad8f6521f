//! The events that a user can ask for with `-e`.

use std::fmt;

/// `pmu/term=value,.../modifiers`, or a bare name that some PMU lists.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RawEvent {
    /// As the user wrote it.
    pub text: String,
    pub pmu: Option<String>,
    /// A term without a value is a named event, or a flag.
    pub terms: Vec<(String, Option<u64>)>,
    pub name: Option<String>,
    /// The count of `p`, if there was any.
    pub precise: Option<u64>,
    /// `P` or `R`: as precise as is safe.
    pub exact: bool,
    /// `R`.
    pub retire_latency: bool,
    /// `u` and `k`.
    pub user: bool,
    pub kernel: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum EventRequest {
    Loads,
    Stores,
    PageFaults,
    Raw(RawEvent),
}

impl EventRequest {
    pub const SYNTAX: &str = "an event is loads, stores, page-faults or pmu/term=value,name=N/, \
                              which :p or :R may follow";

    /// One event or several with commas between them.
    pub fn parse_list(text: &str) -> Result<Vec<Self>, String> {
        let mut in_terms = false;
        let events = text.split(|character| {
            in_terms ^= character == '/';
            character == ',' && !in_terms
        });
        (events.map(|event| Self::parse(event.trim())))
            .collect::<Result<_, _>>()
            .map_err(|problem| format!("{problem}; {}", Self::SYNTAX))
    }

    fn parse(text: &str) -> Result<Self, String> {
        Ok(match text.to_ascii_lowercase().replace('_', "-").as_str() {
            "loads" | "load" | "mem-loads" => Self::Loads,
            "stores" | "store" | "mem-stores" => Self::Stores,
            "page-faults" | "faults" => Self::PageFaults,
            _ => Self::Raw(RawEvent::parse(text)?),
        })
    }
}

impl RawEvent {
    pub fn parse(text: &str) -> Result<Self, String> {
        let (pmu, terms, modifiers) = match *text.split('/').collect::<Vec<_>>() {
            [bare] => {
                let (name, modifiers) = bare.split_once(':').unwrap_or((bare, ""));
                if name.trim().is_empty() {
                    return Err("the event has no name".to_owned());
                } else if name.contains(['=', ',']) {
                    return Err("terms need a PMU, and must stand between two slashes".to_owned());
                }
                (None, name, modifiers)
            }
            [pmu, terms, modifiers] if !pmu.is_empty() => (Some(pmu.to_owned()), terms, modifiers),
            _ => return Err("the terms must stand between two slashes".to_owned()),
        };
        let mut event = Self {
            text: text.to_owned(),
            pmu,
            ..Self::default()
        };
        for term in terms.split(',').map(str::trim).filter(|it| !it.is_empty()) {
            match term
                .split_once('=')
                .map(|(name, value)| (name.trim(), value.trim()))
            {
                None => event.terms.push((term.to_owned(), None)),
                Some(("name", name)) => event.name = Some(name.trim_matches(['\'', '"']).into()),
                Some((name, value)) => {
                    let number = parse_number(value)
                        .ok_or_else(|| format!("the value of `{name}` is not a number"))?;
                    event.terms.push((name.to_owned(), Some(number)));
                }
            }
        }
        for modifier in modifiers.trim_start_matches(':').chars() {
            match modifier {
                'p' if event.precise < Some(3) => *event.precise.get_or_insert(0) += 1,
                'P' => event.exact = true,
                'R' => (event.exact, event.retire_latency) = (true, true),
                'u' => event.user = true,
                'k' => event.kernel = true,
                _ => {
                    return Err(format!(
                        "{modifier:?} is not one of the modifiers ppp, P, R, u, k"
                    ));
                }
            }
        }
        Ok(event)
    }
}

fn parse_number(text: &str) -> Option<u64> {
    match text.strip_prefix("0x").or(text.strip_prefix("0X")) {
        Some(digits) => u64::from_str_radix(digits, 16).ok(),
        None => text.parse().ok(),
    }
}

impl fmt::Display for EventRequest {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Loads => "loads",
            Self::Stores => "stores",
            Self::PageFaults => "page-faults",
            Self::Raw(event) => event.name.as_ref().unwrap_or(&event.text),
        })
    }
}
