//! The bus: many threads post, and every listener sees every event.
//!
//! A [`Bus`] owns a [`ring`], and a [`BusHandle`] shares it. An event goes this way:
//!
//! 1. [`post`] puts it in the ring. If a lossless listener is full, [`admission`] queues the poster on
//!    the [`semaphore`].
//! 2. Each listener's [`subscription`] finds it, having waited as its [`pace`] says.
//! 3. One of the [`listeners`] hands it to the user's code: on a thread, in batches, in a pool or in a
//!    task. A [`Receiver`] lends it to its owner instead.
//! 4. The ring drops it once every listener is past it.
//!
//! [`flush`] and [`shutdown`] wait for listeners, through each one's [`status`]. The ring holds all the
//! `unsafe` code, and every use of atomics and threads goes through [`sync`], so that loom can check it.

mod admission;
mod after;
mod attach;
mod background;
mod backoff;
mod burst;
mod busy_clock;
mod callback;
mod error;
mod failure;
mod flush;
mod handle;
mod listener;
mod listener_handle;
mod listeners;
mod log;
mod owner;
mod pace;
mod post;
mod post_batch;
mod receiver;
mod ring;
mod semaphore;
mod shutdown;
mod sole_poster;
mod stats;
mod status;
mod subscription;
#[cfg_attr(flintbus_loom, path = "../../loom-tests/sync.rs")]
mod sync;
mod throughput;
mod topics;
mod wait;
mod warnings;

use std::time::Duration;

pub use attach::ListenerBuilder;
pub use error::{
    AttachError, BatchError, BuildError, FlushError, Gap, PartialBatch, PostError, PostErrorKind,
    RecvError, RecvTimeoutError, SolePosterError, StartError, StopTimeout, TryRecvError,
};
pub use failure::{Failure, Outcome};
pub use handle::BusHandle;
pub use listener::{Listener, Overflow};
pub use listener_handle::ListenerHandle;
pub use listeners::{AsyncListener, Batch, BatchIter};
pub use owner::{Bus, BusBuilder};
pub use receiver::{EventGuard, EventsGuard, Receiver};
pub use sole_poster::SolePoster;
pub use stats::{BusStats, DepartedStats, ListenerState, ListenerStats};
pub use topics::Topics;

/// The capacity of a bus whose builder was given none.
pub const DEFAULT_CAPACITY: usize = 16_384;
/// The largest capacity, in events. A bus's history counts towards it.
pub const MAX_CAPACITY: usize = 1 << 24;
/// The most memory that a bus's capacity may stand for, in bytes.
pub const MAX_RING_BYTES: u64 = 4 << 30;
/// How long dropping a [`Bus`] waits for listeners with a dropping policy.
pub const DROP_GRACE: Duration = Duration::from_secs(2);
