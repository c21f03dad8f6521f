//! Lays the state out on the screen.

use ratatui::Frame;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::style::{Color, Style, Stylize};
use ratatui::text::{Line, Span};
use ratatui::widgets::{Paragraph, Wrap};
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use super::charts;
use super::drill;
use super::state::{Mode, State};
use crate::output::text::printable;
use crate::summary::Facet;
use crate::view::Cell;

const NUMBER_WIDTH: usize = 9;
const LEAST_NAME_WIDTH: usize = 32;

pub struct Screen {
    /// "live", or the files' names.
    pub title: String,
    pub colour: bool,
    /// The first row of the table that is in sight.
    pub scroll: usize,
}

impl Screen {
    pub fn draw(&mut self, frame: &mut Frame, state: &mut State) {
        if matches!(state.mode, Mode::Help) {
            return frame.render_widget(Paragraph::new(include_str!("help.txt")), frame.area());
        }
        let page = &state.page;
        let has_charts = !page.charts.levels.is_empty() || page.charts.histogram.span().is_some();
        let chart_height = match frame.area().height {
            ..16 => 0,
            _ if !has_charts => 4,
            height => (height * 3 / 8).min(14),
        };
        let heights = [
            Length(2),
            Length(chart_height),
            Fill(1),
            Length(3),
            Length(1),
        ];
        let [header, charts, table, remarks, keys] = Layout::vertical(heights).areas(frame.area());
        frame.render_widget(Paragraph::new(self.header(state, header.width)), header);
        if has_charts {
            charts::draw(frame, charts, &page.charts);
        } else if let Some(summary) = &state.summary
            && !page.source.reports(Facet::Level)
        {
            let reason = summary
                .down
                .as_ref()
                .map_or(".".to_owned(), |why| format!(": {why}."));
            frame.render_widget(prose(&format!("No levels or latency{reason}")), charts);
        }
        self.table(frame, table, state);
        match &state.message {
            Some(message) => frame.render_widget(prose(message).bold(), remarks),
            None => frame.render_widget(prose(&state.page.remarks.join(" ")).yellow(), remarks),
        }
        frame.render_widget(key_line(state, keys.width.into()), keys);
        if !self.colour {
            for cell in &mut frame.buffer_mut().content {
                cell.set_fg(Color::Reset).set_bg(Color::Reset);
            }
        }
    }

    fn header(&self, state: &State, width: u16) -> Vec<Line<'static>> {
        let mut first = vec![Span::raw("memlens top ").bold()];
        let Some(summary) = &state.summary else {
            first.push(Span::raw(" sampling..."));
            return vec![Line::from(first)];
        };
        let simulated = summary.sources.iter().any(|source| source.simulated);
        for (applies, flag) in [(simulated, " SIMULATED "), (state.paused, " PAUSED ")] {
            first.extend(applies.then(|| Span::raw(flag).reversed().bold()));
        }
        let (seconds, samples) = (summary.duration.as_secs_f64(), summary.samples.seen);
        let (host, samples) = (printable(&summary.host), Cell::Count(samples));
        first.push(format!(" {host}, {seconds:.2} s, {samples} samples, ").into());
        // The remarks may have no room left for this.
        let lost = Some(summary.samples.lost).filter(|&lost| lost > 0);
        first.extend(lost.map(|it| Span::raw(format!("{} lost, ", Cell::Count(it))).bold()));
        let used: usize = first.iter().map(Span::width).sum();
        first.push(fit(&self.title, usize::from(width).saturating_sub(used)).into());
        let source = &state.page.source;
        let second = [
            Span::raw(printable(&source.event).into_owned()).bold(),
            Span::raw(format!(" ({})", printable(&source.describe()))),
        ];
        vec![Line::from(first), Line::from(second.to_vec())]
    }

    fn table(&mut self, frame: &mut Frame, area: Rect, state: &mut State) {
        let width = usize::from(area.width);
        state.visible_columns = (width.saturating_sub(LEAST_NAME_WIDTH) / NUMBER_WIDTH).max(1);
        let (page, selected) = (&state.page, state.selected_index());
        let columns = page.columns.len().min(state.visible_columns);
        let name_width = width.saturating_sub(columns * NUMBER_WIDTH);
        let number = |text: &str| format!("{text:>NUMBER_WIDTH$}");
        let sorted = |is: bool| {
            if is {
                Style::new().underlined()
            } else {
                Style::new()
            }
        };

        let path = state
            .drill
            .choices()
            .map(|it| format!(" > {}", drill::label(it)));
        let mut path = format!("all{}", path.collect::<String>());
        if !state.filter.is_empty() {
            path += &format!("  [{}]", state.filter);
        }
        let noun = fit(drill::noun(state.drill.step()), name_width);
        let mut headings = vec![Span::styled(noun, sorted(state.sort_column == usize::MAX))];
        for (index, column) in page.columns[..columns].iter().enumerate() {
            let style = sorted(index == state.sort_column);
            headings.push(Span::styled(number(&column.heading), style));
        }
        let mut lines = vec![
            Line::from(fit(&path, width)).cyan(),
            Line::from(headings).bold(),
        ];

        let height = usize::from(area.height).saturating_sub(lines.len()).max(1);
        self.scroll = (self.scroll.min(page.lines.len().saturating_sub(height)))
            .clamp((selected + 1).saturating_sub(height), selected);
        for (index, row) in page.lines.iter().enumerate().skip(self.scroll).take(height) {
            let mut text = fit(&row.label, name_width);
            text.extend(row.cells[..columns].iter().map(|it| number(&short(it))));
            let line = Line::from(text);
            lines.push(if index == selected {
                line.reversed()
            } else {
                line
            });
        }
        frame.render_widget(Paragraph::new(lines), area);
    }
}

/// A cell in at most eight characters.
fn short(cell: &Cell) -> String {
    match (cell.to_string(), cell.number()) {
        (text, Some(number)) if text.len() >= NUMBER_WIDTH => crate::view::abbreviate(number),
        (text, _) => text,
    }
}

fn prose(text: &str) -> Paragraph<'static> {
    Paragraph::new(printable(text).into_owned()).wrap(Wrap { trim: true })
}

fn key_line(state: &State, width: usize) -> Line<'static> {
    if let Mode::Typing(text) = &state.mode {
        return Line::from(fit(&format!("name or filter: {text}_"), width));
    }
    let next = state.drill.next_step().map(drill::noun);
    let hints = [
        Some("? help".to_owned()),
        Some("q quit".to_owned()),
        next.map(|noun| format!("Enter {noun}")),
        state.drill.choices().next().map(|_| "Left back".to_owned()),
        Some("s sort".to_owned()),
        Some("/ filter".to_owned()),
        Some("e event".to_owned()),
        state.is_live.then(|| "p pause".to_owned()),
    ];
    let hints = hints.into_iter().flatten().collect::<Vec<_>>().join("  ");
    Line::from(format!("{hints:width$}")).reversed()
}

/// Harmless text of exactly `width` columns. Paths and symbols differ at both ends, so a long one
/// loses its middle.
fn fit(text: &str, width: usize) -> String {
    fn within(characters: impl Iterator<Item = char>, mut room: usize) -> Vec<char> {
        let fits = |it: &char| {
            let left = room.checked_sub(it.width().unwrap_or(0));
            left.inspect(|&left| room = left).is_some()
        };
        characters.take_while(fits).collect()
    }
    let mut text = printable(text).into_owned();
    if text.width() > width {
        let head = within(text.chars(), width / 3);
        let tail = within(text.chars().rev(), (width - width / 3).saturating_sub(1));
        let cut = (width > 0).then_some('…');
        text = head
            .into_iter()
            .chain(cut)
            .chain(tail.into_iter().rev())
            .collect();
    }
    let padding = width.saturating_sub(text.width());
    text + &" ".repeat(padding)
}

#[cfg(test)]
mod tests {
    use ratatui::Terminal;
    use ratatui::backend::TestBackend;

    use super::*;
    use crate::summary::fixture::{self, L3, RAM, loads, summary};
    use crate::summary::{Key, Value};
    use crate::top::drill::Drill;

    #[test]
    fn any_name_fills_its_width_exactly() {
        for name in [
            "a",
            "/system.slice/長い名前のサービス.service",
            "\x1b[2J\u{202e}x",
        ] {
            for width in 0..50 {
                let fitted = fit(name, width);
                assert_eq!(fitted.width(), width);
                assert!(!fitted.contains(['\x1b', '\u{202e}']));
            }
        }
    }

    #[test]
    fn hostile_names_stay_text_and_losses_show() {
        let name = "\x1b[2J\u{202e}\n";
        let mut hostile = summary(1, &[loads(L3, 200, 1)])
            .regroup(&[Key::Level])
            .unwrap();
        hostile.rows[0].key.fill(Value::text(name));
        (hostile.host, hostile.sources[0].event) = (name.into(), name.into());
        hostile.samples.lost = 4321;
        let mut state = State::new(Drill::new(&[Key::Level]), false);
        state.show(hostile);
        let mut screen = Screen {
            title: name.to_owned(),
            colour: true,
            scroll: 0,
        };
        let mut terminal = Terminal::new(TestBackend::new(120, 24)).unwrap();
        terminal.draw(|it| screen.draw(it, &mut state)).unwrap();
        let shown = terminal.backend().to_string();
        // The host, the title, the event, the bar and the row.
        assert_eq!(shown.matches(r"\u{1b}[2J").count(), 5, "{shown}");
        assert!(!shown.contains(['\x1b', '\u{202e}']) && shown.contains("4,321 lost"));
    }

    #[test]
    fn every_small_size_draws() {
        let slow = fixture::Loads {
            cgroup: "/slow",
            ..loads(RAM, 10, u32::MAX.into())
        };
        let mut state = State::new(Drill::new(&[]), true);
        state.show(summary(1, &[loads(L3, 200, 1), slow]));
        let mut screen = Screen {
            title: "live".to_owned(),
            colour: true,
            scroll: 0,
        };
        for width in [0, 1, 5, 20, 40, 79, 80] {
            for height in [0, 1, 3, 8, 16, 24] {
                let mut terminal = Terminal::new(TestBackend::new(width, height)).unwrap();
                terminal.draw(|it| screen.draw(it, &mut state)).unwrap();
                let shown = || terminal.backend().to_string().contains("/slow");
                assert!(width < 40 || height < 16 || shown(), "{width}x{height}");
            }
        }
    }
}
