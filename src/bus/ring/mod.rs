//! The ring: where events lie between their post and their drop.
//!
//! A post claims a sequence number at the [`tail`], finds that number's [`block`] in the [`table`],
//! writes the event there and stamps it. Each listener has a [`reader`], which follows the stamps and
//! moves the listener's cursor. Posts do nothing for any one listener. They only stay within
//! [`room`] of the slowest lossless cursor, and take old blocks out of the table. A listener that
//! needs a block for longer holds a reference to it, in its [`backlog`].
//!
//! There is one lock, around the [`consumers`]. Attaching, detaching, statistics and [`sweep`]s take
//! it, and ordinary posts never do. `docs/protocol.md` explains the whole.
//!
//! This module holds all of the crate's `unsafe` code. What it offers the rest of the bus is safe.

#![allow(unsafe_code)]

mod accounting;
mod backlog;
mod block;
mod budget;
mod buffer;
mod cache_trial;
mod consumer;
mod consumers;
mod contention;
mod cursors;
mod eviction;
mod fence;
mod garbage;
mod inbox;
mod pin_cache;
mod post;
mod poster;
mod reader;
mod references;
mod room;
mod slabs;
mod slot;
mod sole;
mod stack;
mod store;
mod sweep;
mod sys;
mod table;
mod tail;
mod vital;
mod window;

use std::marker::PhantomData;
use std::mem::needs_drop;
use std::ops::Deref;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::{Arc, Weak};

pub(crate) use accounting::Counts;
pub(crate) use buffer::Buffer;
pub(crate) use consumer::{Consumer, Kind, Plan};
pub(crate) use post::Events;
pub(crate) use poster::Poster;
pub(crate) use reader::{Next, Reader, Run};
pub(crate) use room::{Priority, Refusal};
pub(crate) use sole::Sole;

use super::callback::BusId;
use super::semaphore::Semaphore;
use super::sync::{
    AtomicBool, AtomicU32, AtomicU64, AtomicUsize, IS_MODEL, Mutex, Padded, Statistic,
};
use super::wait::WaitList;
use super::warnings::{SharedThrottle, Warnings};
use super::{BuildError, MAX_CAPACITY, MAX_RING_BYTES};
use block::Geometry;
use budget::Budget;
use cache_trial::CacheTrial;
use consumers::Consumers;
use cursors::Cursors;
use slabs::Slabs;
use store::Store;
use sys::Memory;
use table::Table;
use tail::Tail;

/// The most events that a listener may be behind beyond its capacity, and the longest block.
const MAX_SLACK: usize = 1024;
/// Events without a destructor keep nothing alive, so their blocks can be this many times the slack. A
/// small ring would otherwise spend most of its time on opening blocks.
const SLACKS_IN_A_BLOCK: usize = if IS_MODEL { 2 } else { 8 };
/// Large events get shorter blocks, because a stuck listener pins a whole one.
const MAX_BLOCK_BYTES: usize = 64 << 10;
/// The length of a block in a ring that is one of thousands.
const COMPACT_BLOCK_LEN: usize = 8;
/// Beyond the window: the open block, the next one, and some for posters that are suspended.
const SPARE_BLOCKS: usize = 6;

pub(crate) type Weigh<E> = Box<dyn Fn(&E) -> usize + Send + Sync>;

/// What a ring is built from.
pub(crate) struct Settings<E> {
    pub(crate) capacity: usize,
    pub(crate) history: usize,
    pub(crate) budget: Option<(usize, Weigh<E>)>,
    /// Set for a topic's ring, which allocates as its backlog grows and warns along with the others.
    pub(crate) topic: Option<Topic>,
}

pub(crate) struct Topic {
    pub(crate) throttle: SharedThrottle,
    /// This is dropped with the ring, and takes the topic off its list.
    pub(crate) listing: Box<dyn Send + Sync>,
}

/// A ring of `E`s. Most of its work does not depend on the type, and is done by its [`Core`].
pub(crate) struct Ring<E> {
    core: Core,
    weigh: Option<Weigh<E>>,
    /// Events go in and come out, so the type is invariant. `new` asks that they are `Send` and `Sync`.
    events: PhantomData<fn(E) -> E>,
    _listing: Option<Box<dyn Send + Sync>>,
}

pub(crate) struct Core {
    front: Padded<Front>,
    rear: Padded<Rear>,
    geometry: Geometry,
    table: Table,
    cursors: Cursors,
    pub(crate) capacity: u64,
    /// How many events a listener may be behind: its capacity, and some slack.
    pub(crate) depth: u64,
    /// The most events that a reader takes or reserves at a time: a block, but no more than the slack.
    segment: u64,
    /// How many events are accepted before the start.
    early_limit: u64,
    pub(crate) history: u64,
    budget: Option<Budget>,
    is_compact: bool,
    /// For a ring whose blocks are large enough to time.
    cache_trial: Option<Box<Padded<CacheTrial>>>,
    started: AtomicBool,
    has_had_vital: AtomicBool,
    /// How many flushes are under way.
    flushes: AtomicU32,
    /// While there are no listeners, none that has left is owed an event from this one on.
    unowed_from: AtomicU64,
    pub(crate) warnings: Warnings,
}

/// What posters write.
struct Front {
    tail: Tail,
    /// No lossless listener's backlog starts before this.
    floor: AtomicU64,
    /// The number of the lossless cursor that was last found lowest.
    laggard: AtomicUsize,
    /// Every block before this one has left the table, or is leaving it.
    oldest_block: AtomicU64,
    /// Every block before this one has been seen to have left it.
    vacated_before: Statistic,
    /// On a bus with a budget, no event before this one has to be put in an [`inbox`].
    offered_to_all: AtomicU64,
}

/// What listeners, and posts that have to wait, write.
pub(crate) struct Rear {
    consumers: Mutex<Consumers>,
    /// No listener needs the table's events before this one.
    passed: AtomicU64,
    /// When the position gets here, napping listeners are woken.
    wake_nappers_at: Statistic,
    /// If this event is pushed out of the window, a listener may have lost it unreported.
    watched: Statistic,
    /// Posts that wait for a lossless listener, and vital ones that wait for a dropping listener.
    pub(crate) room: Semaphore,
    pub(crate) vital_room: Semaphore,
    pub(crate) refused: Statistic,
    /// How many listeners there are that nap. The more there are, the longer each nap is.
    pub(crate) nappers: Statistic,
    /// How many posts are in the middle of waking a crowd of listeners.
    pub(crate) waking_crowd: Statistic,
    /// Flushes that wait for the start.
    pub(crate) start_watchers: WaitList,
}

impl<E: Send + Sync + 'static> Ring<E> {
    pub(crate) fn new(settings: Settings<E>) -> Result<Arc<Self>, BuildError> {
        let Settings {
            capacity,
            history,
            budget,
            topic,
        } = settings;
        let bytes = check_size::<E>(capacity, history)?;
        let slack = power_of_two_within(capacity / 2, MAX_SLACK);
        let early_limit = capacity.next_multiple_of(slack);
        let depth = early_limit + slack;
        let is_compact = topic.is_some();
        let (throttle, listing) = topic.map(|topic| (topic.throttle, topic.listing)).unzip();
        let fitting = MAX_BLOCK_BYTES / size_of::<E>().max(1);
        let block_len = match budget {
            Some((0, _)) => return Err(BuildError::ZeroBudget),
            // A listener then pins exactly the events that it needs, whatever they weigh.
            Some(_) => 1,
            None if is_compact => slack.min(COMPACT_BLOCK_LEN),
            None if needs_drop::<E>() => power_of_two_within(fitting, slack),
            None => power_of_two_within(fitting, MAX_SLACK.min(SLACKS_IN_A_BLOCK * slack)),
        };
        let window = (depth + history).div_ceil(block_len);
        let (blocks, growth) = match is_compact {
            true => (2, Memory::Heap),
            false => (window + SPARE_BLOCKS, Memory::Pages),
        };
        // A `DropNewest` listener reserves blocks as far ahead as the window reaches back.
        let table = Geometry::new::<E>(block_len)
            .and_then(|geometry| Slabs::new(geometry, blocks, growth))
            .and_then(|slabs| Table::new(Store::new(slabs), 2 * window + 4))
            .ok_or(BuildError::OutOfMemory { bytes })?;
        let (budget, weigh) = budget
            .map(|(limit, weigh)| (Budget::new(limit), weigh))
            .unzip();
        let is_timed = block_len * size_of::<E>() >= MAX_BLOCK_BYTES / 4;
        let cache_trial = is_timed.then(|| Box::new(Padded::new(CacheTrial::new())));
        Ok(Arc::new_cyclic(|this: &Weak<Self>| Self {
            weigh,
            events: PhantomData,
            _listing: listing,
            core: Core {
                front: Padded::new(Front {
                    tail: Tail::new(!is_compact && budget.is_none()),
                    floor: AtomicU64::new(0),
                    laggard: AtomicUsize::new(0),
                    oldest_block: AtomicU64::new(0),
                    vacated_before: Statistic::new(0),
                    offered_to_all: AtomicU64::new(0),
                }),
                rear: Padded::new(Rear {
                    consumers: Mutex::new(Consumers::default()),
                    passed: AtomicU64::new(0),
                    wake_nappers_at: Statistic::new(u64::MAX),
                    watched: Statistic::new(u64::MAX),
                    room: Semaphore::new(),
                    vital_room: Semaphore::new(),
                    refused: Statistic::new(0),
                    nappers: Statistic::new(0),
                    waking_crowd: Statistic::new(0),
                    start_watchers: WaitList::new(),
                }),
                geometry: *table.store.geometry(),
                table,
                cursors: Cursors::default(),
                capacity: capacity as u64,
                depth: depth as u64,
                segment: block_len.min(slack) as u64,
                early_limit: early_limit as u64,
                history: history as u64,
                budget,
                is_compact,
                cache_trial,
                started: AtomicBool::new(false),
                has_had_vital: AtomicBool::new(false),
                flushes: AtomicU32::new(0),
                unowed_from: AtomicU64::new(0),
                warnings: Warnings::new(this.clone(), throttle),
            },
        }))
    }
}

/// Refuses a ring that is empty or too large, and returns about how many bytes it takes.
pub(crate) fn check_size<E>(capacity: usize, history: usize) -> Result<u64, BuildError> {
    let events = capacity.saturating_add(history);
    let bytes = (events as u64).saturating_mul(size_of::<E>() as u64 + 1);
    if capacity == 0 {
        Err(BuildError::ZeroCapacity)
    } else if events > MAX_CAPACITY || bytes > MAX_RING_BYTES {
        Err(BuildError::TooLarge {
            capacity: events,
            bytes,
        })
    } else {
        Ok(bytes)
    }
}

/// The largest power of two up to `wanted`, from 1 to `most`.
fn power_of_two_within(wanted: usize, most: usize) -> usize {
    1 << wanted.clamp(1, most).ilog2()
}

impl<E> Deref for Ring<E> {
    type Target = Core;

    #[inline(always)]
    fn deref(&self) -> &Core {
        &self.core
    }
}

impl Core {
    pub(crate) fn id(&self) -> BusId {
        self.table.store.id()
    }

    pub(crate) fn rear(&self) -> &Rear {
        &self.rear
    }

    /// How many events have been accepted.
    #[inline]
    pub(crate) fn position(&self) -> u64 {
        self.front.tail.position()
    }

    pub(crate) fn has_started(&self) -> bool {
        // Acquire: takes the early listeners from the Release in `start`.
        self.started.load(Acquire)
    }

    fn has_destructor(&self) -> bool {
        self.geometry.destructor.is_some()
    }

    /// Returns the position that the flush has to reach. Call `end_flush` afterwards.
    pub(crate) fn begin_flush(&self) -> u64 {
        // Relaxed: the tail publishes it to whoever reads a later event.
        self.flushes.fetch_add(1, Relaxed);
        self.consumers().position(|| self.front.tail.update(0, 0))
    }

    pub(crate) fn wake_nappers(&self) {
        self.cursors.wake(cursors::Set::Napping);
    }

    pub(crate) fn end_flush(&self) {
        self.flushes.fetch_sub(1, Relaxed);
    }
}
