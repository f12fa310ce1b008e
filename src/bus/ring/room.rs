//! Back-pressure: how far posts may go, and who gets room first when there is little.
//!
//! Room is the distance from the position to the slowest lossless cursor plus the ring's depth. Each
//! post that waits has one slot of it set aside, so a later post cannot overtake it. A post that may
//! not wait is refused only if a listener is a whole capacity behind. The slack between the capacity
//! and the depth therefore belongs to those who wait.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::Core;
use super::cursors::{Cursor, Set};
use super::tail::{CLOSED, POSITION};
use crate::bus::semaphore::Permits;

/// Why nothing was posted.
pub(crate) enum Refusal {
    Stopped,
    /// The ring is full of events that wait for the start.
    NotStarted,
    /// The lossless listener with this name has no room.
    Full(Arc<str>),
    /// The same, for a post that goes on to wait. Getting the name would disturb that listener.
    Wait,
    /// The dropping listener with this name holds all the vital events that it may.
    FullOfVital(Arc<str>),
    SolePoster,
    OutOfMemory,
}

/// Where a post stands among those that want room.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Priority {
    /// It will not wait, and so does not queue behind those that do.
    Immediate,
    /// It will wait if it must, and comes after all that are waiting.
    Newcomer,
    /// It has waited, and its turn has come.
    Admitted,
}

/// The first sequence numbers that do not fit.
#[derive(Clone, Copy)]
pub(super) struct Room {
    /// For the post that asked.
    pub(super) end: u64,
    /// For any post.
    pub(super) shared_end: u64,
}

/// The lossless listener that is furthest behind, and where its backlog started.
#[derive(Clone, Copy)]
pub(super) struct Laggard<'a> {
    cursor: &'a Cursor,
    pub(super) start: u64,
}

impl Core {
    /// The room at `position`, which the caller has just read. It is at least one slot.
    #[inline]
    pub(super) fn room_at(&self, position: u64, priority: Priority) -> Result<Room, Refusal> {
        if !self.has_started() {
            let (end, shared_end) = (self.early_limit, self.early_limit);
            return (position < end)
                .then_some(Room { end, shared_end })
                .ok_or(Refusal::NotStarted);
        }
        let room = self.room_above(self.known_floor(), position, priority);
        if position < room.end {
            return Ok(room);
        }
        self.look_for_room(position, priority)
    }

    /// Where every lossless listener's backlog is known to start, without a look at any of them.
    #[inline]
    pub(super) fn known_floor(&self) -> u64 {
        // Acquire: takes the news of a detach from the Release in `find_laggard` and `plan_sweep`, so
        // that a listener that finds its block gone also finds why.
        let (found, passed) = (
            self.front.floor.load(Acquire),
            self.rear.passed.load(Acquire),
        );
        found.max(passed)
    }

    #[inline]
    fn room_above(&self, floor: u64, position: u64, priority: Priority) -> Room {
        let set_aside = (self.rear.room.waiting() as u64).min(self.depth);
        let shared_end = floor + self.depth - set_aside;
        let own_end = match priority {
            Priority::Immediate => floor + self.capacity,
            Priority::Newcomer => 0,
            Priority::Admitted => (position + 1).min(floor + self.depth),
        };
        let end = shared_end.max(own_end);
        Room { end, shared_end }
    }

    #[inline(never)]
    fn look_for_room(&self, position: u64, priority: Priority) -> Result<Room, Refusal> {
        let room_behind = |laggard: &Laggard<'_>| {
            self.room_above(laggard.start.min(position), position, priority)
        };
        loop {
            // The listener that was full last time is likely to be full still.
            let last = self
                .cursors
                .get(self.front.laggard.load(Relaxed), Set::Lossless);
            let last = last.map(|cursor| Laggard {
                cursor,
                start: cursor.backlog_start(),
            });
            let still_full = last.filter(|last| room_behind(last).end <= position);
            let Some(laggard) = still_full.or_else(|| self.find_laggard(position)) else {
                let (end, shared_end) = (position + self.depth, position + self.depth);
                return Ok(Room { end, shared_end });
            };
            let room = room_behind(&laggard);
            if position < room.end {
                return Ok(room);
            } else if let Some(refusal) = self.refuse_for(laggard, position, priority) {
                return Err(refusal);
            }
        }
    }

    /// Looks at every lossless cursor. A listener that this misses starts at `position` or later, since
    /// the caller has read that from the tail beforehand.
    pub(super) fn find_laggard(&self, position: u64) -> Option<Laggard<'_>> {
        let lossless = self.cursors.in_set(Set::Lossless);
        let lowest = lossless
            .filter_map(|(number, cursor)| {
                let start = cursor.backlog_start_or_postpone(position)?;
                Some((number, Laggard { cursor, start }))
            })
            .min_by_key(|(_, laggard)| laggard.start);
        let floor = lowest.map_or(position, |(_, laggard)| laggard.start.min(position));
        // Release: pairs with the Acquire in `known_floor`. A thread that was suspended may store an
        // old floor, which only costs another look.
        self.front.floor.store(floor, Release);
        let (number, laggard) = lowest?;
        self.front.laggard.store(number, Relaxed);
        Some(laggard)
    }

    /// Names a full listener, and ends the naps. `None` means that it has moved or left meanwhile.
    pub(super) fn refuse_for(
        &self,
        laggard: Laggard<'_>,
        position: u64,
        priority: Priority,
    ) -> Option<Refusal> {
        let Laggard { cursor, start } = laggard;
        self.cursors.wake(Set::Napping);
        let lag = position.saturating_sub(start);
        if priority != Priority::Immediate && cursor.note_lag(0) >= lag {
            return Some(Refusal::Wait);
        }
        let name = cursor.with_owner(|owner| {
            (cursor.backlog_start() == start).then(|| {
                cursor.note_lag(lag);
                Arc::clone(&owner.name)
            })
        });
        name.flatten().map(Refusal::Full)
    }

    /// The name of the lossless listener that is furthest behind.
    pub(crate) fn slowest_listener(&self) -> Option<Arc<str>> {
        let laggard = self.find_laggard(self.position())?;
        laggard.cursor.with_owner(|owner| Arc::clone(&owner.name))
    }

    /// Wakes as many of the waiting posts as fit, in their order. If any is left, the listener that
    /// holds it up calls this again when it moves.
    pub(crate) fn admit_waiting_posts(&self) {
        let mut in_the_way = None;
        self.rear.room.admit(|permits| {
            // The posts that are admitted already call this again when they are done.
            if permits.count > 1 && self.budget().is_some_and(|budget| permits.weight > budget) {
                return false;
            }
            loop {
                let Err(laggard) = self.has_room_for(permits) else {
                    return true;
                };
                laggard.cursor.request_room();
                // A listener that is detached meanwhile is followed by another call of this.
                if laggard.cursor.backlog_start() == laggard.start {
                    in_the_way = Some(laggard.cursor);
                    return false;
                }
            }
        });
        // A waker is a user's code, so it runs outside the semaphore's lock.
        if let Some(cursor) = in_the_way {
            self.cursors.wake(Set::Napping);
            // A listener that is gathering a batch has to end it to make room in a budget.
            if let Some(listener) = self.budget.as_ref().and_then(|_| cursor.owner()) {
                listener.wake_with_upstream();
            }
        }
    }

    fn has_room_for(&self, permits: Permits) -> Result<(), Laggard<'_>> {
        let word = self.front.tail.load();
        let position = word & POSITION;
        let fits = |floor: u64| position + permits.count <= floor + self.depth;
        // Posts are also woken to be told that the bus has stopped.
        if word & CLOSED != 0 {
            return Ok(());
        }
        if !fits(self.known_floor()) {
            let full = |laggard: &Laggard<'_>| !fits(laggard.start.min(position));
            self.find_laggard(position)
                .filter(full)
                .map_or(Ok(()), Err)?;
        }
        self.budget.as_ref().map_or(Ok(()), |budget| {
            self.free_weight(budget, permits.weight).map(drop)
        })
    }
}
