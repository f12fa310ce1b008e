//! What other threads know of one listener or receiver.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use super::accounting::Counts;
use super::backlog::Backlog;
use super::cursors::{Cursor, OwnedCursor};
use super::inbox::Inbox;
use crate::bus::Overflow;
use crate::bus::status::Status;
use crate::bus::sync::{Mutex, Statistic};

/// What runs a listener.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Kind {
    /// Threads of its own. A stop waits for them.
    Threads,
    /// A task. A stop waits for it too.
    Task,
    /// Its owner, who fetches the events.
    Receiver,
}

/// What a listener is attached with.
pub(crate) struct Plan {
    pub(crate) name: Arc<str>,
    pub(crate) overflow: Overflow,
    pub(crate) kind: Kind,
    pub(crate) from_history: bool,
    pub(crate) status: Status,
}

pub(crate) struct Consumer {
    /// Consumers are numbered in the order they attach.
    pub(super) id: u64,
    pub(crate) name: Arc<str>,
    pub(crate) overflow: Overflow,
    pub(crate) kind: Kind,
    /// How many events it may be behind. One that began with the history may be that much further.
    pub(super) depth: u64,
    pub(super) cursor: OwnedCursor,
    /// The events from the cursor up to this one are in its hands, and so cannot be lost any more.
    pub(super) reading_until: Statistic,
    /// Nor can those before this one. It has reserved them, and is yet to begin on them.
    pub(super) reserved_until: Statistic,
    pub(super) backlog: Mutex<Backlog>,
    pub(super) inbox: Inbox,
    /// Its counts, once it has left the list of consumers.
    pub(super) last_counts: OnceLock<Counts>,
    pub(crate) status: Status,
}

impl Consumer {
    #[inline]
    pub(crate) fn cursor(&self) -> &Cursor {
        &self.cursor
    }

    /// Whether it is in the middle of some events.
    pub(crate) fn is_reading(&self) -> bool {
        // Relaxed: this is only a hint.
        self.reading_until.load(Relaxed) > self.cursor.get()
    }

    /// Wakes it, and the listeners that it may be waiting for.
    pub(super) fn wake_with_upstream(&self) {
        self.cursor.wake();
        self.status
            .upstream
            .iter()
            .for_each(|earlier| earlier.wake_with_upstream());
    }

    /// Makes it look at what has changed for it, before its next event.
    pub(crate) fn notify(&self) {
        self.cursor.flag_control();
        self.cursor.wake();
    }
}
