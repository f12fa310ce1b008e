//! What Spark calls a log's files.

use super::Codec;

pub(super) const IN_PROGRESS: &str = ".inprogress";
pub(super) const ROLLING_DIRECTORY: &str = "eventlog_v2_";
pub(super) const MARKER: &str = "appstatus_";
const PART: &str = "events_";
const COMPACT: &str = ".compact";

/// The name that all of an attempt's files share.
pub(super) fn of_attempt(app_id: &str, attempt_id: Option<&str>) -> String {
    let name = [app_id]
        .into_iter()
        .chain(attempt_id)
        .collect::<Vec<_>>()
        .join("_");
    let name = name.replace([' ', ':', '/', '\\'], "-");
    name.replace(['.', '$', '{', '}', '\'', '"'], "_")
        .to_lowercase()
}

pub(super) fn with_codec(name: &str, codec: Codec) -> String {
    if codec == Codec::None {
        name.to_owned()
    } else {
        format!("{name}.{}", codec.name())
    }
}

pub(super) fn of_part(number: u64, name: &str, codec: Codec) -> String {
    with_codec(&format!("{PART}{number}_{name}"), codec)
}

/// The codec that a file's name claims.
pub(super) fn codec(file: &str) -> Codec {
    let name = file.trim_end_matches(COMPACT).trim_end_matches(IN_PROGRESS);
    name.rsplit_once('.')
        .and_then(|(_, suffix)| suffix.parse().ok())
        .unwrap_or(Codec::None)
}

/// The number of a rolling log's file, and whether it stands for all the files up to it.
pub(super) fn part(file: &str) -> Option<(u64, bool)> {
    // The History Server is still writing such a compaction, or failed to finish it.
    if file.ends_with(".compact.inprogress") {
        return None;
    }
    let (number, _) = file.strip_prefix(PART)?.split_once('_')?;
    Some((number.parse().ok()?, file.ends_with(COMPACT)))
}

/// Whether the file is a piece of a rolling or Databricks log.
pub(super) fn belongs_to_directory(file: &str) -> bool {
    file.starts_with(MARKER)
        || part(file.trim_end_matches(IN_PROGRESS)).is_some()
        || databricks_order(file).is_some()
}

/// Where a file of a Databricks log belongs: those with a date in their name in the order of that
/// text, which no time zone can change, and then `eventlog`.
pub(super) fn databricks_order(file: &str) -> Option<(bool, &str)> {
    let stem = file.trim_end_matches(".gz");
    let is_dated =
        |date: &str| date.contains("--") && date.chars().all(|c| c == '-' || c.is_ascii_digit());
    let is_current = stem == "eventlog";
    (is_current || stem.strip_prefix("eventlog-").is_some_and(is_dated))
        .then_some((is_current, stem))
}
