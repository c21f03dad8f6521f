//! Histograms and heat maps as inline SVG. Widths are percentages, so text keeps its size.

use std::io::{self, Write};
use std::ops::RangeInclusive;

use humantime::{format_rfc3339_millis, format_rfc3339_seconds};

use crate::view::charts::{BINS_PER_OCTAVE, Histogram, axis_label, bin_start};
use crate::view::{Cell, HeatMap};

type Bins = RangeInclusive<usize>;

pub fn histogram(
    out: &mut impl Write,
    histogram: &Histogram,
    bins: Bins,
    pixels: u32,
) -> io::Result<()> {
    let (first, step) = (*bins.start(), 100.0 / bins.clone().count() as f64);
    write!(
        out,
        "<svg class=\"bins\" height=\"{pixels}\" role=\"img\" aria-label=\"histogram\">"
    )?;
    for (bin, share, height) in histogram.bars(bins).filter(|bar| bar.1 > 0.0) {
        let height = (height * f64::from(pixels)).max(1.0);
        write!(
            out,
            "<rect x=\"{:.2}%\" width=\"{:.2}%\" y=\"{:.1}\" height=\"{height:.1}\">\
             <title>{} to {} cycles: {}</title></rect>",
            (bin - first) as f64 * step,
            step * 0.92,
            f64::from(pixels) - height,
            bin_start(bin),
            bin_start(bin + 1) - 1,
            Cell::Share(share),
        )?;
    }
    write!(out, "</svg>")
}

/// Labels every so many `octaves` of a histogram.
pub fn axis(out: &mut impl Write, bins: Bins, octaves: usize) -> io::Result<()> {
    let step = 100.0 / bins.clone().count() as f64;
    write!(out, "<svg height=\"16\">")?;
    for (offset, bin) in bins.enumerate().step_by(BINS_PER_OCTAVE * octaves) {
        let (x, label) = (offset as f64 * step, axis_label(bin_start(bin)));
        write!(out, "<text x=\"{x:.2}%\" y=\"13\">{label}</text>")?;
    }
    write!(out, "</svg>")
}

pub fn heat_map(out: &mut impl Write, map: &HeatMap) -> io::Result<()> {
    const ROW: usize = 8;
    let top_of = |bin: usize| (map.bins.end() - bin) * ROW;
    let height = top_of(*map.bins.start()) + ROW;
    write!(
        out,
        "<h3>Latency over time</h3>\n<figure class=\"heat-map\"><svg class=\"plot\" \
         height=\"{}\" role=\"img\" aria-label=\"heat map of latency over time\">",
        height + 18
    )?;
    for column in &map.columns {
        let (x, width) = (column.left * 100.0, column.width * 100.0);
        let place = format!("x=\"{x:.3}%\" width=\"{width:.3}%\"");
        write!(
            out,
            "<rect class=\"sampled\" {place} height=\"{height}\"/><g class=\"heat\">"
        )?;
        for &(bin, shade) in &column.cells {
            let (y, opacity) = (top_of(bin), shade.max(0.04));
            write!(
                out,
                "<rect {place} y=\"{y}\" height=\"{ROW}\" opacity=\"{opacity:.2}\"/>"
            )?;
        }
        writeln!(out, "</g>")?;
    }
    for bin in map.bins.clone().step_by(BINS_PER_OCTAVE) {
        let (y, label) = (top_of(bin) + ROW, axis_label(bin_start(bin)));
        write!(
            out,
            "<text x=\"-8\" y=\"{y}\" text-anchor=\"end\">{label}</text>"
        )?;
    }
    let is_brief = map
        .end
        .duration_since(map.start)
        .is_ok_and(|it| it.as_secs() < 10);
    let format = if is_brief {
        format_rfc3339_millis
    } else {
        format_rfc3339_seconds
    };
    let [start, end] = [map.start, map.end].map(format);
    let y = height + 15;
    writeln!(
        out,
        "<text y=\"{y}\">{start}</text><text x=\"100%\" y=\"{y}\" text-anchor=\"end\">{end}</text>\
         </svg><figcaption>Cycles taken, by time. The strongest colour is {} events a second; \
         blank columns were not sampled.</figcaption></figure>",
        Cell::Rate(map.peak)
    )
}
