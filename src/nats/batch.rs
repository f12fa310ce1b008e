//! What one message holds: events as lines of JSON, after any gap that comes before them.

use bytes::Bytes;

/// Tells one message from every other, for a publisher that missed the acknowledgement.
pub(super) const ID_HEADER: &str = "Flintbus-Id";
/// How many events are missing just before this message's.
pub(super) const MISSED_HEADER: &str = "Flintbus-Missed";

#[derive(Clone, Default)]
pub(super) struct Batch {
    pub missed: u64,
    /// Each line ends in a newline.
    pub lines: Bytes,
}

impl Batch {
    /// Two batches of about half the size, unless there is only one line.
    pub fn halves(&self) -> Option<[Self; 2]> {
        let inner = &self.lines[..self.lines.len().checked_sub(1)?];
        let (front, back) = inner.split_at(inner.len() / 2);
        let newline = memchr::memrchr(b'\n', front)
            .or_else(|| Some(front.len() + memchr::memchr(b'\n', back)?))?;
        Some([
            Self {
                missed: self.missed,
                lines: self.lines.slice(..=newline),
            },
            Self {
                missed: 0,
                lines: self.lines.slice(newline + 1..),
            },
        ])
    }
}
