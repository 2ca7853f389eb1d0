//! Tables and times for a terminal. Nothing that a pod or GitLab sent can steer it.

use std::{
    fmt::Write as _,
    io::{self, Write as _},
    time::Duration,
};

use serde::Serialize;

use crate::telemetry::runners::{Moment, Time};

pub fn print(text: &str) {
    // A reader such as `head` may leave early.
    let _ = io::stdout().write_all(text.as_bytes());
}

pub fn print_json(value: &impl Serialize) -> serde_json::Result<()> {
    print(&(serde_json::to_string_pretty(value)? + "\n"));
    Ok(())
}

pub fn printable(text: &str) -> String {
    let turns_text = |c: char| matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    text.replace(|c: char| c.is_control() || turns_text(c), "?")
}

/// Sets the sections that are not empty apart by blank lines.
pub fn sections(texts: impl IntoIterator<Item = String>) -> String {
    let texts: Vec<_> = texts.into_iter().filter(|text| !text.is_empty()).collect();
    texts.join("\n")
}

pub fn age(then: Time, now: Moment) -> String {
    span(now.since(then.0))
}

pub fn span(duration: Duration) -> String {
    let unit = match duration.as_secs() {
        ..600 => 1,
        600..86_400 => 60,
        _ => 3600,
    };
    let rounded = Duration::from_secs(duration.as_secs() / unit * unit);
    humantime::format_duration(rounded)
        .to_string()
        .replace(' ', "")
}

pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

pub fn or_dash(value: Option<impl ToString>) -> String {
    value.map_or("-".into(), |value| value.to_string())
}

/// Empty if there are no rows. A column whose cells are all empty is left out.
pub fn table<const N: usize>(
    heads: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    let mut lines = vec![heads.map(String::from)];
    lines.extend(rows.into_iter().map(|row| row.map(|cell| printable(&cell))));
    if lines.len() == 1 {
        return String::new();
    }
    let widths: [Option<usize>; N] = std::array::from_fn(|column| {
        let cells = lines[1..].iter().map(|line| line[column].chars().count());
        let widest = cells.max().filter(|widest| *widest > 0);
        widest.map(|widest| widest.max(heads[column].len()))
    });
    let mut text = String::new();
    for line in &lines {
        let cells = line.iter().zip(widths);
        let cells = cells.filter_map(|(cell, width)| Some(format!("{cell:0$}  ", width?)));
        let _ = writeln!(text, "{}", cells.collect::<String>().trim_end());
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cell_stays_text_and_an_empty_column_is_left_out() {
        let rows = [["é\u{1b}[2J\n", "", "1"], ["b\u{202e}", "", "2"]];
        let text = table(["A", "B", "C"], rows.map(|row| row.map(String::from)));
        assert_eq!(text, "A       C\né?[2J?  1\nb?      2\n");
    }
}
