//! Who is attached, and the changes to that: attach, start, detach, stop, giving up and leaving.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::sync::{Arc, OnceLock};

use super::backlog::Backlog;
use super::consumer::{Consumer, Kind, Plan};
use super::cursors::Set;
use super::inbox::Inbox;
use super::references::OwnedBlockRef;
use super::table::NotInstalled;
use super::tail::{CLOSED, NO_LISTENERS};
use super::vital::VitalLog;
use super::{Core, Reader, Ring};
use crate::bus::sync::{Mutex, MutexGuard, Statistic, lock};
use crate::bus::warnings::LossReport;
use crate::bus::{AttachError, DepartedStats, Overflow, StartError};

/// What the ring's lock guards.
#[derive(Default)]
pub(super) struct Consumers {
    /// By id. Those that the stop or a failure ended stay here, for the statistics.
    pub(super) entries: BTreeMap<u64, Box<Entry>>,
    /// The `needs_from` and the id of each entry that has one.
    pub(super) by_need: BTreeSet<(u64, u64)>,
    next_id: u64,
    /// How many entries are owed every new event, and how many of all have a dropping policy.
    pub(super) attached: usize,
    pub(super) dropping: usize,
    /// How many blocks the listeners on threads can hold outside the window.
    spare_blocks: usize,
    /// How many events were accepted in all, once the bus has stopped.
    pub(super) end: Option<u64>,
    /// Sweeps have gone over the events before this one.
    pub(super) swept: u64,
    /// A flush has seen that all the events before this one are gone.
    pub(super) released: u64,
    pub(super) vital: VitalLog,
    pub(super) departed: DepartedStats,
    /// What departed listeners lost, and no warning has told of.
    pub(super) unreported: LossReport,
    /// Losses were reported lately, so none is looked for.
    pub(super) is_quiet: bool,
}

pub(super) struct Entry {
    pub(super) consumer: Arc<Consumer>,
    /// The first event that it is owed.
    pub(super) start: u64,
    /// The first that it is not owed, once it is detached or the bus has stopped.
    pub(super) end: Option<u64>,
    /// It reads no event before this one. `None` once it reads no more at all.
    pub(super) needs_from: Option<u64>,
    /// If it holds all the blocks that it is going to read, where their events end.
    pub(super) holds_until: Option<u64>,
    /// Its cursor less this is how many events it has been delivered.
    pub(super) delivered_offset: u64,
    /// The events in the gaps that it has passed.
    pub(super) skipped: u64,
    /// How many of its lost events a warning has told of.
    pub(super) reported: u64,
    /// It gets no more events. Those that it is still owed count as dropped.
    pub(super) abandoned: bool,
    /// It leaves the list when it ends.
    pub(super) departs: bool,
}

impl Consumers {
    pub(super) fn entry(&mut self, consumer: &Consumer) -> Option<&mut Entry> {
        let entry = self.entries.get_mut(&consumer.id)?;
        std::ptr::eq(&*entry.consumer, consumer).then_some(entry)
    }

    /// The position, which `read` gets from the tail unless the bus has stopped.
    pub(super) fn position(&self, read: impl FnOnce() -> u64) -> u64 {
        self.end.unwrap_or_else(read)
    }

    /// Moves a consumer's need up to its cursor.
    pub(super) fn refresh(&mut self, id: u64) {
        let Some(entry) = self.entries.get_mut(&id) else {
            return;
        };
        let cursor = entry.consumer.cursor.get();
        if let Some(old) = entry.needs_from.filter(|&old| old < cursor) {
            entry.needs_from = Some(cursor);
            self.by_need.remove(&(old, id));
            self.by_need.insert((cursor, id));
        }
    }

    pub(super) fn refresh_all(&mut self) {
        let ids = Vec::from_iter(self.by_need.iter().map(|&(_, id)| id));
        ids.into_iter().for_each(|id| self.refresh(id));
    }

    /// Each consumer that may still read, with the first event that it needs. The lowest comes first.
    pub(super) fn needs(&self) -> impl Iterator<Item = (u64, &Entry)> {
        self.by_need
            .iter()
            .map(|(from, id)| (*from, &*self.entries[id]))
    }

    /// Those of `needs` that are owed vital events from `sequence` on.
    pub(super) fn needing_vital(&self, sequence: u64) -> impl Iterator<Item = (u64, &Consumer)> {
        let is_owed =
            move |entry: &Entry| !entry.abandoned && entry.end.is_none_or(|end| end > sequence);
        let owed = self.needs().filter(move |(_, entry)| is_owed(entry));
        owed.map(|(from, entry)| (from, &*entry.consumer))
    }

    fn all(&self) -> Vec<Arc<Consumer>> {
        self.entries
            .values()
            .map(|entry| Arc::clone(&entry.consumer))
            .collect()
    }
}

impl<E> Ring<E> {
    pub(crate) fn attach(self: &Arc<Self>, plan: Plan) -> Result<Reader<E>, AttachError> {
        let consumer = self.add_consumer(plan)?;
        // SAFETY: the consumer has just been attached to this ring, and has no other reader.
        Ok(unsafe { Reader::new(Arc::clone(self), consumer) })
    }
}

impl Core {
    pub(super) fn consumers(&self) -> MutexGuard<'_, Consumers> {
        lock(&self.rear.consumers)
    }

    /// How many blocks a listener can hold outside the window. Receivers may be thousands, so their
    /// blocks are allocated only when they are needed.
    fn spare_blocks_for(&self, kind: Kind, overflow: Overflow) -> usize {
        match overflow {
            _ if kind != Kind::Threads || self.is_compact => 0,
            Overflow::Block => 0,
            Overflow::DropOldest => 1,
            Overflow::DropNewest => (self.depth / self.segment) as usize + 1,
        }
    }

    fn add_consumer(&self, plan: Plan) -> Result<Arc<Consumer>, AttachError> {
        let Plan {
            name,
            overflow,
            kind,
            from_history,
            status,
        } = plan;
        if overflow != Overflow::Block || !status.upstream.is_empty() {
            self.warnings.start().map_err(AttachError::Spawn)?;
        }
        let mut consumers = self.consumers();
        if consumers.end.is_some() {
            return Err(AttachError::Stopped);
        }
        let spare_blocks = consumers.spare_blocks + self.spare_blocks_for(kind, overflow);
        self.table
            .store
            .slabs
            .reserve(spare_blocks)
            .ok_or(AttachError::OutOfMemory)?;
        let has_started = self.has_started();
        let history = if from_history && has_started {
            self.history
        } else {
            0
        };
        let depth = self.depth + history;
        let is_weighed = overflow == Overflow::DropNewest && self.budget.is_some();
        let room = if is_weighed { depth as usize } else { 0 };
        let (backlog, inbox) = Backlog::new(room)
            .zip(Inbox::new(room))
            .ok_or(AttachError::OutOfMemory)?;
        let consumer = Arc::new(Consumer {
            id: consumers.next_id,
            name,
            overflow,
            kind,
            depth,
            // SAFETY: this thread holds the lock, as every caller does.
            cursor: unsafe { self.cursors.take() },
            reading_until: Statistic::new(0),
            reserved_until: Statistic::new(0),
            backlog: Mutex::new(backlog),
            inbox,
            last_counts: OnceLock::new(),
            status,
        });
        let cursor = &consumer.cursor;
        cursor.set_owner(Some(Arc::clone(&consumer)));
        match overflow {
            Overflow::Block => cursor.join(Set::Lossless),
            _ if is_weighed => cursor.join(Set::Weighed),
            _ => {}
        }
        // A post that has not seen the cursor stays within a floor that lies before this position.
        let position = self.front.tail.update(0, NO_LISTENERS);
        let live_from = cursor.finish_attaching(if has_started { position } else { 0 });
        let start = self.hold_history(&consumer, live_from.saturating_sub(history)..live_from);
        // SAFETY: it has read nothing yet, and never reads before its start.
        unsafe { cursor.set(start) };
        if is_weighed {
            let _backlog = lock(&consumer.backlog);
            consumer.inbox.open_at(live_from);
        }
        let entry = Entry {
            consumer: Arc::clone(&consumer),
            start,
            end: None,
            needs_from: Some(start),
            holds_until: (overflow == Overflow::DropNewest && !is_weighed).then_some(live_from),
            delivered_offset: start,
            skipped: 0,
            reported: 0,
            abandoned: false,
            departs: false,
        };
        consumers.entries.insert(consumer.id, Box::new(entry));
        consumers.by_need.insert((start, consumer.id));
        consumers.next_id += 1;
        consumers.attached += 1;
        consumers.dropping += usize::from(overflow != Overflow::Block);
        consumers.spare_blocks = spare_blocks;
        // SAFETY: the tail was there while this thread held the lock, which planning a sweep takes.
        unsafe { self.reserve_blocks_from(&mut consumers, &consumer, live_from) };
        self.watch_dropping_listeners(&consumers, 0);
        Ok(consumer)
    }

    /// Sets a new consumer up to read as much of `history` as is left, and returns its first event.
    fn hold_history(&self, consumer: &Consumer, history: Range<u64>) -> u64 {
        let mut backlog = lock(&consumer.backlog);
        if consumer.overflow == Overflow::DropOldest {
            backlog.table_from = history.start.max(self.oldest_event()).min(history.end);
            return backlog.table_from;
        } else if consumer.overflow == Overflow::Block {
            backlog.table_from = history.end;
        }
        // The newest first, so that posts can only take away the oldest.
        let held: Vec<_> = self
            .segments_of(history.clone())
            .rev()
            .map_while(|events| self.hold(events))
            .collect();
        let start = held.last().map_or(history.end, |(_, events)| events.start);
        held.into_iter()
            .rev()
            .for_each(|(block, events)| backlog.push(block, events));
        start
    }

    /// Cuts a range of events at the ends of segments.
    pub(super) fn segments_of(
        &self,
        events: Range<u64>,
    ) -> impl DoubleEndedIterator<Item = Range<u64>> {
        let shift = self.segment.trailing_zeros();
        let numbers = match events.is_empty() {
            true => 0..0,
            false => events.start >> shift..((events.end - 1) >> shift) + 1,
        };
        numbers.map(move |number| {
            (number << shift).max(events.start)..((number + 1) << shift).min(events.end)
        })
    }

    /// Takes a reference to the block of these events, if it is in the table.
    pub(super) fn hold(&self, events: Range<u64>) -> Option<(OwnedBlockRef, Range<u64>)> {
        let block = self.table.get(self.geometry.number_of(events.start))?;
        Some((OwnedBlockRef::new(&self.table.store, Some(block)), events))
    }

    /// Gives a `DropNewest` consumer as many more segments as it has room for. It has lost the events
    /// that were posted after its earlier ones ran out.
    pub(super) fn reserve_blocks(&self, consumer: &Consumer) {
        let mut consumers = self.consumers();
        let position = if self.has_started() {
            self.position()
        } else {
            0
        };
        // SAFETY: sweeps are planned under the lock, and end at the position or before it.
        unsafe { self.reserve_blocks_from(&mut consumers, consumer, position) };
    }

    /// # Safety
    /// The tail has reached `position`, and no sweep has been planned that goes beyond it.
    unsafe fn reserve_blocks_from(
        &self,
        consumers: &mut Consumers,
        consumer: &Consumer,
        position: u64,
    ) {
        let entry = consumers
            .entry(consumer)
            .filter(|entry| entry.end.is_none());
        let Some(until) = entry.and_then(|entry| entry.holds_until.as_mut()) else {
            return;
        };
        let mut backlog = lock(&consumer.backlog);
        backlog.forget_before(consumer.cursor.get());
        // History that begins inside a segment, and ends inside another, takes up two more.
        let most =
            (consumer.depth / self.segment) as usize + 2 * usize::from(consumer.depth > self.depth);
        let horizon = position + self.depth;
        while backlog.len() < most && *until < horizon {
            let first = position.max(*until);
            let events = first..(first + 1).next_multiple_of(self.segment);
            // SAFETY: `first` is less than the depth ahead of the position.
            let installed = unsafe { self.install(self.geometry.number_of(first)) };
            if matches!(installed, Err(NotInstalled::OutOfMemory)) {
                break;
            }
            *until = events.end;
            self.hold(events)
                .into_iter()
                .for_each(|(block, events)| backlog.push(block, events));
        }
    }

    pub(crate) fn start(&self) -> Result<(), StartError> {
        let consumers = self.consumers();
        if consumers.end.is_some() {
            return Err(StartError::Stopped);
        } else if self.has_started() {
            return Err(StartError::AlreadyStarted);
        }
        // Release: hands the early listeners to the Acquire in `has_started`.
        self.started.store(true, Release);
        self.note_if_no_listeners(&consumers);
        let early = consumers.all();
        drop(consumers);
        early.iter().for_each(|consumer| consumer.notify());
        self.rear.start_watchers.wake_all();
        self.sweep(None);
        Ok(())
    }

    /// With no listener left, has posters drop their events, since nobody else would.
    fn note_if_no_listeners(&self, consumers: &Consumers) {
        if consumers.attached == 0
            && self.has_destructor()
            && self.history == 0
            && self.has_started()
        {
            // Relaxed: the flag publishes it.
            self.unowed_from.store(self.position(), Relaxed);
            self.front.tail.update(NO_LISTENERS, 0);
        }
    }

    /// Refuses all further posts, and tells every consumer where its events end. Returns them all.
    pub(crate) fn close(&self) -> Vec<Arc<Consumer>> {
        let mut consumers = self.consumers();
        let all = consumers.all();
        if consumers.end.is_none() {
            let end = self.front.tail.update(CLOSED, 0);
            // Release: as in `start`.
            self.started.store(true, Release);
            (consumers.end, consumers.attached) = (Some(end), 0);
            for entry in consumers.entries.values_mut() {
                entry.end.get_or_insert(end);
            }
            drop(consumers);
            all.iter().for_each(|consumer| consumer.notify());
            self.rear.start_watchers.wake_all();
            self.refuse_waiting_posts();
        }
        all
    }

    /// Ends what a consumer is owed here and now. It goes on to read up to that end, and holds up no
    /// post meanwhile. With `departs`, it leaves the statistics once it has ended.
    pub(crate) fn detach(&self, consumer: &Consumer, departs: bool) {
        let mut consumers = self.consumers();
        let is_running = consumers.end.is_none();
        let Some(entry) = consumers.entry(consumer).filter(|_| is_running) else {
            return;
        };
        entry.departs |= departs;
        if entry.end.is_none() {
            // A reader that finds a later event sees the flag, and stops short of that event.
            consumer.cursor.flag_control();
            let end = self.front.tail.update(0, 0);
            let mut backlog = lock(&consumer.backlog);
            if entry.needs_from.is_some() {
                let kept_from = match consumer.overflow {
                    Overflow::DropOldest => end.saturating_sub(consumer.depth),
                    _ => 0,
                };
                let unread = backlog.table_from.max(consumer.cursor.get()).max(kept_from)..end;
                let held = self
                    .segments_of(unread)
                    .filter_map(|events| self.hold(events));
                held.for_each(|(block, events)| backlog.push(block, events));
            }
            // SAFETY: it has an entry here, and this is its backlog.
            unsafe {
                self.fill_backlog(consumer, &mut backlog, end);
                self.close_inbox(&consumer.inbox);
            }
            backlog.cut_off_at(end);
            drop(backlog);
            entry.end = Some(end);
            entry.holds_until = Some(entry.holds_until.map_or(end, |until| until.min(end)));
            consumer.cursor.leave(Set::Lossless);
            consumers.attached -= 1;
            self.note_if_no_listeners(&consumers);
        }
        self.remove_if_departed(&mut consumers, consumer);
        drop(consumers);
        consumer.cursor.wake();
        self.admit_waiting_posts();
    }

    /// Counts all that a detached or stopped consumer is still owed as dropped.
    pub(crate) fn abandon(&self, consumer: &Consumer) {
        let mut consumers = self.consumers();
        self.settle_losses(&mut consumers, consumer);
        if let Some(entry) = consumers
            .entry(consumer)
            .filter(|entry| entry.end.is_some())
        {
            (entry.abandoned, entry.holds_until) = (true, entry.holds_until.or(entry.end));
            let mut backlog = lock(&consumer.backlog);
            // SAFETY: it has an entry here, and this thread has its backlog's lock.
            unsafe { self.close_inbox(&consumer.inbox) };
            backlog.cut_off_at(0);
        }
        drop(consumers);
        consumer.notify();
        self.admit_waiting_vital_posts();
    }

    /// Takes a consumer off the ring, and returns the first event that it needed.
    ///
    /// # Safety
    /// The consumer is of this ring. Unless it `still_borrows`, it reads no event again.
    pub(super) unsafe fn leave(&self, consumer: &Consumer, still_borrows: bool) -> u64 {
        let mut consumers = self.consumers();
        let needed_from = consumers
            .entry(consumer)
            .and_then(|entry| entry.needs_from.take_if(|_| !still_borrows));
        consumers
            .by_need
            .remove(&(needed_from.unwrap_or(u64::MAX), consumer.id));
        consumers.spare_blocks -= self.spare_blocks_for(consumer.kind, consumer.overflow);
        consumers.dropping -= usize::from(consumer.overflow != Overflow::Block);
        self.remove_if_departed(&mut consumers, consumer);
        drop(consumers);
        [Set::Lossless, Set::Weighed]
            .into_iter()
            .for_each(|set| consumer.cursor.leave(set));
        consumer.cursor.set_owner(None);
        let _backlog = lock(&consumer.backlog);
        // SAFETY: the caller's promise, and this thread has the lock. Evictions no longer find the inbox.
        unsafe { self.close_inbox(&consumer.inbox) };
        needed_from.unwrap_or(u64::MAX)
    }

    pub(crate) fn has_stopped(&self) -> bool {
        self.consumers().end.is_some()
    }

    /// The consumers that a flush answers for: all but those that were detached and given up on.
    pub(crate) fn flushed_consumers(&self) -> Vec<Arc<Consumer>> {
        let consumers = self.consumers();
        let entries = consumers
            .entries
            .values()
            .filter(|entry| !(entry.departs && entry.abandoned));
        entries.map(|entry| Arc::clone(&entry.consumer)).collect()
    }
}
