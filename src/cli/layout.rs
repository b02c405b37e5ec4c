//! Lays text out for a terminal.

use std::io::{self, Write, stdout};
use std::sync::LazyLock;

use jiff::Timestamp;
use spot_expander_core::model::{TimestampExt, brief, sanitize};

pub const HOURS_A_MONTH: f64 = 730.0;
/// Of sentences at most, and of tables where there is no terminal.
const USUAL_WIDTH: usize = 100;
static WIDTH: LazyLock<usize> = LazyLock::new(|| {
    let given = std::env::var("COLUMNS").ok().and_then(|columns| columns.parse().ok());
    let measured = || terminal_size::terminal_size_of(stdout()).map(|(width, _)| width.0.into());
    given.or_else(measured).filter(|width| *width >= 40).unwrap_or(USUAL_WIDTH)
});

pub fn print(lines: &[String]) -> io::Result<()> {
    writeln!(stdout(), "{}", lines.join("\n"))
}

/// With an empty line between those that have any.
pub fn paragraphs(parts: impl IntoIterator<Item = Vec<String>>) -> Vec<String> {
    parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(&String::new())
}

/// Pads rows into columns. Where they would be too wide, the first column keeps its end, which is
/// where long ids differ.
fn columns<const N: usize>(rows: &[[String; N]]) -> Vec<String> {
    let rows: Vec<_> = rows.iter().map(|row| row.each_ref().map(|cell| sanitize(cell))).collect();
    let widest =
        |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let mut widths: [usize; N] = std::array::from_fn(widest);
    let others: usize = widths.iter().skip(1).map(|width| width + 2).sum();
    widths[0] = widths[0].min(WIDTH.saturating_sub(others).max(16));
    let line = |row: &[String; N]| {
        let cells = row.iter().zip(widths).map(|(cell, width)| {
            match cell.chars().count().saturating_sub(width) {
                0 => format!("{cell:width$}"),
                excess => std::iter::once('…').chain(cell.chars().skip(excess + 1)).collect(),
            }
        });
        cells.collect::<Vec<_>>().join("  ").trim_end().to_owned()
    };
    rows.iter().map(line).collect()
}

/// A table in which each row may have notes beneath it. With no rows, it is nothing.
pub fn table<const N: usize>(
    header: [&str; N],
    rows: impl Iterator<Item = ([String; N], Vec<String>)>,
) -> Vec<String> {
    let header = (header.map(String::from), Vec::new());
    let (rows, notes): (Vec<_>, Vec<_>) = std::iter::once(header).chain(rows).unzip();
    let lines = columns(&rows).into_iter().zip(notes).filter(|_| rows.len() > 1);
    let with_notes = |(line, notes): (_, Vec<String>)| {
        std::iter::once(line).chain(notes.into_iter().flat_map(|note| wrapped("    ", &note)))
    };
    lines.flat_map(with_notes).collect()
}

/// `label` begins the first line, and the others are indented as far.
pub fn wrapped(label: &str, text: &str) -> Vec<String> {
    let indent = " ".repeat(label.len());
    let options = textwrap::Options::new(USUAL_WIDTH.min(*WIDTH))
        .initial_indent(label)
        .subsequent_indent(&indent);
    let options = options.word_splitter(textwrap::WordSplitter::NoHyphenation);
    textwrap::wrap(&sanitize(text), options).into_iter().map(Into::into).collect()
}

/// To the cent, but for what would then look like nothing.
pub fn money(amount: f64) -> String {
    let places = if (0.00005..1.0).contains(&amount.abs()) { 4 } else { 2 };
    format!("{}${:.places$}", if amount <= -0.00005 { "-" } else { "" }, amount.abs())
}

pub fn ago(then: Timestamp, now: Timestamp) -> String {
    format!("{} ago", brief(now.after(then)))
}
