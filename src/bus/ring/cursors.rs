//! The listeners' cursors, in a list that a post can walk without a lock.
//!
//! The list only grows, and a departed listener's cursor is given to a later one. Cursors come in
//! groups of up to 64. Each group has a bitmap for each [`Set`], so a post skips 64 listeners that do
//! not concern it with one load.

use std::ops::Deref;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::{Arc, PoisonError};
use std::task::Waker;

use super::consumer::Consumer;
use super::pin_cache::PinCache;
use super::sys::store_release;
use crate::bus::callback::wake;
use crate::bus::sync::{AtomicU32, AtomicU64, AtomicWaker, OnceLock, Padded, RwLock, Statistic};

/// Something has changed for the listener: a start, a flush, a detach or a stop.
const CONTROL: u32 = 1;
/// Somebody waits for the cursor to move.
const PROGRESS: u32 = 2;
/// A post waits for it to move. A listener's thread finishes its run first, which is a single event if
/// it is slow. A quick one would otherwise hand room out one slot, and one thread switch, at a time.
const ROOM: u32 = 4;

/// Set in `live_from` while the listener is being attached. The rest is then its earliest start.
const ATTACHING: u64 = 1 << 63;

/// The sets that a cursor can be in.
#[derive(Clone, Copy)]
pub(crate) enum Set {
    /// Some listener owns the cursor.
    Taken,
    /// Posts wait for this listener when it is full.
    Lossless,
    /// The next post wakes this listener.
    Asleep,
    /// This listener wakes by itself soon, and sooner if the ring fills.
    Napping,
    /// Posts keep this `DropNewest` listener's backlog within the bus's budget.
    Weighed,
    /// This receiver may have a reference in its [`PinCache`].
    CachesPin,
}

/// How far one listener is, and how to get its attention.
pub(crate) struct Cursor {
    /// The listener has finished with every event before this one.
    position: AtomicU64,
    /// Events before this one are history, and take up none of the listener's room.
    live_from: AtomicU64,
    /// The highest lag that anybody has seen.
    max_lag: Statistic,
    attention: AtomicU32,
    pub(super) pin_cache: PinCache,
    waker: AtomicWaker,
    /// Posts only try this lock, and it is taken for writing only when the listener comes or goes.
    owner: RwLock<Option<Arc<Consumer>>>,
}

impl Cursor {
    #[inline]
    pub(crate) fn get(&self) -> u64 {
        // Acquire: takes all that the listener did with those events from the Release in `set`.
        self.position.load(Acquire)
    }

    /// The first event that takes up the listener's room. While the listener is being attached, this
    /// is beyond every event.
    #[inline]
    pub(crate) fn backlog_start(&self) -> u64 {
        // Relaxed: joining a set has published `ATTACHING`, and the value changes only once after that.
        self.get().max(self.live_from.load(Relaxed))
    }

    /// [`backlog_start`](Self::backlog_start), for a caller who is about to let posts go on from
    /// `position`. A listener that is still being attached gives `None`, and will start no earlier.
    /// So a thread that is suspended in an attach holds up no post.
    #[inline]
    pub(super) fn backlog_start_or_postpone(&self, position: u64) -> Option<u64> {
        let postpone = |from: u64| (from >= ATTACHING).then(|| from.max(ATTACHING | position));
        // Release: pairs with the Acquire in `finish_attaching`.
        let live_from = self.live_from.fetch_update(Release, Relaxed, postpone);
        live_from.err().map(|from| self.get().max(from))
    }

    /// Fixes the first live event, at `position` unless a post has postponed it, and returns it.
    pub(super) fn finish_attaching(&self, position: u64) -> u64 {
        let start = |from: u64| position.max(from & !ATTACHING);
        let fix = |from| Some(start(from));
        // Acquire: pairs with the Release in `backlog_start_or_postpone`, so this thread too sees the
        // tail at the start or beyond.
        let (Ok(from) | Err(from)) = self.live_from.fetch_update(Acquire, Relaxed, fix);
        start(from)
    }

    /// # Safety
    /// The listener will not read an event before `position` again. Those may be dropped at once.
    #[inline(always)]
    pub(super) unsafe fn set(&self, position: u64) {
        store_release(&self.position, position);
    }

    /// Notes a lag, and returns the highest so far.
    #[inline]
    pub(crate) fn note_lag(&self, lag: u64) -> u64 {
        // Relaxed: it is a statistic.
        match self.max_lag.load(Relaxed) {
            highest if highest >= lag => highest,
            _ => self.max_lag.fetch_max(lag, Relaxed).max(lag),
        }
    }

    #[inline(always)]
    pub(crate) fn wants_attention(&self) -> bool {
        // Relaxed: the listener goes on to `take_control` or `take_progress`.
        self.attention.load(Relaxed) != 0
    }

    #[inline(always)]
    pub(crate) fn interrupts_run(&self) -> bool {
        // Relaxed: as in `wants_attention`.
        self.attention.load(Relaxed) & !ROOM != 0
    }

    /// Tells the listener that something has changed for it. The caller wakes it afterwards.
    pub(crate) fn flag_control(&self) {
        // Relaxed: the change itself is behind a lock.
        self.attention.fetch_or(CONTROL, Relaxed);
    }

    #[inline]
    pub(crate) fn has_control(&self) -> bool {
        // Relaxed: a stamp, the tail or the waker has ordered it.
        self.attention.load(Relaxed) & CONTROL != 0
    }

    /// Clears the flag. The listener then takes the locks and looks at what has changed.
    pub(super) fn take_control(&self) {
        self.attention.fetch_and(!CONTROL, Relaxed);
    }

    /// Asks the listener to announce its next move. The caller looks at the cursor again afterwards.
    pub(crate) fn request_progress(&self) {
        self.request(PROGRESS);
    }

    /// The same, for a post that waits for room.
    pub(super) fn request_room(&self) {
        self.request(ROOM);
    }

    fn request(&self, flag: u32) {
        // Release and Acquire: pairs with `take_progress`. One of the two writes comes second, so
        // either the listener sees the request or the caller sees the cursor. loom cannot see the
        // Release: without it the listener could take the waiters' lock before the caller had
        // registered, but only by seeing a write that comes later, which loom never does.
        self.attention.fetch_or(flag, AcqRel);
    }

    /// Returns whether somebody has asked to be told that the cursor has moved.
    #[inline]
    pub(crate) fn take_progress(&self) -> bool {
        // Release and Acquire: pairs with `request`. As is said there, loom cannot see the Acquire.
        self.attention.fetch_and(CONTROL, AcqRel) & !CONTROL != 0
    }

    pub(crate) fn register(&self, waker: &Waker) {
        self.waker.register(waker);
    }

    pub(crate) fn take_waker(&self) -> Option<Waker> {
        self.waker.take()
    }

    pub(crate) fn wake(&self) {
        self.take_waker().into_iter().for_each(wake);
    }

    /// Looks at the listener without waiting. `None` means that it is coming or going.
    pub(crate) fn with_owner<T>(&self, look: impl FnOnce(&Consumer) -> T) -> Option<T> {
        self.owner.try_read().ok()?.as_deref().map(look)
    }

    /// The listener, for a caller who goes on to run a user's code, and so must not hold the lock.
    pub(super) fn owner(&self) -> Option<Arc<Consumer>> {
        self.owner.try_read().ok()?.clone()
    }

    pub(super) fn set_owner(&self, owner: Option<Arc<Consumer>>) {
        *self.owner.write().unwrap_or_else(PoisonError::into_inner) = owner;
    }
}

struct Group {
    sets: [AtomicU64; 6],
    cursors: Box<[Padded<Cursor>]>,
    next: OnceLock<Arc<Group>>,
}

impl Group {
    fn new(len: usize) -> Arc<Self> {
        let cursor = |_| {
            Padded::new(Cursor {
                position: AtomicU64::new(0),
                live_from: AtomicU64::new(0),
                max_lag: Statistic::new(0),
                attention: AtomicU32::new(0),
                pin_cache: PinCache::new(),
                waker: AtomicWaker::new(),
                owner: RwLock::new(None),
            })
        };
        Arc::new(Self {
            sets: std::array::from_fn(|_| AtomicU64::new(0)),
            cursors: (0..len).map(cursor).collect(),
            next: OnceLock::new(),
        })
    }

    fn members(&self, mut bits: u64) -> impl Iterator<Item = (usize, &Cursor)> {
        std::iter::from_fn(move || {
            let index = (bits != 0).then(|| bits.trailing_zeros() as usize)?;
            bits &= bits - 1;
            Some((index, &*self.cursors[index]))
        })
    }
}

impl Drop for Group {
    /// A loop, because the list can be too long for recursion.
    fn drop(&mut self) {
        let mut next = self.next.take();
        while let Some(mut group) = next.and_then(Arc::into_inner) {
            next = group.next.take();
        }
    }
}

#[derive(Default)]
pub(crate) struct Cursors(OnceLock<Arc<Group>>);

impl Cursors {
    fn groups(&self) -> impl Iterator<Item = &Group> {
        std::iter::successors(self.0.get(), |group| group.next.get()).map(Arc::deref)
    }

    /// Takes a vacant cursor, for a listener that is being attached.
    ///
    /// # Safety
    /// No other thread calls this at the same time. Two listeners would otherwise share a cursor.
    pub(super) unsafe fn take(&self) -> OwnedCursor {
        let (mut link, mut len) = (&self.0, 1);
        loop {
            let group = link.get_or_init(|| Group::new(len));
            let taken = &group.sets[Set::Taken as usize];
            // Acquire: takes the cursor from the Release in `OwnedCursor::leave`. Without it the last
            // owner could leave the sleepers after the next had joined them. loom cannot see that,
            // because it applies read-modify-writes in the order in which it runs them.
            let index = taken.load(Acquire).trailing_ones() as usize;
            if let Some(cursor) = group.cursors.get(index) {
                taken.fetch_or(1 << index, Relaxed);
                // Relaxed: joining a set, and the lock that attaching holds, publish these.
                cursor.position.store(0, Relaxed);
                cursor.live_from.store(ATTACHING, Relaxed);
                cursor.max_lag.store(0, Relaxed);
                let group = Arc::clone(group);
                return OwnedCursor { group, index };
            }
            (link, len) = (&group.next, (len * 4).min(64));
        }
    }

    /// The cursors in a set, each with a number that `get` finds it by.
    #[inline]
    pub(crate) fn in_set(&self, set: Set) -> impl Iterator<Item = (usize, &Cursor)> {
        self.groups().enumerate().flat_map(move |(number, group)| {
            // Acquire: pairs with the Release in `leave`, so a listener's news comes before the loss
            // of its blocks, and with the Release in `join`, so a reused cursor has been reset.
            let members = group.members(group.sets[set as usize].load(Acquire));
            members.map(move |(index, cursor)| (number * 64 + index, cursor))
        })
    }

    /// The cursor with this number, if it is in the set.
    #[inline]
    pub(crate) fn get(&self, number: usize, set: Set) -> Option<&Cursor> {
        let (group, index) = (self.groups().nth(number / 64)?, number % 64);
        // Relaxed: the caller only acts on a cursor that is in the set.
        let is_in = group.sets[set as usize].load(Relaxed) >> index & 1 != 0;
        is_in.then(|| &*group.cursors[index])
    }

    /// Calls `visit` with each cursor in a set, and with a function that takes the cursor out of it.
    pub(super) fn for_each_in(&self, set: Set, mut visit: impl FnMut(&Cursor, &dyn Fn())) {
        for group in self.groups() {
            // Relaxed: the caller orders what it does with the cursor.
            let bits = &group.sets[set as usize];
            for (index, cursor) in group.members(bits.load(Relaxed)) {
                visit(cursor, &|| _ = bits.fetch_and(!(1 << index), Relaxed));
            }
        }
    }

    /// Empties a set, and wakes the listeners that were in it.
    pub(crate) fn wake(&self, set: Set) {
        for group in self.groups() {
            let bits = &group.sets[set as usize];
            // Relaxed: the tail has published the sleepers, and a missed napper wakes by itself.
            if bits.load(Relaxed) != 0 {
                // Acquire: takes the registration from the Release in `join`. Without it this could
                // look for a late joiner's waker before that was registered. loom cannot see that,
                // because it applies read-modify-writes in the order in which it runs them.
                let members = group.members(bits.swap(0, Acquire));
                members.for_each(|(_, cursor)| cursor.wake());
            }
        }
    }
}

/// One listener's cursor. Dropping it makes the cursor vacant.
pub(crate) struct OwnedCursor {
    group: Arc<Group>,
    index: usize,
}

impl OwnedCursor {
    pub(super) fn join(&self, set: Set) {
        // Release: pairs with the Acquire in `Cursors::in_set` and `Cursors::wake`.
        self.group.sets[set as usize].fetch_or(1 << self.index, Release);
    }

    pub(super) fn leave(&self, set: Set) {
        let (bits, bit) = (&self.group.sets[set as usize], 1 << self.index);
        if bits.load(Relaxed) & bit != 0 {
            // Release: pairs with the Acquire in `Cursors::in_set` and `Cursors::take`.
            bits.fetch_and(!bit, Release);
        }
    }
}

impl Deref for OwnedCursor {
    type Target = Cursor;

    #[inline(always)]
    fn deref(&self) -> &Cursor {
        &self.group.cursors[self.index]
    }
}

impl Drop for OwnedCursor {
    fn drop(&mut self) {
        [Set::Asleep, Set::Napping, Set::Taken]
            .into_iter()
            .for_each(|set| self.leave(set));
    }
}
