//! What can be wrong with a log.

use std::fmt;
use std::sync::Arc;

/// A place where a log has lost something. Reading goes on after it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Damage {
    /// The file, or the directory of a rolling log that lacks one.
    pub file: Arc<str>,
    /// The line in that file once decompressed, from 1. Lines that were lost before it are not
    /// counted.
    pub line: Option<u64>,
    /// What is wrong.
    pub kind: DamageKind,
}

impl fmt::Display for Damage {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.line {
            Some(line) => write!(f, "{}, line {line}: {}", self.file, self.kind),
            None => write!(f, "{}: {}", self.file, self.kind),
        }
    }
}

impl std::error::Error for Damage {}

/// What is wrong at a [`Damage`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum DamageKind {
    /// The line is not an event.
    #[error("not an event: {0}")]
    BadLine(String),
    /// The line is longer than the limit, or than the memory that was left.
    #[error("skipped a line of more than {limit} bytes")]
    LineTooLong {
        /// The length that it exceeds.
        limit: usize,
    },
    /// Compressed data is malformed or fails its checksum.
    #[error("corrupt data: {0}")]
    Corrupt(String),
    /// The file ends inside a line or a compressed frame.
    #[error("the file is cut off")]
    Cut,
    /// The file cannot be opened, or read any further.
    #[error("cannot be read: {0}")]
    Unreadable(String),
    /// A rolling log lacks these files.
    #[error("{}", if first == last { format!("events_{first} is missing") } else { format!("events_{first} to events_{last} are missing") })]
    MissingParts {
        /// The number of the first one.
        first: u64,
        /// The number of the last one.
        last: u64,
    },
    /// A rolling log is marked as finished, but does not reach the application's end.
    #[error("marked as finished, but the application's end is not there: the rest of events_{last}, or events_{} and later, are missing", last.saturating_add(1))]
    MissingEnd {
        /// The number of the last file that it has.
        last: u64,
    },
}

impl From<std::io::Error> for DamageKind {
    fn from(error: std::io::Error) -> Self {
        use std::io::ErrorKind;

        match error.kind() {
            ErrorKind::UnexpectedEof => Self::Cut,
            ErrorKind::InvalidData | ErrorKind::InvalidInput => Self::Corrupt(error.to_string()),
            _ => Self::Unreadable(error.to_string()),
        }
    }
}
