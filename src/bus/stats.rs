//! What a bus reports about itself and its listeners.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use super::Overflow;

/// A bus's counts at one moment: its statistics while it runs, and its report once it has stopped.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct BusStats {
    /// The events accepted so far.
    pub accepted: u64,
    /// The listeners and receivers, in the order they attached. Detached ones leave once they end.
    pub listeners: Vec<ListenerStats>,
}

impl BusStats {
    /// The first listener with this name.
    pub fn listener(&self, name: &str) -> Option<&ListenerStats> {
        self.listeners.iter().find(|listener| listener.name == name)
    }
}

/// One listener's counts at one moment.
///
/// `delivered + dropped + lag` is always the number of events accepted while it was attached.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ListenerStats {
    /// The name it was attached with.
    pub name: String,
    /// What happens when it is full.
    pub overflow: Overflow,
    /// Where it is in its life.
    pub state: ListenerState,
    /// The events it has finished with, including those it filtered out or panicked on.
    pub delivered: u64,
    /// The events it will never see: lost to its overflow policy, or `abandoned`.
    pub dropped: u64,
    /// The part of `dropped` that was its backlog when it was given up on, or its receiver was dropped.
    pub abandoned: u64,
    /// How often one of its callbacks, or its filter, has panicked.
    pub panics: u64,
    /// The events it has yet to finish with.
    pub lag: u64,
    /// The highest `lag` seen. It is sampled before each run of events, whenever the listener is full,
    /// and whenever statistics are read.
    pub max_lag: u64,
    /// The time its thread has spent on events, read off the clock once for each run. Zero for a receiver.
    pub busy: Duration,
    /// What its latest [`on_flush`](crate::Listener::on_flush) returned, if that was an error.
    pub flush_error: Option<Arc<io::Error>>,
}

/// Where a listener is in its life.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ListenerState {
    /// It is owed every event that is accepted.
    Attached,
    /// It was detached, or the bus has stopped, and it is finishing its backlog.
    Draining,
    /// It will run no more.
    Ended,
    /// It missed a deadline. When its callback returns, it is told of the gap and ends.
    GivenUp,
}
