//! Figures and a log's texts, as people read them.

use std::time::Duration;

use comfy_table::{CellAlignment, Table, presets};
use flintbus::events::{Job, Stage, Timestamp};
use indicatif::{HumanBytes, HumanCount};

/// Text that cannot move the cursor, send a terminal a command or reverse what follows it.
pub fn printable(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for c in text.chars() {
        if c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}') {
            safe.extend(c.escape_default());
        } else {
            safe.push(c);
        }
    }
    safe
}

pub fn shorten(text: &str, most_chars: usize) -> String {
    match text.char_indices().nth(most_chars) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}

/// The telling line of a description or an error. In a Python traceback that is the last one.
pub fn headline(text: &str) -> String {
    let mut lines = text.lines().filter(|line| !line.trim().is_empty());
    let first = lines.next().unwrap_or_default().trim();
    match first.strip_suffix("Traceback (most recent call last):") {
        Some(_) => shorten(
            lines
                .find(|line| !line.starts_with([' ', '\t']))
                .unwrap_or(first),
            300,
        ),
        None => shorten(first, 300),
    }
}

pub fn duration(millis: i64) -> String {
    let exact = Duration::from_millis(millis.max(0).unsigned_abs());
    match exact.as_secs() {
        0 => format!("{}ms", exact.as_millis()),
        1..60 => format!("{exact:.1?}"),
        seconds => humantime::format_duration(Duration::from_secs(seconds)).to_string(),
    }
}

pub fn bytes(bytes: i64) -> String {
    HumanBytes(bytes.max(0).unsigned_abs()).to_string()
}

pub fn count(count: impl TryInto<u64>) -> String {
    HumanCount(count.try_into().unwrap_or(0)).to_string()
}

pub fn plural(number: impl TryInto<u64>, noun: &str) -> String {
    let number = count(number);
    format!("{number} {noun}{}", if number == "1" { "" } else { "s" })
}

pub fn percent(part: i64, whole: i64) -> String {
    format!("{:.0}%", 100.0 * part as f64 / whole.max(1) as f64)
}

/// A figure that is worth showing only when it is not zero.
pub fn unless_zero(figure: i64, format: fn(i64) -> String) -> String {
    if figure == 0 {
        String::new()
    } else {
        format(figure)
    }
}

pub fn date(time: Option<Timestamp>) -> String {
    let time = time.and_then(|time| chrono::DateTime::from_timestamp_millis(time.0));
    time.map_or("unknown".into(), |time| {
        time.format("%F %T UTC").to_string()
    })
}

/// `3`, or `3.1` for a later attempt.
pub fn stage_number(stage_id: i64, attempt_id: i64) -> String {
    if attempt_id == 0 {
        stage_id.to_string()
    } else {
        format!("{stage_id}.{attempt_id}")
    }
}

pub fn stage_label(stage: &Stage) -> String {
    format!("Stage {}", stage_number(stage.stage_id, stage.attempt_id))
}

pub fn job_title(job: &Job) -> String {
    headline(job.description.as_deref().unwrap_or(&job.name))
}

/// How many there are with each name, as in `12 (10 succeeded, 2 failed)`.
pub fn breakdown(counts: impl IntoIterator<Item = (&'static str, i64)>) -> (String, String) {
    let mut kinds = Vec::<(&str, i64)>::new();
    for (name, number) in counts.into_iter().filter(|(_, number)| *number > 0) {
        match kinds.iter_mut().find(|(known, _)| *known == name) {
            Some((_, sum)) => *sum += number,
            None => kinds.push((name, number)),
        }
    }
    kinds.sort_by_key(|(_, number)| -number);
    let parts = kinds
        .iter()
        .map(|(name, number)| format!("{} {}", count(*number), name.to_lowercase()));
    (
        count(kinds.iter().map(|(_, number)| number).sum::<i64>()),
        Vec::from_iter(parts).join(", "),
    )
}

/// A table for the terminal, with every cell made printable. A heading that starts with `>` marks
/// a column of figures.
pub fn table<const N: usize>(
    headings: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    let mut table = Table::new();
    table
        .load_style(presets::NOTHING)
        .set_header(headings.map(|heading| heading.trim_start_matches('>')));
    table.add_rows(rows.into_iter().map(|row| row.map(|cell| printable(&cell))));
    for (column, heading) in table.column_iter_mut().zip(headings) {
        column.set_padding((2, 0));
        if heading.starts_with('>') {
            column.set_cell_alignment(CellAlignment::Right);
        }
    }
    table.trim_fmt()
}
