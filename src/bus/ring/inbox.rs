//! How events reach the backlog of a `DropNewest` listener on a bus with a [budget](super::budget).
//!
//! Such a listener reserves nothing in advance, since nobody knows what later events will weigh. Each
//! event is offered to its backlog after the post, and is kept if it fits. The backlog has a lock, which
//! a post only tries. So an event can leave the table before it has been offered. The eviction then puts
//! it in the listener's inbox, without a lock, and whoever next has the lock takes it from there.

use std::ptr::{NonNull, null_mut};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::Core;
use super::backlog::Backlog;
use super::block::{Block, Header};
use super::budget::weight_of;
use super::consumer::Consumer;
use super::cursors::Set;
use super::references::{BlockRef, OwnedBlockRef};
use crate::bus::sync::{AtomicPtr, AtomicU64, Statistic};

/// The `offered` of a listener that is offered nothing.
const CLOSED: u64 = u64::MAX;
/// Marks a pointer whose event is part of the inbox's weight. One can come before its poster has weighed it.
const WEIGHED: usize = 1;

pub(super) struct Inbox {
    /// Each event before this one has been added to the backlog or passed by. Only a thread with the
    /// backlog's lock writes it. Every access is Relaxed. With an old value, an event is put here in vain,
    /// or the listener is taken to be a whole depth behind and loses it.
    offered: AtomicU64,
    /// References to blocks, by sequence number modulo the length. Only a thread with the lock takes one.
    slots: Box<[AtomicPtr<Header>]>,
    /// How many there are, and what they weigh. They order nothing, so every access is Relaxed. An event is
    /// added to them once it is in its slot, so they can be below zero for a moment.
    count: Statistic,
    weight: AtomicU64,
}

impl Inbox {
    /// A closed inbox with room for `len` events. `None` means that memory has run out.
    pub(super) fn new(len: usize) -> Option<Self> {
        let mut slots = Vec::new();
        slots.try_reserve_exact(len).ok()?;
        slots.resize_with(len, || AtomicPtr::new(null_mut()));
        Some(Self {
            offered: AtomicU64::new(CLOSED),
            slots: slots.into(),
            count: Statistic::new(0),
            weight: AtomicU64::new(0),
        })
    }

    /// Call this with the backlog's lock.
    pub(super) fn open_at(&self, sequence: u64) {
        self.offered.store(sequence, Relaxed);
    }

    fn looks_occupied(&self) -> bool {
        self.count.load(Relaxed) as i64 > 0
    }

    fn slot(&self, sequence: u64) -> &AtomicPtr<Header> {
        &self.slots[(sequence % self.slots.len() as u64) as usize]
    }

    /// Whether an event has yet to be offered, and the listener is less than its depth behind it.
    fn awaits(&self, sequence: u64) -> bool {
        let ahead = sequence.checked_sub(self.offered.load(Relaxed));
        ahead.is_some_and(|ahead| ahead < self.slots.len() as u64)
    }

    /// Keeps a reference, if its event fits in the budget and its slot is free.
    fn put(&self, reference: BlockRef<'_>, budget: u64) {
        let block = reference.block();
        let (held, weight) = (self.weight.load(Relaxed), weight_of(block));
        if held as i64 > 0 && held + weight.unwrap_or(0) > budget {
            return;
        }
        let (slot, mark) = (self.slot(block.first()), weight.map_or(0, |_| WEIGHED));
        let pointer = block.pointer.as_ptr().map_addr(|address| address | mark);
        // Release: hands the block to the Acquire in `take_from_inbox`.
        if slot
            .compare_exchange(null_mut(), pointer, Release, Relaxed)
            .is_ok()
        {
            reference.into_raw();
            self.count.fetch_add(1, Relaxed);
            self.weight.fetch_add(weight.unwrap_or(0), Relaxed);
        }
    }
}

impl Core {
    /// Offers the events before `position` to each backlog that is not locked. The caller's claim has
    /// ended there, so once the bus has started, a listener that this misses starts no earlier.
    pub(super) fn fill_backlogs(&self, position: u64) {
        let fill = |owner: &Consumer| {
            let mut backlog = owner.backlog.try_lock().ok()?;
            // SAFETY: the cursor is this ring's, and the backlog is its owner's.
            unsafe { self.fill_backlog(owner, &mut backlog, position) };
            // A closed inbox may be about to be opened, at an earlier event.
            (owner.inbox.offered.load(Relaxed) != CLOSED).then_some(())
        };
        let mut are_filled = self.has_started();
        for (_, cursor) in self.cursors.in_set(Set::Weighed) {
            are_filled &= cursor.with_owner(fill).flatten().is_some();
        }
        if are_filled {
            // Relaxed: as with an inbox's `offered`.
            self.front.offered_to_all.store(position, Relaxed);
        }
    }

    /// Offers the events before `position` to a listener, if it is one that gets them this way.
    ///
    /// # Safety
    /// The listener is of this ring, and the backlog is its own.
    pub(super) unsafe fn fill_backlog(
        &self,
        consumer: &Consumer,
        backlog: &mut Backlog,
        position: u64,
    ) {
        let inbox = &consumer.inbox;
        let Some(budget) = self.budget() else {
            return;
        };
        let offered = inbox.offered.load(Relaxed);
        if offered == CLOSED {
            // SAFETY: the caller's promise. An eviction may have put an event there just as it closed.
            return unsafe { self.empty_inbox(inbox) };
        }
        backlog.forget_before(consumer.cursor.get());
        backlog.trim_to(budget);
        // Later events than these are never put in the inbox.
        let early = offered..position.min(offered + consumer.depth);
        for sequence in early
            .clone()
            .chain(early.end.max(offered).max(self.oldest_event())..position)
        {
            if backlog.len() as u64 >= consumer.depth {
                break;
            }
            // The table comes first, since an event is in the inbox before it leaves there.
            let in_table = self.hold(sequence..sequence + 1).map(|(block, _)| block);
            let is_it = |first| first == sequence;
            // SAFETY: the caller's promise.
            let in_inbox = || unsafe { self.take_from_inbox(inbox, inbox.slot(sequence), is_it) };
            if let Some(block) = in_table.or_else(in_inbox) {
                backlog.push(block, sequence..sequence + 1);
                backlog.trim_to(budget);
            }
        }
        if position > offered {
            inbox.offered.store(position, Relaxed);
        }
        for sequence in early.take_while(|_| inbox.looks_occupied()) {
            // SAFETY: the caller's promise.
            unsafe { self.take_from_inbox(inbox, inbox.slot(sequence), |first| first < position) };
        }
        // If every evicted event has been offered, what is left was put here late, in any slot.
        if inbox.looks_occupied() && position >= self.oldest_event() {
            // SAFETY: the caller's promise.
            unsafe { self.empty_inbox(inbox) };
        }
    }

    /// Offers a listener no more events, and gives up those in its inbox.
    ///
    /// # Safety
    /// As for `take_from_inbox`.
    pub(super) unsafe fn close_inbox(&self, inbox: &Inbox) {
        inbox.offered.store(CLOSED, Relaxed);
        // SAFETY: the caller's promise.
        unsafe { self.empty_inbox(inbox) };
    }

    /// Gives up the events that have been offered already, which is all of them once it is closed.
    ///
    /// # Safety
    /// As for `take_from_inbox`.
    unsafe fn empty_inbox(&self, inbox: &Inbox) {
        let offered = inbox.offered.load(Relaxed);
        for slot in inbox.slots.iter().take_while(|_| inbox.looks_occupied()) {
            // SAFETY: the caller's promise.
            unsafe { self.take_from_inbox(inbox, slot, |first| first < offered) };
        }
    }

    /// Takes the reference in a slot, if it is to a wanted event.
    ///
    /// # Safety
    /// The inbox is of a listener of this ring, and the caller has its backlog's lock.
    unsafe fn take_from_inbox(
        &self,
        inbox: &Inbox,
        slot: &AtomicPtr<Header>,
        is_wanted: impl Fn(u64) -> bool,
    ) -> Option<OwnedBlockRef> {
        // Acquire: takes the block from the Release in `Inbox::put`.
        let marked = slot.load(Acquire);
        let pointer = NonNull::new(marked.map_addr(|address| address & !WEIGHED))?;
        // SAFETY: the slot's reference keeps the block, and no other thread takes it.
        let block = unsafe { Block::new(pointer, &self.geometry) };
        is_wanted(block.first()).then(|| {
            // Relaxed: an empty slot hands nothing over.
            slot.store(null_mut(), Relaxed);
            inbox.count.fetch_sub(1, Relaxed);
            let weight = weight_of(block).filter(|_| marked.addr() & WEIGHED != 0);
            inbox.weight.fetch_sub(weight.unwrap_or(0), Relaxed);
            let mut owned = OwnedBlockRef::new(&self.table.store, None);
            // SAFETY: this thread has taken the reference, which is to a block of this ring.
            unsafe { owned.set_raw(Some(pointer)) };
            owned
        })
    }

    /// Puts an event that is about to leave the table in the inbox of each listener that wants it.
    pub(super) fn save_for_inboxes(&self, sequence: u64, budget: u64) {
        if sequence < self.front.offered_to_all.load(Relaxed) {
            return;
        }
        for (_, cursor) in self.cursors.in_set(Set::Weighed) {
            cursor.with_owner(|owner| {
                let awaited = owner
                    .inbox
                    .awaits(sequence)
                    .then(|| self.table.get(sequence));
                if let Some(reference) = awaited.flatten() {
                    owner.inbox.put(reference, budget);
                }
            });
        }
    }
}
