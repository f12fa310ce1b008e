//! The bus's errors. Listeners' names are quoted and escaped in their messages.

use std::error::Error;
use std::fmt::{self, Debug, Display, Formatter};
use std::io;
use std::ops::Deref;
use std::sync::Arc;

use super::ring::Refusal;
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
    /// The budget in bytes is 0.
    ZeroBudget,
    /// The capacity and the history together are above [`MAX_CAPACITY`], or stand for more than [`MAX_RING_BYTES`].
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
    Self::ZeroBudget => f.write_str("the budget is 0 bytes; leave `max_bytes` out for a bus without one"),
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
    /// The listener's settings make no sense together, for this reason.
    Invalid(&'static str),
    /// There is no memory for the backlog that the listener may keep.
    OutOfMemory,
}

error!(AttachError, |f| {
    Self::Stopped => f.write_str(STOPPED),
    Self::Spawn(error) => write!(f, "could not start the listener's thread: {error}"),
    Self::Invalid(reason) => write!(f, "the listener cannot be attached: {reason}"),
    Self::OutOfMemory => f.write_str("could not allocate memory for the listener's backlog"),
});

/// Why there is no sole poster.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SolePosterError {
    /// The bus has one already.
    Taken,
    /// The bus has stopped.
    Stopped,
}

error!(SolePosterError, |f| {
    Self::Taken => f.write_str("the bus has a sole poster already"),
    Self::Stopped => f.write_str(STOPPED),
});

/// Why an event was not accepted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum PostErrorKind {
    /// The bus has stopped.
    Stopped,
    /// The bus has not started, and holds all the early events it can.
    NotStarted,
    /// A lossless listener is full, or a dropping one holds all the vital events that it may. Only the
    /// posts that do not wait say this.
    Full,
    /// A listener stayed full for the whole timeout.
    TimedOut,
    /// A listener is full, and this thread, which is inside one of the bus's callbacks or
    /// destructors, must not wait for it.
    InCallback,
    /// The bus has a [`SolePoster`](crate::SolePoster), and this is not it.
    SolePoster,
    /// The bus needed memory for the backlog of a stalled receiver, and got none.
    OutOfMemory,
}

/// A kind, and the listener that was full.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Rejection(PostErrorKind, Option<Arc<str>>);

impl Rejection {
    /// `if_full` is the kind to give when a listener is the cause.
    pub(crate) fn new(refusal: Refusal, if_full: PostErrorKind) -> Self {
        match refusal {
            Refusal::Stopped => Self(PostErrorKind::Stopped, None),
            Refusal::NotStarted => Self(PostErrorKind::NotStarted, None),
            Refusal::Full(listener) | Refusal::FullOfVital(listener) => {
                Self(if_full, Some(listener))
            }
            Refusal::Wait => Self(if_full, None),
            Refusal::SolePoster => Self(PostErrorKind::SolePoster, None),
            Refusal::OutOfMemory => Self(PostErrorKind::OutOfMemory, None),
        }
    }
}

impl Display for Rejection {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let name = self.1.as_deref().unwrap_or_default();
        match self.0 {
            PostErrorKind::Stopped => f.write_str(STOPPED),
            PostErrorKind::NotStarted => f.write_str("the bus is full and has not been started"),
            PostErrorKind::Full => write!(f, "listener {name:?} is full"),
            PostErrorKind::TimedOut => write!(f, "timed out: listener {name:?} is full"),
            PostErrorKind::SolePoster => {
                f.write_str("the bus has a sole poster, and takes no other posts while that lives")
            }
            PostErrorKind::OutOfMemory => {
                f.write_str("could not allocate memory for the listeners' backlogs")
            }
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
///
/// ```
/// # use flintbus::{Bus, PostErrorKind};
/// let bus = Bus::<String>::builder().build()?;
/// assert_eq!(bus.post("first".to_owned()), Ok(()));
/// bus.stop();
/// let error = bus.post("second".to_owned()).unwrap_err();
/// assert_eq!((error.kind(), error.listener()), (PostErrorKind::Stopped, None));
/// assert_eq!(error.into_inner(), "second");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, PartialEq, Eq)]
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

/// How much of a batch was accepted, and why the rest was not.
///
/// ```
/// let bus = flintbus::Bus::<u8>::builder().capacity(4).build()?;
/// let partial = bus.post_slice(&[0; 10]).unwrap_err();
/// assert_eq!((partial.accepted(), partial.kind()), (4, flintbus::PostErrorKind::NotStarted));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PartialBatch {
    pub(crate) accepted: usize,
    pub(crate) why: Rejection,
}

impl PartialBatch {
    /// Why the rest was not accepted.
    pub fn kind(&self) -> PostErrorKind {
        self.why.0
    }

    /// The name of the listener that was full, if that is why.
    pub fn listener(&self) -> Option<&str> {
        self.why.1.as_deref()
    }

    /// How many of the batch's first events were accepted.
    pub fn accepted(&self) -> usize {
        self.accepted
    }
}

error!(PartialBatch, |f| {
    Self { accepted, why } => write!(f, "only {accepted} events of the batch were posted: {why}"),
});

/// The part of a batch that was not accepted, and why. It dereferences to a [`PartialBatch`].
///
/// It holds the rest of the iterator, which may borrow, so it is not itself an `Error`. The `?` operator
/// turns it into a `Box<dyn Error>`. For other error types, such as `anyhow`'s, [`discard`](Self::discard)
/// the events first.
///
/// ```
/// use flintbus::{BatchError, Bus, PartialBatch};
///
/// fn post_all(bus: &Bus<u8>, events: &[u8]) -> Result<usize, PartialBatch> {
///     bus.post_batch(events.iter().copied()).map_err(BatchError::discard)
/// }
///
/// let bus = Bus::<u8>::builder().capacity(4).build()?;
/// assert!(bus.post_batch(0..6).unwrap_err().into_inner().eq([4, 5]));
/// assert_eq!(post_all(&bus, &[6, 7]).unwrap_err().accepted(), 0);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct BatchError<I: Iterator> {
    partial: PartialBatch,
    taken: Vec<I::Item>,
    /// `None` if the iterator has ended.
    untaken: Option<I>,
}

impl<I: Iterator> BatchError<I> {
    #[cold]
    pub(crate) fn new(
        accepted: usize,
        why: Rejection,
        taken: Vec<I::Item>,
        untaken: Option<I>,
    ) -> Self {
        Self {
            partial: PartialBatch { accepted, why },
            taken,
            untaken,
        }
    }

    /// All the events that were not accepted, in order.
    pub fn into_inner(self) -> impl Iterator<Item = I::Item> {
        self.taken
            .into_iter()
            .chain(self.untaken.into_iter().flatten())
    }

    /// Drops the events that were not accepted, and leaves an ordinary error.
    pub fn discard(self) -> PartialBatch {
        self.partial
    }
}

impl<I: Iterator> Deref for BatchError<I> {
    type Target = PartialBatch;

    fn deref(&self) -> &PartialBatch {
        &self.partial
    }
}

/// Two of these are equal if as many events were accepted, and the rest were not for the same reason.
impl<I: Iterator> PartialEq for BatchError<I> {
    fn eq(&self, other: &Self) -> bool {
        self.partial == other.partial
    }
}

impl<I: Iterator> Display for BatchError<I> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        Display::fmt(&self.partial, f)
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

impl<I: Iterator> From<BatchError<I>> for Box<dyn Error> {
    fn from(error: BatchError<I>) -> Self {
        error.discard().into()
    }
}

impl<I: Iterator> From<BatchError<I>> for Box<dyn Error + Send + Sync> {
    fn from(error: BatchError<I>) -> Self {
        error.discard().into()
    }
}

/// Why a flush does not show that every event was handled and written out.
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
        /// Those that failed on an event that the flush covers, or whose
        /// [`on_flush`](crate::Listener::on_flush) failed, by name.
        failed: Vec<(String, Arc<io::Error>)>,
    },
}

error!(FlushError, |f| {
    Self::InCallback => f.write_str("a callback cannot flush its own bus"),
    Self::NotStarted => f.write_str("the flush timed out: the bus has not been started"),
    Self::Incomplete { behind, failed } => {
        let behind = behind.iter().map(|l| format!("listener {:?} is {} events behind", l.name, l.lag + l.abandoned));
        let failed = failed.iter().map(|(name, error)| format!("listener {name:?} failed: {error}"));
        list(f, "the flush is incomplete", failed.chain(behind))
    },
});

impl FlushError {
    /// One error for the flushes of several topics.
    pub(crate) fn merge(errors: impl IntoIterator<Item = Self>) -> Result<(), Self> {
        let merge = |total, error| match (total, error) {
            (
                Self::Incomplete {
                    mut behind,
                    mut failed,
                },
                Self::Incomplete {
                    behind: later,
                    failed: others,
                },
            ) => {
                behind.extend(later);
                failed.extend(others);
                Self::Incomplete { behind, failed }
            }
            (Self::Incomplete { .. }, other) | (other, _) => other,
        };
        errors.into_iter().reduce(merge).map_or(Ok(()), Err)
    }
}

/// Time ran out in `stop_timeout` or `detach_timeout`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct StopTimeout {
    /// The report, with all the listeners that the call was about.
    pub report: BusStats,
}

impl StopTimeout {
    pub(crate) fn check(report: BusStats) -> Result<BusStats, Self> {
        let timeout = Self { report };
        if timeout.given_up().next().is_some() {
            Err(timeout)
        } else {
            Ok(timeout.report)
        }
    }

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

fn list(
    f: &mut Formatter<'_>,
    what: &str,
    mut causes: impl Iterator<Item = String>,
) -> fmt::Result {
    /// There may be thousands of listeners, and the fields have them all.
    const NAMED: usize = 8;
    let named = Vec::from_iter(causes.by_ref().take(NAMED)).join("; ");
    match causes.count() {
        0 if named.is_empty() => write!(f, "{what}: events' destructors are still running"),
        0 => write!(f, "{what}: {named}"),
        others => write!(f, "{what}: {named}; and {others} more"),
    }
}

/// A receiver lost this many events, just here.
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
