//! The grammar. From loosest to tightest: `,` (and, as in perf), `||`, `&&`, `!`.

use std::ops::Range;

use winnow::combinator::{alt, delimited, opt, preceded};
use winnow::error::EmptyError;
use winnow::prelude::*;
use winnow::stream::{LocatingSlice, Location};
use winnow::token::{one_of, take_till, take_while};

use super::mistake::{Mistake, unknown};

/// Each takes at most two steps of a program. Each value after `in` counts as one.
pub const MAX_COMPARISONS: usize = memlens_common::filter::MAX_STEPS / 2;
/// Of parentheses and `!` together.
pub const MAX_NESTING: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operator {
    Equal,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
    /// `&`
    SharesBits,
}

#[derive(Clone, Debug)]
pub struct Word<'a> {
    pub text: &'a str,
    pub span: Range<usize>,
}

impl Word<'_> {
    pub fn mistake(&self, message: impl Into<String>) -> Mistake {
        Mistake::new(self.span.clone(), message)
    }
}

#[derive(Debug)]
pub struct Comparison<'a> {
    pub term: Word<'a>,
    pub operator: Operator,
    pub operator_span: Range<usize>,
    pub value: Word<'a>,
}

/// `!=` and `in` appear as a negation and as alternatives of `==`.
#[derive(Clone, Debug)]
pub enum Tree<Leaf> {
    Leaf(Leaf),
    Not(Box<Self>),
    All(Vec<Self>),
    Any(Vec<Self>),
}

impl<Leaf> std::ops::Not for Tree<Leaf> {
    type Output = Self;

    fn not(self) -> Self {
        Self::Not(Box::new(self))
    }
}

type Expression<'a> = Tree<Comparison<'a>>;
type Input<'a> = LocatingSlice<&'a str>;

/// Also those that come along from a page or a document.
pub fn is_space(character: char) -> bool {
    character.is_whitespace() || ['\u{200b}', '\u{feff}'].contains(&character)
}

/// Editors turn straight quotes into curly ones, and not always both.
const DOUBLE_QUOTES: [char; 4] = ['"', '“', '”', '„'];
const SINGLE_QUOTES: [char; 3] = ['\'', '‘', '’'];

pub fn is_quote(character: char) -> bool {
    DOUBLE_QUOTES.contains(&character) || SINGLE_QUOTES.contains(&character)
}

pub fn parse(text: &str) -> Result<Expression<'_>, Mistake> {
    let mut reader = Reader {
        input: Input::new(text),
        comparisons: 0,
        nesting: 0,
    };
    let expression = reader.groups()?;
    match reader.input.chars().all(is_space) {
        true => Ok(expression),
        false => Err(reader.expected("`&&`, `||`, `,` or the end")),
    }
}

struct Reader<'a> {
    input: Input<'a>,
    comparisons: usize,
    nesting: usize,
}

impl<'a> Reader<'a> {
    fn groups(&mut self) -> Result<Expression<'a>, Mistake> {
        self.list(",", Self::alternatives).map(Tree::All)
    }

    fn alternatives(&mut self) -> Result<Expression<'a>, Mistake> {
        self.list("||", Self::conjunction).map(Tree::Any)
    }

    fn conjunction(&mut self) -> Result<Expression<'a>, Mistake> {
        self.list("&&", Self::operand).map(Tree::All)
    }

    fn operand(&mut self) -> Result<Expression<'a>, Mistake> {
        let Some(opening) = self.token(alt(("!", "("))) else {
            return self.comparison();
        };
        self.nesting += 1;
        if self.nesting > MAX_NESTING {
            let message = format!("A filter can nest at most {MAX_NESTING} deep.");
            return Err(opening.mistake(message));
        }
        let operand = match opening.text {
            "!" => !self.operand()?,
            _ => {
                let inner = self.groups()?;
                self.require(")", "`&&`, `||`, `,` or `)`")?;
                inner
            }
        };
        self.nesting -= 1;
        Ok(operand)
    }

    fn comparison(&mut self) -> Result<Expression<'a>, Mistake> {
        let name = || take_while(1.., ('a'..='z', 'A'..='Z', '0'..='9', '_', '-'));
        let term = self.require(name(), "a term, such as weight or level")?;
        if term.text.eq_ignore_ascii_case("not") {
            return Err(term.mistake("Write `!` for this."));
        }
        if term.text.starts_with(|it: char| it.is_ascii_digit()) {
            return Err(term.mistake(
                "Expected a term. A comma means \"and\": write a number without one, and a list \
                 as `in (1, 2)`.",
            ));
        }
        let symbols = take_while(1.., ['=', '!', '<', '>', '&', '~']);
        let sign = self.require(alt((symbols, name())), "an operator, such as == or in")?;
        let operator = match sign.text.to_ascii_lowercase().as_str() {
            "==" | "!=" | "in" => Operator::Equal,
            "<" => Operator::Less,
            "<=" => Operator::LessOrEqual,
            ">" => Operator::Greater,
            ">=" => Operator::GreaterOrEqual,
            "&" => Operator::SharesBits,
            _ => {
                let valid = ["==", "!=", "<", "<=", ">", ">=", "&", "in"];
                return Err(sign.mistake(unknown("an operator", sign.text, &valid)));
            }
        };
        let leaf = |reader: &mut Self| {
            Ok(Tree::Leaf(Comparison {
                term: term.clone(),
                operator,
                operator_span: sign.span.clone(),
                value: reader.value()?,
            }))
        };
        if !sign.text.eq_ignore_ascii_case("in") {
            return leaf(self).map(|leaf| if sign.text == "!=" { !leaf } else { leaf });
        }
        self.require("(", "`(` and a list of values")?;
        let values = self.list(",", leaf)?;
        self.require(")", "`,` or `)`")?;
        Ok(Tree::Any(values))
    }

    /// Quotes have no escapes, because systemd's names contain backslashes.
    fn value(&mut self) -> Result<Word<'a>, Mistake> {
        let quoted = |quotes: &'static [char]| {
            delimited(one_of(quotes), take_till(0.., quotes), one_of(quotes))
        };
        let ends_word = |it: char| is_space(it) || is_quote(it) || ",()&|".contains(it);
        let value = alt((
            quoted(&DOUBLE_QUOTES),
            quoted(&SINGLE_QUOTES),
            take_till(1.., ends_word),
        ));
        let expected = match self
            .input
            .trim_start_matches(is_space)
            .starts_with(is_quote)
        {
            true => "a closing quote for this one",
            false => "a value",
        };
        let value = self.require(value, expected)?;
        self.comparisons += 1;
        if self.comparisons > MAX_COMPARISONS {
            return Err(value.mistake(format!(
                "A filter can have at most {MAX_COMPARISONS} comparisons; \
                 each value after `in` counts as one."
            )));
        }
        Ok(value)
    }

    fn list(
        &mut self,
        separator: &'static str,
        item: impl Fn(&mut Self) -> Result<Expression<'a>, Mistake>,
    ) -> Result<Vec<Expression<'a>>, Mistake> {
        let mut items = vec![item(self)?];
        while self.token(separator).is_some() {
            items.push(item(self)?);
        }
        Ok(items)
    }

    fn token(&mut self, parser: impl Parser<Input<'a>, &'a str, EmptyError>) -> Option<Word<'a>> {
        let mut token = opt(preceded(take_while(0.., is_space), parser.with_span()));
        let (text, span) = token.parse_next(&mut self.input).ok()??;
        Some(Word { text, span })
    }

    fn require(
        &mut self,
        parser: impl Parser<Input<'a>, &'a str, EmptyError>,
        what: &str,
    ) -> Result<Word<'a>, Mistake> {
        self.token(parser).ok_or_else(|| self.expected(what))
    }

    fn expected(&mut self, what: &str) -> Mistake {
        let end = self.input.current_token_start() + self.input.len();
        let Some(next) = self.token(take_till(1.., is_space)) else {
            return Mistake::new(end..end, format!("Expected {what}."));
        };
        let odd = next.text.chars().next().filter(|it| !it.is_ascii());
        let hint = odd.map(|it| format!(" {it:?} is not ASCII; an editor may have put it there."));
        next.mistake(format!("Expected {what}.{}", hint.unwrap_or_default()))
    }
}
