//! The level bars and the latency distribution.

use ratatui::Frame;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::style::Stylize;
use ratatui::text::{Line, Span};
use ratatui::widgets::{Paragraph, Sparkline};

use crate::output::text::printable;
use crate::view::charts::{BINS_PER_OCTAVE, bin_start};
use crate::view::{Cell, Charts, LevelBar};

const NAME_WIDTH: usize = 24;
const NUMBERS_WIDTH: usize = 12;

pub fn draw(frame: &mut Frame, area: Rect, charts: &Charts) {
    let [area, _] = Layout::vertical([Fill(1), Length(1)]).areas(area);
    let has_latency = charts.histogram.span().is_some();
    let widths = match (charts.levels.is_empty(), has_latency && area.width >= 70) {
        (true, _) => [Length(0), Fill(1)],
        (false, true) => [Fill(3), Fill(2)],
        (false, false) => [Fill(1), Length(0)],
    };
    let [left, right] = Layout::horizontal(widths).spacing(2).areas(area);
    levels(frame, left, &charts.levels, has_latency);
    histogram(frame, right, charts);
}

fn levels(frame: &mut Frame, area: Rect, levels: &[LevelBar], has_latency: bool) {
    let bar_width = usize::from(area.width).saturating_sub(NAME_WIDTH + NUMBERS_WIDTH);
    let share_of = if has_latency { "latency" } else { "accesses" };
    let heading = format!(
        "{:NAME_WIDTH$}{share_of:width$}{:>6}",
        "served by",
        "mean",
        width = bar_width + 6
    );
    let line = |level: &LevelBar| {
        let share = level.share.number();
        let percent = share.map_or("-".to_owned(), |it| format!("{:.1}%", it * 100.0));
        let name = format!("{} ({})", printable(&level.name), level.meaning);
        let name = if name.len() < NAME_WIDTH {
            name.into()
        } else {
            printable(&level.name)
        };
        let mean = match level.mean {
            Cell::Cycles(cycles @ 9999.5..) => crate::view::abbreviate(cycles),
            ref mean => mean.to_string(),
        };
        Line::from(vec![
            Span::raw(format!("{name:NAME_WIDTH$.NAME_WIDTH$}")),
            Span::raw(format!(
                "{:bar_width$}",
                bar(share.unwrap_or(0.0), bar_width)
            ))
            .cyan(),
            Span::raw(format!("{percent:>6}{mean:>6}")),
        ])
    };
    let lines = [Line::from(heading).bold()].into_iter();
    let lines: Vec<_> = lines.chain(levels.iter().map(line)).collect();
    frame.render_widget(Paragraph::new(lines), area);
}

fn bar(share: f64, width: usize) -> String {
    let eighths = (share.min(1.0) * 8.0 * width as f64).round() as usize;
    "█".repeat(eighths / 8) + ["", "▏", "▎", "▍", "▌", "▋", "▊", "▉"][eighths % 8]
}

fn histogram(frame: &mut Frame, area: Rect, charts: &Charts) {
    let Some(bins) = charts.histogram.span().filter(|_| area.width > 0) else {
        return;
    };
    let [title, plot, axis] = Layout::vertical([Length(1), Fill(1), Length(1)]).areas(area);
    let statistics = charts.statistics.iter().skip(1);
    let statistics: String = statistics
        .map(|(name, it)| format!("  {name} {it}"))
        .collect();
    frame.render_widget(Line::from(vec!["cycles".bold(), statistics.into()]), title);

    // A wide screen gives a bin several columns, and a narrow one a column several bins.
    let shares: Vec<_> = charts.histogram.bars(bins.clone()).map(|it| it.1).collect();
    let width = usize::from(area.width);
    let bins_per_column = shares.len().div_ceil(width).next_power_of_two();
    let columns_per_bin = (width / shares.len()).max(1);
    let heights = shares.chunks(bins_per_column).flat_map(|shares| {
        let height = (shares.iter().sum::<f64>() * 1e4).ceil() as u64;
        std::iter::repeat_n(height, columns_per_bin)
    });
    let heights: Vec<_> = heights.collect();
    frame.render_widget(Sparkline::default().data(&heights).cyan(), plot);

    let mut labels = String::new();
    for (offset, bin) in bins.enumerate().step_by(BINS_PER_OCTAVE) {
        let column = offset * columns_per_bin / bins_per_column;
        let label = crate::view::charts::axis_label(bin_start(bin));
        if (column == 0 || column > labels.len()) && column + label.len() <= width {
            labels = format!("{labels:column$}{label}");
        }
    }
    frame.render_widget(Line::from(labels), axis);
}
