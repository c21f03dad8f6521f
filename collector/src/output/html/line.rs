//! A contended cache line, drawn as its bytes with a row for each thread.

use std::io::{self, Write};

use super::Text;
use crate::view::LineMap;

const ROW: usize = 24;
const HEADER: usize = 20;

pub fn write(out: &mut impl Write, map: &LineMap) -> io::Result<()> {
    let percent = |bytes: u64| format!("{:.3}%", bytes as f64 * 100.0 / map.bytes as f64);
    let bottom = HEADER + ROW * map.threads.len();
    write!(
        out,
        "<figure class=\"line\"><h3>{}</h3><svg height=\"{}\" role=\"img\" \
         aria-label=\"readers and writers by byte\">",
        Text(&map.title),
        bottom + 18
    )?;
    for byte in 0..=map.bytes {
        let (x, is_word) = (percent(byte), byte % 8 == 0);
        let (class, top) = if is_word {
            ("word", 4)
        } else {
            ("byte", HEADER)
        };
        write!(
            out,
            "<line class=\"{class}\" x1=\"{x}\" x2=\"{x}\" y1=\"{top}\" y2=\"{bottom}\"/>"
        )?;
        if is_word && byte < map.bytes {
            write!(out, "<text x=\"{x}\" dx=\"4\" y=\"14\">{byte:#x}</text>")?;
        }
    }
    for (index, (name, uses)) in map.threads.iter().enumerate() {
        let (top, baseline) = (HEADER + ROW * index + 2, HEADER + ROW * index + 16);
        write!(
            out,
            "<text x=\"-8\" y=\"{baseline}\" text-anchor=\"end\">{name}</text>"
        )?;
        for (span, counts) in map.spans.iter().zip(uses) {
            let (class, letters) = match (counts.loads > 0, counts.writes()) {
                (false, false) => continue,
                (true, false) => ("reads", "R"),
                (false, true) => ("writes", "W"),
                (true, true) => ("writes", "RW"),
            };
            let (x, width) = (percent(span.offset), percent(span.width));
            writeln!(
                out,
                "<g class=\"{class}\"><title>{name} at {:#x}: {} loads, {} contended, {} stores\
                 </title><rect x=\"{x}\" width=\"{width}\" y=\"{top}\" height=\"{}\" rx=\"3\"/>\
                 <text x=\"{x}\" dx=\"5\" y=\"{baseline}\">{letters}</text></g>",
                span.offset,
                counts.loads,
                counts.contended,
                counts.stores,
                ROW - 4,
            )?;
        }
    }
    let y = bottom + 14;
    write!(
        out,
        "<text x=\"-8\" y=\"{y}\" text-anchor=\"end\">sharing</text>"
    )?;
    for span in map.spans.iter().filter(|span| span.width * 16 >= map.bytes) {
        let (x, verdict) = (percent(span.offset), span.sharing.name());
        write!(out, "<text x=\"{x}\" dx=\"4\" y=\"{y}\">{verdict}</text>")?;
    }
    writeln!(
        out,
        "</svg><figcaption>R: the thread reads here. W: it writes. Samples give where an access \
         starts, so widths are a guess.</figcaption></figure>"
    )
}
