//! Opens a log's files one after the other, and waits for those of a running application.

use std::io::{self, Read};
use std::sync::Arc;
use std::time::Duration;

use super::codec::{Decoder, Input};
use super::layout::Part;
use super::{Codec, DamageKind, EventLog, ReadHandle, names};

const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// A file to read, or what is wrong in its place.
pub(super) struct Opened {
    pub(super) name: Arc<str>,
    pub(super) decoder: Result<Decoder, DamageKind>,
}

pub(super) enum Parts {
    Stream(Option<(Arc<str>, Input)>),
    Log(LogParts),
}

impl Parts {
    pub(super) fn of_stream(name: &str, input: Input, handle: ReadHandle) -> Self {
        Self::Stream(Some((
            name.into(),
            Box::new(Watched {
                input,
                handle,
                growing: None,
            }),
        )))
    }

    pub(super) fn of_log(log: EventLog, follow: bool, handle: ReadHandle) -> Self {
        let follow = follow && log.in_progress && !log.archived;
        Self::Log(LogParts {
            log,
            follow,
            handle,
            done_up_to: None,
        })
    }

    pub(super) fn next(&mut self) -> Option<Opened> {
        match self {
            Self::Stream(stream) => {
                let (name, input) = stream.take()?;
                Some(Opened {
                    name,
                    decoder: Decoder::new(input, Codec::None),
                })
            }
            Self::Log(parts) => parts.next(),
        }
    }

    /// Whether the current file is still being written, so that it may end anywhere.
    pub(super) fn may_be_cut(&mut self) -> bool {
        match self {
            Self::Stream(_) => false,
            Self::Log(parts) => parts.upcoming().is_none() && parts.log.in_progress,
        }
    }

    /// The directory's name and the last part's number, if the log has to reach its application's end.
    pub(super) fn finished_rolling_log(&self) -> Option<(Arc<str>, u64)> {
        match self {
            Self::Log(parts) if parts.log.rolling && !parts.log.in_progress => Some((
                parts.log.path.to_string_lossy().into(),
                parts.done_up_to.unwrap_or(0),
            )),
            _ => None,
        }
    }
}

pub(super) struct LogParts {
    log: EventLog,
    follow: bool,
    handle: ReadHandle,
    done_up_to: Option<u64>,
}

impl LogParts {
    fn upcoming(&mut self) -> Option<Part> {
        if self.follow {
            self.log = self.log.refreshed();
        }
        let done = self
            .log
            .parts
            .partition_point(|part| Some(part.number) <= self.done_up_to);
        self.log.parts.get(done).cloned()
    }

    fn next(&mut self) -> Option<Opened> {
        let part = loop {
            match self.upcoming() {
                Some(part) => break part,
                None if !self.follow || !self.log.in_progress || self.handle.is_stopped() => {
                    return None;
                }
                None => std::thread::sleep(POLL_INTERVAL),
            }
        };
        let expected = self.done_up_to.map_or(1, |number| number + 1);
        // A compaction that overtook this reader repeats what it has read, and lacks what it has not.
        let overtaken = part.compact && self.done_up_to.is_some();
        if overtaken || (part.number > expected && !part.compact) {
            let last = part.number - u64::from(!overtaken);
            self.done_up_to = Some(last);
            let name = self.log.path.to_string_lossy().into();
            return Some(Opened {
                name,
                decoder: Err(DamageKind::MissingParts {
                    first: expected,
                    last,
                }),
            });
        }
        self.done_up_to = Some(part.number);
        let growing = self.follow.then(|| (self.log.clone(), part.number));
        let handle = self.handle.clone();
        let input = part.file.open(|input| {
            Box::new(Watched {
                input,
                handle,
                growing,
            })
        });
        let codec = names::codec(&part.file.name());
        let decoder = input
            .map_err(DamageKind::from)
            .and_then(|input| Decoder::new(input, codec));
        Some(Opened {
            name: part.file.path.to_string_lossy().into(),
            decoder,
        })
    }
}

/// Counts the bytes read and, at the end of a file that is being followed, waits for more.
struct Watched {
    input: Input,
    handle: ReadHandle,
    /// The log and this part's number, for as long as more may be written to it.
    growing: Option<(EventLog, u64)>,
}

impl Read for Watched {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let count = self.input.read(buffer)?;
            self.handle.add_bytes(count);
            let Some((log, number)) = self
                .growing
                .as_ref()
                .filter(|_| count == 0 && !buffer.is_empty())
            else {
                return Ok(count);
            };
            let log = log.refreshed();
            let has_rolled = log.parts.last().is_some_and(|last| last.number > *number);
            if has_rolled || !log.in_progress || self.handle.is_stopped() {
                // The file's last bytes may have come since the read above, so read once more.
                self.growing = None;
            } else {
                std::thread::sleep(POLL_INTERVAL);
            }
        }
    }
}
