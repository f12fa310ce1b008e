//! The bus: many threads post, and every listener sees every event.

mod contain;
mod ending;
mod error;
mod flush;
mod handle;
mod listener;
mod log;
mod owner;
mod pace;
mod patience;
mod posting;
mod receiver;
mod ring;
mod semaphore;
mod stats;
#[cfg_attr(flintbus_loom, path = "../../loom-tests/sync.rs")]
mod sync;
mod wait;
mod worker;

use std::time::Duration;

pub use error::{
    AttachError, BatchError, BuildError, FlushError, Gap, PostError, PostErrorKind, RecvError,
    RecvTimeoutError, StartError, StopTimeout, TryRecvError,
};
pub use handle::BusHandle;
pub use listener::{Listener, ListenerBuilder, ListenerHandle, Overflow};
pub use owner::{Bus, BusBuilder};
pub use receiver::{EventGuard, EventsGuard, Receiver};
pub use stats::{BusStats, ListenerState, ListenerStats};

/// The capacity of a bus whose builder was given none.
pub const DEFAULT_CAPACITY: usize = 16_384;
/// The largest capacity, in events.
pub const MAX_CAPACITY: usize = 1 << 24;
/// The most memory that a bus's capacity may stand for, in bytes.
pub const MAX_RING_BYTES: u64 = 4 << 30;
/// How long dropping a [`Bus`] waits for listeners with a dropping policy.
pub const DROP_GRACE: Duration = Duration::from_secs(2);
