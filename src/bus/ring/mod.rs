//! The ring: blocks of slots, claimed through one tail word and fanned out to listeners by block.
//!
//! `docs/protocol.md` explains the whole. This module and the semaphore hold all the `unsafe` code;
//! what they offer the rest of the bus is safe.

#![allow(unsafe_code)]

mod ledger;
mod open;
mod post;
mod reader;
mod reclaim;
mod roster;
mod run;
mod seat;
mod slots;
mod store;
mod tail;
mod turn;

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, Release};

use crossbeam_utils::CachePadded;

pub(crate) use post::{Claim, Refusal};
pub(crate) use reader::{Next, Reader};
pub(crate) use run::Run;
pub(crate) use seat::{FlushRequest, Seat, SeatPlan};

use super::contain::BusId;
use super::semaphore::Semaphore;
use super::sync::AtomicU64;
use super::{BuildError, MAX_CAPACITY, MAX_RING_BYTES};
use roster::Roster;
use slots::Slots;
use store::Store;
use tail::Tail;
use turn::Turn;

/// Larger blocks spread the cost of fan-out over more events; smaller ones free room sooner.
const MAX_BLOCK_LEN: usize = 1024;
/// A listener may fall one block further behind than its capacity, so a block is at most this share.
const MIN_BLOCKS: usize = 2;
/// Beyond a full queue: the block in hand, one being let go, one being emptied, and one being opened.
const SPARE_BLOCKS: usize = 4;
/// Far enough ahead for a line to cross the machine before a post needs it.
const PREFETCH_BYTES: usize = 2048;

pub(crate) struct Ring<E> {
    tail: CachePadded<AtomicU64>,
    roster: CachePadded<Turn<Roster>>,
    store: Store<E>,
    /// How many blocks a listener's queue holds.
    queue_len: usize,
    /// How many slots ahead of itself a post fetches lines.
    prefetch_distance: usize,
    pub(crate) capacity: usize,
    /// Signalled for sleeping readers: by a post, and after `Seat::call_attention`.
    pub(crate) data: Arc<Semaphore>,
    /// How many flushes are under way.
    flushes: AtomicU64,
    /// Signalled when payloads have been dropped.
    reclaimed: Arc<Semaphore>,
}

impl<E> Ring<E> {
    pub(crate) fn new(capacity: usize) -> Result<Self, BuildError> {
        let bytes = (capacity as u64).saturating_mul(Slots::<E>::BYTES_EACH as u64);
        if capacity == 0 {
            return Err(BuildError::ZeroCapacity);
        } else if capacity > MAX_CAPACITY || bytes > MAX_RING_BYTES {
            return Err(BuildError::TooLarge { capacity, bytes });
        }
        let block_len = 1 << (capacity / MIN_BLOCKS).clamp(1, MAX_BLOCK_LEN).ilog2();
        let queue_len = capacity.div_ceil(block_len);
        let store = Store::new(block_len, queue_len + SPARE_BLOCKS);
        let store = store.map_err(|_| BuildError::OutOfMemory { bytes })?;
        let first = store.take_free();
        // Held by the tail, and for listeners that attach before the start.
        let tail = store.prepare(first, 0, 2);
        Ok(Self {
            tail: CachePadded::new(AtomicU64::new(tail.0)),
            roster: CachePadded::new(Turn::new(Roster::new(first, queue_len + SPARE_BLOCKS))),
            store,
            queue_len,
            prefetch_distance: (PREFETCH_BYTES / size_of::<E>().max(1)).clamp(1, block_len),
            capacity,
            data: Semaphore::new(),
            flushes: AtomicU64::new(0),
            reclaimed: Semaphore::new(),
        })
    }

    pub(crate) fn id(&self) -> BusId {
        BusId(std::ptr::from_ref(self).addr())
    }

    /// The tail as of some recent moment. In the turn its block, and `CLOSED`, are current.
    #[inline]
    fn peek(&self) -> Tail {
        // Relaxed: no caller reads memory on the strength of it.
        Tail(self.tail.load(Relaxed))
    }

    /// How many events had been accepted when `tail` was read, in this turn.
    fn position_at(&self, roster: &Roster, tail: Tail) -> u64 {
        roster
            .end
            .unwrap_or(roster.open_base + tail.offset().min(self.store.block_len) as u64)
    }

    /// The position, read so that whoever sees the stamp of a later event also sees what this thread
    /// has written so far.
    fn position_with_news(&self, roster: &Roster) -> u64 {
        // Release: pairs with the Acquire in `advance`, whose poster passes it on with its stamp.
        self.position_at(roster, Tail(self.tail.fetch_add(0, Release)))
    }

    /// Returns the flush's target. Call `end_flush` afterwards.
    pub(crate) fn begin_flush(&self) -> u64 {
        // Relaxed: `position_with_news` publishes it.
        self.flushes.fetch_add(1, Relaxed);
        self.roster.with(|roster| self.position_with_news(roster))
    }

    pub(crate) fn end_flush(&self) {
        self.flushes.fetch_sub(1, Relaxed);
    }

    fn position(&self, roster: &Roster) -> u64 {
        self.position_at(roster, self.peek())
    }
}

impl<E> Drop for Ring<E> {
    fn drop(&mut self) {
        // Whoever was in mid-post when these were let go has finished by now.
        self.bury_orphans();
    }
}
