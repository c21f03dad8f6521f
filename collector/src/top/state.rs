//! What the user has chosen, and what each key does to it.

use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

use super::drill::{self, Choice, Drill};
use super::page::{Page, Search};
use crate::summary::Summary;

pub enum Mode {
    Browsing,
    Help,
    /// The filter so far.
    Typing(String),
}

pub struct State {
    pub summary: Option<Summary>,
    pub is_live: bool,
    pub paused: bool,
    pub drill: Drill,
    pub mode: Mode,
    pub page: Page,
    pub sort_column: usize,
    /// How many of the page's columns fit on the screen.
    pub visible_columns: usize,
    pub filter: String,
    /// An answer to the last key, or why there is no page.
    pub message: Option<String>,
    pub quit: bool,
    search: Search,
    event: usize,
    /// By name, so that it stays on its row as the order changes. `None` is the first row.
    selected: Option<Choice>,
}

impl State {
    const PAGE: isize = 10;

    pub fn new(drill: Drill, is_live: bool) -> Self {
        Self {
            summary: None,
            is_live,
            paused: false,
            drill,
            mode: Mode::Browsing,
            page: Page::default(),
            sort_column: 0,
            visible_columns: usize::MAX,
            filter: String::new(),
            message: None,
            quit: false,
            search: Search::Name(String::new()),
            event: 0,
            selected: None,
        }
    }

    pub fn show(&mut self, summary: Summary) {
        if !self.paused {
            self.summary = Some(summary);
            self.message = None;
            self.refresh();
        }
    }

    pub fn selected_index(&self) -> usize {
        let mut lines = self.page.lines.iter();
        let found = lines.position(|line| Some(&line.choice) == self.selected.as_ref());
        found.unwrap_or(0)
    }

    fn refresh(&mut self) {
        let Some(summary) = &self.summary else { return };
        let Some(source) = summary
            .sources
            .get(self.event % summary.sources.len().max(1))
        else {
            self.message = Some("The summary has no events.".to_owned());
            return;
        };
        let page = if self.drill.step().iter().all(|&key| summary.holds(key)) {
            Page::new(summary, source, &self.drill, &self.search).map_err(|it| one_line(&it))
        } else {
            // The collector is changing its keys, and a paused view would never get them.
            self.paused = false;
            Err(format!("Sampling by {}...", drill::noun(self.drill.step())))
        };
        self.page = page.unwrap_or_else(|message| {
            self.message = Some(message);
            Page {
                source: source.clone(),
                ..Page::default()
            }
        });
        self.page.sort(self.sort_column);
        if self.page.lines.is_empty() && self.message.is_none() {
            let advice = match self.drill.choices().next() {
                _ if !self.filter.is_empty() => Some("Nothing matches the filter. Esc clears it."),
                Some(_) => Some("No samples here just now: it is idle, or has ended."),
                None => None,
            };
            self.message = advice.map(str::to_owned);
        }
    }

    pub fn press(&mut self, key: KeyEvent) {
        self.message = None;
        if key.modifiers.contains(KeyModifiers::CONTROL) {
            self.quit = matches!(key.code, KeyCode::Char('c' | 'd'));
            return;
        }
        match (&mut self.mode, key.code) {
            (Mode::Browsing, code) => self.browse(code),
            (Mode::Typing(text), KeyCode::Char(character)) => text.push(character),
            (Mode::Typing(text), KeyCode::Backspace) => drop(text.pop()),
            (Mode::Typing(text), KeyCode::Enter) => {
                let text = text.clone();
                self.set_filter(text);
            }
            (Mode::Help, _) | (Mode::Typing(_), KeyCode::Esc) => self.mode = Mode::Browsing,
            (Mode::Typing(_), _) => {}
        }
    }

    fn browse(&mut self, code: KeyCode) {
        use KeyCode::{Backspace, Char, Down, End, Enter, Esc, Home, Left};
        use KeyCode::{PageDown, PageUp, Right, Tab, Up};
        match code {
            Char('q') => self.quit = true,
            Char('?') => self.mode = Mode::Help,
            Char('/') => self.mode = Mode::Typing(self.filter.clone()),
            Char('p' | ' ') => self.paused = self.is_live && !self.paused,
            Up | Char('k') => self.select(-1),
            Down | Char('j') => self.select(1),
            PageUp => self.select(-Self::PAGE),
            PageDown => self.select(Self::PAGE),
            Home => self.select(isize::MIN),
            End => self.select(isize::MAX),
            Enter | Right | Char('l') => self.enter(),
            Esc if !self.filter.is_empty() => self.set_filter(String::new()),
            Esc | Left | Backspace | Char('h') => {
                self.selected = self.drill.leave().or(self.selected.take());
                self.changed_step();
            }
            Char('s') => {
                let columns = self.page.columns.len().min(self.visible_columns);
                self.sort_column = match self.sort_column {
                    usize::MAX => 0,
                    last if last + 1 >= columns => usize::MAX,
                    column => column + 1,
                };
                self.page.sort(self.sort_column);
            }
            Char('e') | Tab => {
                (self.event, self.sort_column) = (self.event + 1, 0);
                self.refresh();
            }
            _ => {}
        }
    }

    fn select(&mut self, offset: isize) {
        let last = self.page.lines.len().saturating_sub(1);
        let index = self.selected_index().saturating_add_signed(offset);
        self.selected = (self.page.lines.get(index.min(last))).map(|line| line.choice.clone());
    }

    fn enter(&mut self) {
        if self.drill.next_step().is_none() {
            let noun = drill::noun(self.drill.step());
            self.message = Some(format!("Nothing is known below {noun}. Left goes back."));
        } else if let Some(line) = self.page.lines.get(self.selected_index()) {
            self.drill.enter(line.choice.clone());
            self.selected = None;
            self.changed_step();
        }
    }

    /// A name was meant for the table in which it was typed; an expression holds everywhere.
    fn changed_step(&mut self) {
        if let Search::Name(name) = &mut self.search {
            name.clear();
            self.filter.clear();
        }
        self.refresh();
    }

    fn set_filter(&mut self, text: String) {
        match Search::parse(&text) {
            Ok(search) => {
                (self.search, self.filter, self.mode) = (search, text, Mode::Browsing);
                self.refresh();
            }
            Err(error) => self.message = Some(one_line(&error)),
        }
    }
}

/// A filter's mistake without the copy of the filter and the caret under it.
fn one_line(error: &anyhow::Error) -> String {
    let message = format!("{error:#}");
    let prose = message.lines().filter(|line| !line.starts_with(' '));
    prose.collect::<Vec<_>>().join(" ")
}
