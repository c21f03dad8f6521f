//! Turns each comparison into tests of a sample's fields.

use std::ops::RangeInclusive;

use memlens_common::data_src::hops;
use memlens_common::{Field, Level, Part, Sample};

use super::condition::{Condition, Fact};
use super::data_source::{self, NA, NA_BIT, Names, Spellings, Value};
use super::mistake::{Mistake, unknown};
use super::syntax::{Comparison, Operator, Word};
use super::terms::{Kind, TERMS, Term};
use crate::cgroup::{Hierarchy, Pattern};
use crate::summary::Key;

/// The kernel keeps this many bytes of a task's name.
const TASK_NAME_LENGTH: usize = 15;
const EVERY_NUMBER: RangeInclusive<u64> = 0..=u64::MAX;

pub fn term(word: &Word) -> Result<&'static Term, Mistake> {
    Term::find(&fold(word.text)).ok_or_else(|| match word.text.parse::<Key>() {
        Ok(Key::MemNode) => word.mistake(
            "A filter sees only a sample's physical address. Its node is looked up after counting, \
             since a node's memory can lie in any number of ranges. Use --by mem_node, or filter \
             by locality == remote-node, level == cxl or phys_addr.",
        ),
        Ok(key) => word.mistake(format!(
            "A filter sees only a sample's addresses, and its {key} is looked up after counting. \
             Use --by {key}, or filter by ip, addr or phys_addr."
        )),
        Err(_) => {
            let names: Vec<_> = TERMS.iter().flat_map(|term| term.names).copied().collect();
            word.mistake(unknown("a term", word.text, &names))
        }
    })
}

impl Comparison<'_> {
    /// A term about the cgroup is a bit of [`Field::CgroupTerms`]; `bit_of` hands them out.
    pub fn meaning(
        &self,
        kind: Kind,
        hierarchy: Option<&Hierarchy>,
        bit_of: impl FnOnce(Pattern) -> u64,
    ) -> Result<Condition, Mistake> {
        let text = self.value.text;
        Ok(match kind {
            Kind::Number(field @ (Field::Cpu | Field::Node)) => {
                self.numeric(field, u64::MAX, self.number()?, 0..=Sample::UNKNOWN - 1)
            }
            Kind::Number(field) => self.numeric(field, u64::MAX, self.number()?, EVERY_NUMBER),
            Kind::Block(bytes) => {
                let (mask, block) = (!(bytes - 1), self.number()? / bytes);
                self.numeric(Field::Addr, mask, block, EVERY_NUMBER)
            }
            Kind::Latency(part) => self.latency(part)?,
            Kind::Named(names) => self.named(names)?,
            Kind::Level => self.level()?,
            Kind::Hops(first) => self.hops(first)?,
            Kind::Locality => self.unordered(self.locality(data_source::LOCALITIES)?)?,
            Kind::Remote => self.unordered(self.locality(data_source::REMOTE)?)?,
            Kind::TaskName(fields) => self.unordered(self.task_name(fields)?)?,
            Kind::Event => self.unordered(Condition::fact(Fact::Event(text.into())))?,
            Kind::Host => self.unordered(Condition::fact(Fact::Host(text.into())))?,
            Kind::Cgroup(pattern) => {
                let mistake = |error| self.value.mistake(format!("Not usable: {error:#}."));
                let bit = bit_of(pattern(text, hierarchy).map_err(mistake)?);
                self.unordered(Condition::any_bit(Field::CgroupTerms, bit))?
            }
        })
    }

    /// Compares the number in a field's `mask` bits, which counts only if it is in `known`.
    fn numeric(
        &self,
        field: Field,
        mask: u64,
        value: u64,
        known: RangeInclusive<u64>,
    ) -> Condition {
        if self.operator == Operator::SharesBits {
            return Condition::any_bit(field, spread(value, mask));
        }
        let greatest = u64::MAX >> mask.count_zeros();
        let Some(range) = satisfying(self.operator, value) else {
            return Condition::constant(false);
        };
        let low = *range.start().max(known.start());
        let high = greatest.min(*range.end().min(known.end()));
        match low <= high {
            true => Condition::within(field, mask, spread(low, mask)..=spread(high, mask)),
            false => Condition::constant(false),
        }
    }

    /// A latency that was not measured is neither small nor large.
    fn latency(&self, part: Part) -> Result<Condition, Mistake> {
        let zero_is_unmeasured = matches!(part, Part::Weight | Part::Instruction);
        let measured = match zero_is_unmeasured {
            true => Condition::any_bit(part.field(), u64::MAX),
            false => Condition::fact(Fact::Measures(part)),
        };
        if NA.contains(&fold(self.value.text).as_str()) {
            return self.unordered(!measured);
        }
        let value = self.number()?;
        let test = |least| self.numeric(part.field(), u64::MAX, value, least..=u64::MAX);
        Ok(match zero_is_unmeasured {
            // This is how perf's users ask for it.
            true if value == 0 && self.operator == Operator::Equal => !measured,
            true => test(1),
            false => Condition::All(vec![measured, test(0)]),
        })
    }

    fn named(&self, names: &Names) -> Result<Condition, Mistake> {
        let (field, mask) = (Field::DataSrc, names.mask);
        if let Some(number) = parse_number(self.value.text) {
            return Ok(self.numeric(field, mask, number, EVERY_NUMBER));
        }
        Ok(match (self.name(names.values)?, self.is_equality()) {
            (Value::Has(bits), true) if bits.is_power_of_two() => {
                Condition::any_bit(field, spread(bits, mask))
            }
            (Value::Has(bits), true) => {
                Condition::equals(field, spread(bits, mask), spread(bits, mask))
            }
            (Value::Is(value), true) => Condition::equals(field, mask, spread(value, mask)),
            (Value::Absent, true) => Condition::equals(field, spread(!NA_BIT, mask), 0),
            // These names have no order but that of perf's numbers for them.
            (Value::Has(number) | Value::Is(number), false) => {
                self.numeric(field, mask, number, EVERY_NUMBER)
            }
            (Value::Absent, false) => self.numeric(field, mask, NA_BIT, EVERY_NUMBER),
        })
    }

    fn level(&self) -> Result<Condition, Mistake> {
        if let Some(number) = parse_number(self.value.text) {
            let wanted = |level: Level| match self.operator {
                Operator::SharesBits => level as u64 & number != 0,
                Operator::Equal if number == 0 => level == Level::NotAvailable,
                other => satisfying(other, number).is_some_and(|it| it.contains(&(level as u64))),
            };
            let outcomes = [false, true].map(|missed| data_source::at_levels(missed, wanted));
            return Ok(Condition::Any(outcomes.into()));
        }
        let name = fold(self.value.text);
        let before = |suffix| lookup(data_source::LEVELS, name.strip_suffix(suffix)?);
        if let Some(level) = before("_miss") {
            return self.unordered(data_source::at_levels(true, |it| it == level));
        }
        let level = before("_hit").map_or_else(|| self.name(data_source::LEVELS), Ok)?;
        Ok(data_source::compare_level(self.operator, level))
    }

    /// `first` is the number that stands for `hops0`, whose raw value is 1.
    fn hops(&self, first: u64) -> Result<Condition, Mistake> {
        let (field, mask) = (Field::DataSrc, hops::BITS.mask());
        let raw = match parse_number(self.value.text) {
            Some(raw) if first == 1 => return Ok(self.numeric(field, mask, raw, EVERY_NUMBER)),
            Some(number) => number.saturating_add(1),
            None => self.name(data_source::HOPS)?,
        };
        Ok(match self.is_equality() && raw <= hops::OTHER_BOARD {
            true => Condition::equals(field, mask, hops::BITS.place(raw)),
            false => self.numeric(field, mask, raw, 1..=u64::MAX),
        })
    }

    fn locality(
        &self,
        names: &Spellings<&[memlens_common::Locality]>,
    ) -> Result<Condition, Mistake> {
        self.name(names).map(data_source::in_localities)
    }

    fn task_name(&self, fields: [Field; 2]) -> Result<Condition, Mistake> {
        let prefix = self.value.text.strip_suffix('*');
        let name = prefix.unwrap_or(self.value.text).as_bytes();
        if name.contains(&b'*') {
            return Err(self
                .value
                .mistake("A `*` can stand only at the end of a task's name."));
        }
        let length = name.len().min(TASK_NAME_LENGTH);
        let (mut bytes, mut mask) = ([0; 16], [0; 16]);
        bytes[..length].copy_from_slice(&name[..length]);
        // A whole name includes the zero that ends it.
        mask[..length + usize::from(prefix.is_none())].fill(u8::MAX);
        let [words, masks]: [[u64; 2]; 2] = [bytes, mask].map(bytemuck::cast);
        let tests = (0..2).filter(|&half| masks[half] != 0);
        let tests = tests.map(|half| Condition::equals(fields[half], masks[half], words[half]));
        Ok(Condition::All(tests.collect()))
    }

    /// With a name, `&` asks the same as `==`.
    fn is_equality(&self) -> bool {
        matches!(self.operator, Operator::Equal | Operator::SharesBits)
    }

    fn unordered(&self, condition: Condition) -> Result<Condition, Mistake> {
        let message = "This value has no order. Use ==, != or in.";
        match self.is_equality() {
            true => Ok(condition),
            false => Err(Mistake::new(self.operator_span.clone(), message)),
        }
    }

    fn name<T: Copy>(&self, names: &Spellings<T>) -> Result<T, Mistake> {
        lookup(names, &fold(self.value.text)).ok_or_else(|| {
            let valid: Vec<_> = names.iter().map(|(spellings, _)| spellings[0]).collect();
            let kind = format!("a value of {}", self.term.text);
            self.value.mistake(unknown(&kind, self.value.text, &valid))
        })
    }

    fn number(&self) -> Result<u64, Mistake> {
        parse_number(self.value.text).ok_or_else(|| {
            self.value.mistake(format!(
                "{} is compared with a whole number from 0 to 2^64 - 1, such as 200, 0x1f or 2m.",
                self.term.text
            ))
        })
    }
}

fn lookup<T: Copy>(names: &Spellings<T>, name: &str) -> Option<T> {
    let found = names
        .iter()
        .find(|(spellings, _)| spellings.contains(&name));
    found.map(|&(_, value)| value)
}

/// Lets a name be written as a table shows it: `Any cache`, `remote-node`.
fn fold(name: &str) -> String {
    name.to_ascii_lowercase().replace(['-', ' '], "_")
}

fn parse_number(text: &str) -> Option<u64> {
    let text = text.to_ascii_lowercase();
    if let Some(digits) = text.strip_prefix("0x") {
        return u64::from_str_radix(digits, 16).ok();
    }
    let (digits, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let shift = match unit {
        "" => 0,
        "k" | "kb" | "kib" => 10,
        "m" | "mb" | "mib" => 20,
        "g" | "gb" | "gib" => 30,
        _ => return None,
    };
    digits
        .trim_end()
        .parse::<u64>()
        .ok()?
        .checked_mul(1 << shift)
}

/// The numbers that stand in an order or an equality to `value`.
fn satisfying(operator: Operator, value: u64) -> Option<RangeInclusive<u64>> {
    Some(match operator {
        Operator::Equal | Operator::SharesBits => value..=value,
        Operator::Less => 0..=value.checked_sub(1)?,
        Operator::LessOrEqual => 0..=value,
        Operator::Greater => value.checked_add(1)?..=u64::MAX,
        Operator::GreaterOrEqual => value..=u64::MAX,
    })
}

/// Deals the low bits of `value` out to the set bits of `mask`, which keeps their order.
pub fn spread(value: u64, mask: u64) -> u64 {
    let places = (0..u64::BITS).filter(|place| mask >> place & 1 != 0);
    let bits = places
        .enumerate()
        .map(|(bit, place)| (value >> bit & 1) << place);
    bits.sum()
}
