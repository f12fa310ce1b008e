//! The bus's errors. Listeners' names are quoted and escaped in their messages.

use std::error::Error;
use std::fmt::{self, Debug, Display, Formatter};
use std::iter::{Chain, Fuse};
use std::sync::Arc;
use std::{io, vec};

use super::{BusStats, ListenerState, ListenerStats, MAX_CAPACITY, MAX_RING_BYTES};

/// Implements `Display` and `Error` from one `match`.
macro_rules! error {
    ($type:ty, |$f:ident| { $($pattern:pat => $text:expr,)* }) => {
        impl Display for $type {
            fn fmt(&self, $f: &mut Formatter<'_>) -> fmt::Result {
                match self { $($pattern => $text,)* }
            }
        }
        impl Error for $type {}
    };
}

const STOPPED: &str = "the bus has stopped";

/// Why a bus could not be built.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum BuildError {
    /// The capacity is 0.
    ZeroCapacity,
    /// The capacity is above [`MAX_CAPACITY`], or stands for more than [`MAX_RING_BYTES`].
    TooLarge {
        /// The capacity asked for.
        capacity: usize,
        /// The memory it would take.
        bytes: u64,
    },
    /// The allocator refused the ring's memory.
    OutOfMemory {
        /// The memory asked for.
        bytes: u64,
    },
}

error!(BuildError, |f| {
    Self::ZeroCapacity => f.write_str("the capacity is 0; a bus needs room for at least one event"),
    Self::TooLarge { capacity, bytes } => write!(
        f,
        "a capacity of {capacity} events ({bytes} bytes) is too large; \
         the limits are {MAX_CAPACITY} events and {MAX_RING_BYTES} bytes"
    ),
    Self::OutOfMemory { bytes } => write!(f, "could not allocate {bytes} bytes for the bus's capacity"),
});

/// Why a bus did not start.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StartError {
    /// It has been started before.
    AlreadyStarted,
    /// It has stopped.
    Stopped,
}

error!(StartError, |f| {
    Self::AlreadyStarted => f.write_str("the bus has already been started"),
    Self::Stopped => f.write_str(STOPPED),
});

/// Why a listener was not attached.
#[derive(Debug)]
#[non_exhaustive]
pub enum AttachError {
    /// The bus has stopped.
    Stopped,
    /// The system refused another thread.
    Spawn(io::Error),
}

error!(AttachError, |f| {
    Self::Stopped => f.write_str(STOPPED),
    Self::Spawn(error) => write!(f, "could not start the listener's thread: {error}"),
});

/// Why an event was not accepted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum PostErrorKind {
    /// The bus has stopped.
    Stopped,
    /// The bus has not started, and holds all the early events it can.
    NotStarted,
    /// A lossless listener is full. Only `try_post` says this.
    Full,
    /// A lossless listener stayed full for the whole timeout. Only `post_timeout` says this.
    TimedOut,
    /// A lossless listener is full, and this thread, which is inside one of the bus's callbacks or
    /// destructors, must not wait for it.
    InCallback,
}

/// A kind, and the listener that was full.
pub(crate) struct Rejection(pub(crate) PostErrorKind, pub(crate) Option<Arc<str>>);

impl Display for Rejection {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let name = self.1.as_deref().unwrap_or_default();
        match self.0 {
            PostErrorKind::Stopped => f.write_str(STOPPED),
            PostErrorKind::NotStarted => f.write_str("the bus is full and has not been started"),
            PostErrorKind::Full => write!(f, "listener {name:?} is full"),
            PostErrorKind::TimedOut => write!(f, "timed out: listener {name:?} is full"),
            PostErrorKind::InCallback => {
                write!(
                    f,
                    "listener {name:?} is full, and a callback cannot wait for its own bus"
                )
            }
        }
    }
}

/// An event that was not accepted, and why.
pub struct PostError<E> {
    pub(crate) event: E,
    pub(crate) why: Rejection,
}

impl<E> PostError<E> {
    /// Why it was not accepted.
    pub fn kind(&self) -> PostErrorKind {
        self.why.0
    }

    /// The name of the listener that was full, if that is why.
    pub fn listener(&self) -> Option<&str> {
        self.why.1.as_deref()
    }

    /// The event.
    pub fn into_inner(self) -> E {
        self.event
    }
}

impl<E> Display for PostError<E> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "the event was not posted: {}", self.why)
    }
}

impl<E> Debug for PostError<E> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.debug_struct("PostError")
            .field("kind", &self.kind())
            .field("listener", &self.listener())
            .finish()
    }
}

impl<E> Error for PostError<E> {}

/// The part of a batch that was not accepted, and why.
pub struct BatchError<I: Iterator> {
    pub(crate) accepted: usize,
    pub(crate) rest: Chain<vec::IntoIter<I::Item>, Fuse<I>>,
    pub(crate) why: Rejection,
}

impl<I: Iterator> BatchError<I> {
    /// Why the rest was not accepted.
    pub fn kind(&self) -> PostErrorKind {
        self.why.0
    }

    /// How many of the batch's first events were accepted.
    pub fn accepted(&self) -> usize {
        self.accepted
    }

    /// All the other events, in order.
    pub fn into_inner(self) -> impl Iterator<Item = I::Item> {
        self.rest
    }
}

impl<I: Iterator> Display for BatchError<I> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "only {} events of the batch were posted: {}",
            self.accepted, self.why
        )
    }
}

impl<I: Iterator> Debug for BatchError<I> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.debug_struct("BatchError")
            .field("kind", &self.kind())
            .field("accepted", &self.accepted)
            .finish()
    }
}

impl<I: Iterator> Error for BatchError<I> {}

/// Why a flush cannot vouch for every event.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum FlushError {
    /// It was called inside one of the bus's callbacks or destructors, where it would wait for itself.
    InCallback,
    /// Events are waiting, and the bus was not started in time.
    NotStarted,
    /// Some listeners did not finish. If both lists are empty, time ran out in the events' destructors.
    Incomplete {
        /// Those that had not caught up when time ran out, or have been given up on.
        behind: Vec<ListenerStats>,
        /// Those whose [`on_flush`](crate::Listener::on_flush) failed, by name.
        failed: Vec<(String, Arc<io::Error>)>,
    },
}

error!(FlushError, |f| {
    Self::InCallback => f.write_str("a callback cannot flush its own bus"),
    Self::NotStarted => f.write_str("the flush timed out: the bus has not been started"),
    Self::Incomplete { behind, failed } => {
        let behind = behind.iter().map(|l| format!("listener {:?} is {} events behind", l.name, l.lag + l.abandoned));
        let failed = failed.iter().map(|(name, error)| format!("listener {name:?} failed: {error}"));
        list(f, "the flush is incomplete", behind.chain(failed))
    },
});

/// Time ran out in `stop_timeout` or `detach_timeout`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct StopTimeout {
    /// The report, with all the listeners that the call was about.
    pub report: BusStats,
}

impl StopTimeout {
    /// The listeners that were given up on. Each one's backlog is its `abandoned`.
    pub fn given_up(&self) -> impl Iterator<Item = &ListenerStats> {
        self.report
            .listeners
            .iter()
            .filter(|listener| listener.state == ListenerState::GivenUp)
    }
}

error!(StopTimeout, |f| {
    timeout => {
        let given_up = timeout.given_up().map(|l| format!("gave up on listener {:?} and {} events", l.name, l.abandoned));
        list(f, "timed out", given_up)
    },
});

fn list(f: &mut Formatter<'_>, what: &str, causes: impl Iterator<Item = String>) -> fmt::Result {
    match causes.collect::<Vec<_>>().join("; ") {
        causes if causes.is_empty() => write!(f, "{what}: events' destructors are still running"),
        causes => write!(f, "{what}: {causes}"),
    }
}

/// A receiver with a dropping policy lost this many events, just here.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Gap(pub u64);

error!(Gap, |f| {
    Self(missed) => write!(f, "the receiver fell behind and lost {missed} events"),
});

/// Why a receive gave no event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RecvError {
    /// This many events were lost just here. The next receive goes on after them.
    Gap(u64),
    /// The bus has stopped, and the backlog is used up.
    Stopped,
}

error!(RecvError, |f| {
    Self::Gap(missed) => Display::fmt(&Gap(*missed), f),
    Self::Stopped => f.write_str(STOPPED),
});

/// Why a receive that does not wait gave no event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TryRecvError {
    /// No event is ready.
    Empty,
    /// This many events were lost just here. The next receive goes on after them.
    Gap(u64),
    /// The bus has stopped, and the backlog is used up.
    Stopped,
}

error!(TryRecvError, |f| {
    Self::Empty => f.write_str("no event is ready"),
    Self::Gap(missed) => Display::fmt(&Gap(*missed), f),
    Self::Stopped => f.write_str(STOPPED),
});

/// Why a timed receive gave no event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RecvTimeoutError {
    /// No event came in time.
    TimedOut,
    /// This many events were lost just here. The next receive goes on after them.
    Gap(u64),
    /// The bus has stopped, and the backlog is used up.
    Stopped,
}

error!(RecvTimeoutError, |f| {
    Self::TimedOut => f.write_str("no event came in time"),
    Self::Gap(missed) => Display::fmt(&Gap(*missed), f),
    Self::Stopped => f.write_str(STOPPED),
});

impl From<RecvError> for TryRecvError {
    fn from(error: RecvError) -> Self {
        match error {
            RecvError::Gap(missed) => Self::Gap(missed),
            RecvError::Stopped => Self::Stopped,
        }
    }
}

impl From<RecvError> for RecvTimeoutError {
    fn from(error: RecvError) -> Self {
        match error {
            RecvError::Gap(missed) => Self::Gap(missed),
            RecvError::Stopped => Self::Stopped,
        }
    }
}
