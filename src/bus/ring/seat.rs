//! What a listener shares with the rest of the bus.

use std::collections::VecDeque;
use std::io;
use std::ops::DerefMut;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Arc, OnceLock, PoisonError};

use crossbeam_utils::CachePadded;

use super::ledger::Ledger;
use super::store::BlockId;
use crate::bus::semaphore::Semaphore;
use crate::bus::sync::{ArrayQueue, AtomicBool, AtomicU64, JoinHandle, Mutex, Statistic};
use crate::bus::{Overflow, log};

/// A hold on a block, and the offset at which the holder starts to read.
#[derive(Clone, Copy)]
pub(super) struct Lease {
    pub(super) block: BlockId,
    pub(super) start: usize,
}

pub(crate) struct Seat {
    pub(super) id: u64,
    pub(crate) name: Arc<str>,
    pub(crate) overflow: Overflow,
    /// False for a receiver.
    pub(crate) has_thread: bool,
    /// The blocks after the one in hand. Pushed only in the turn; when it is full, so is the listener.
    pub(super) queue: ArrayQueue<Lease>,
    pub(crate) meters: CachePadded<Meters>,
    /// Asks the reader to look at the roster and at `control` before its next event.
    attention: AtomicBool,
    /// The open block was not offered to this listener. A hint: the ledger has the truth.
    pub(super) skipped: AtomicBool,
    /// Signalled when the queue gets room, or stops mattering.
    pub(crate) room: Arc<Semaphore>,
    /// Signalled when `control` changes, and when a receiver's cursor moves.
    pub(crate) progress: Arc<Semaphore>,
    control: Mutex<Control>,
    /// The ledger, once the listener has left the roster.
    pub(super) last_ledger: OnceLock<Ledger>,
}

/// Written by the reader alone. All but `cursor` are statistics, and so `Relaxed`.
#[derive(Default)]
pub(crate) struct Meters {
    /// The reader will never again look at an event before this sequence number.
    cursor: AtomicU64,
    pub(crate) delivered: Statistic,
    /// While this is above `delivered`, an event's callback is running.
    pub(super) delivering_until: Statistic,
    pub(crate) panics: Statistic,
    pub(super) max_lag: Statistic,
    pub(crate) busy_nanos: Statistic,
}

/// The talk between a listener and those who flush or stop it. No post touches it.
#[derive(Default)]
pub(crate) struct Control {
    pub(crate) flush_requests: VecDeque<FlushRequest>,
    pub(crate) last_ticket: u64,
    pub(crate) answered_ticket: u64,
    /// The latest `on_flush` that failed, and the last ticket that it answered.
    pub(crate) failure: Option<(u64, Arc<io::Error>)>,
    /// One of its callbacks is waiting in `stop` or `detach`, so other callbacks must not wait for it.
    pub(crate) waits_in_callback: bool,
    pub(crate) given_up: bool,
    pub(crate) ended: bool,
    pub(crate) thread: Option<JoinHandle<()>>,
}

#[derive(Clone, Copy)]
pub(crate) struct FlushRequest {
    pub(crate) ticket: u64,
    /// The sequence number that the listener has to reach first.
    pub(crate) target: u64,
}

/// How a listener is to be attached.
pub(crate) struct SeatPlan {
    pub(crate) name: Arc<str>,
    pub(crate) overflow: Overflow,
    pub(crate) has_thread: bool,
}

impl Seat {
    pub(super) fn new(plan: SeatPlan, queue_len: usize) -> Self {
        Self {
            id: 0,
            name: plan.name,
            overflow: plan.overflow,
            has_thread: plan.has_thread,
            queue: ArrayQueue::new(queue_len),
            meters: CachePadded::default(),
            attention: AtomicBool::new(false),
            skipped: AtomicBool::new(false),
            room: Semaphore::new(),
            progress: Semaphore::new(),
            control: Mutex::default(),
            last_ledger: OnceLock::new(),
        }
    }

    pub(crate) fn control(&self) -> impl DerefMut<Target = Control> {
        self.control.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Changes `control`, and tells those who wait on it.
    pub(crate) fn announce<T>(&self, change: impl FnOnce(&mut Control) -> T) -> T {
        let result = change(&mut self.control());
        self.progress.signal();
        result
    }

    /// A hint that waiting posters poll; `Ring::is_held_up_by` has the truth.
    pub(crate) fn has_room(&self) -> bool {
        !self.queue.is_full()
    }

    pub(crate) fn cursor(&self) -> u64 {
        // Acquire: pairs with `set_cursor`, so the reader is done with the events before it.
        self.meters.cursor.load(Acquire)
    }

    #[inline]
    pub(super) fn set_cursor(&self, cursor: u64) {
        // Release: puts this reader's reads before the drops of whoever sees it in `cursor`.
        self.meters.cursor.store(cursor, Release);
    }

    /// The caller then signals the ring's `data` semaphore.
    pub(crate) fn call_attention(&self) {
        // Relaxed: the news itself is in the roster or in `control`, each behind its own lock. A swap,
        // so that it has one place in the order of the reader's swaps.
        self.attention.swap(true, Relaxed);
    }

    #[inline]
    pub(super) fn wants_attention(&self) -> bool {
        self.attention.load(Relaxed)
    }

    pub(super) fn clear_attention(&self) {
        // Relaxed: the reader takes the turn and `control` next. If it is there before the caller of
        // `call_attention`, those locks put this swap first too.
        self.attention.swap(false, Relaxed);
    }

    pub(crate) fn count_panic(&self, message: &str) {
        self.meters.panics.fetch_add(1, Relaxed);
        log::listener_panicked(&self.name, message);
    }
}
