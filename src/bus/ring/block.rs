//! A block: the slots for a range of sequence numbers, in one piece of memory.
//!
//! ```text
//! [ header ][ a stamp for each slot ][ a state for each slot ][ an event for each slot ]
//! ```
//!
//! A poster writes a run of events and then stamps the run's first slot with the run's length. The
//! stamps lie apart from the events, so that a reader finds many events by reading one cache line. A
//! slot's state says whether its event has been dropped.

use std::alloc::Layout;
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::slot::Slot;
use super::sys::{CACHE_LINE, prefetch_pointee};
use crate::bus::sync::{
    AccessCheck, AtomicBool, AtomicPtr, AtomicU8, AtomicU32, AtomicU64, clear, overwrite_mark,
};

const STAMPS_OFFSET: usize = size_of::<Header>().next_multiple_of(CACHE_LINE);
/// A smaller block is packed, because padding would be a large part of it.
const ALIGNED_FROM_BYTES: usize = 8 * CACHE_LINE;
/// A reader shares what it has learnt of the stamps if that saves the others this many.
const WORTH_SHARING: usize = 64;

/// The `first` of a block that stands for no events.
pub(super) const UNUSED: u64 = u64::MAX;

/// The states of a slot.
const ALIVE: u8 = 0;
/// The block became garbage before the slot was stamped, and the slot was passed over.
const SKIPPED: u8 = 1;
const DROPPING: u8 = 2;
const EMPTY: u8 = 3;
/// The slot is empty, and its event is in the log of vital events.
const VITAL: u8 = 4;

/// Which events a thread drops, and how it keeps others from dropping them too.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Dropping {
    /// All that are there. No other thread drops any of them.
    Exclusive,
    /// Those that it is the first to claim, in a block that is in use.
    Shared,
    /// Those that were skipped, and that it is the first to claim.
    Skipped,
}

/// [`run_destructors`] for the ring's type.
pub(super) type Destructor = unsafe fn(Block<'_>, &mut Range<usize>, Dropping);

/// The size and the layout of a ring's blocks.
#[derive(Clone, Copy)]
pub(super) struct Geometry {
    /// The number of slots, a power of two.
    pub(super) len: usize,
    /// A sequence number shifted right by this is its block's number.
    pub(super) shift: u32,
    /// A sequence number masked with this is its slot.
    pub(super) mask: usize,
    pub(super) layout: Layout,
    events_offset: usize,
    event_size: usize,
    pub(super) destructor: Option<Destructor>,
}

impl Geometry {
    pub(super) fn new<E>(len: usize) -> Option<Self> {
        assert!(len.is_power_of_two());
        let events = Layout::array::<E>(len).ok()?;
        let align = match events.size() {
            ..ALIGNED_FROM_BYTES => align_of::<Header>(),
            _ => CACHE_LINE,
        };
        let marks = STAMPS_OFFSET + 2 * len * size_of::<AtomicU8>();
        let marks = Layout::from_size_align(marks, align).ok()?;
        let (layout, events_offset) = marks.pad_to_align().extend(events).ok()?;
        Some(Self {
            len,
            shift: len.ilog2(),
            mask: len - 1,
            layout: layout.pad_to_align(),
            events_offset,
            event_size: size_of::<E>(),
            destructor: std::mem::needs_drop::<E>().then_some(run_destructors::<E>),
        })
    }

    #[inline(always)]
    pub(super) fn number_of(&self, sequence: u64) -> u64 {
        sequence >> self.shift
    }

    #[inline(always)]
    pub(super) fn slot_of(&self, sequence: u64) -> usize {
        sequence as usize & self.mask
    }

    /// The sequence number of the first slot of the block with this number.
    #[inline(always)]
    pub(super) fn first_of(&self, number: u64) -> u64 {
        number << self.shift
    }

    /// The first sequence number after the block that holds `sequence`.
    #[inline(always)]
    pub(super) fn end_of_block(&self, sequence: u64) -> u64 {
        (sequence | self.mask as u64) + 1
    }

    /// The size of all a block's events.
    pub(super) fn event_bytes(&self) -> usize {
        self.len * self.event_size
    }

    /// Where a slot's event lies. The pointer may be used only while the block is in use.
    #[inline(always)]
    pub(super) fn event<E>(&self, block: *mut Header, slot: usize) -> *mut E {
        let events = block.wrapping_byte_add(self.events_offset);
        events.cast::<E>().wrapping_add(slot)
    }

    /// Where a slot's stamp lies. The pointer may be used only while the block is in use.
    #[inline(always)]
    pub(super) fn stamp(block: *mut Header, slot: usize) -> *mut AtomicU8 {
        let stamps = block.wrapping_byte_add(STAMPS_OFFSET);
        stamps.cast::<AtomicU8>().wrapping_add(slot)
    }
}

/// The start of every block. It lives as long as the store, so any thread may look at it at any time.
pub(super) struct Header {
    /// The sequence number of the first slot, or `UNUSED`.
    pub(super) first: AtomicU64,
    /// On a bus with a budget, the weight of the block's one event, with the flags of `budget`.
    pub(super) weight: AtomicU64,
    /// The block that the store made before this one.
    pub(super) older: AtomicPtr<Header>,
    /// The two counts of [`references`](super::references).
    pub(super) references: AtomicU32,
    pub(super) weak_references: AtomicU32,
    /// Every slot before this one is stamped.
    stamped: AtomicU32,
    /// While the block is garbage, the first slot that no thread has undertaken to empty.
    pub(super) uncollected: AtomicU32,
    /// The next block on the free or garbage stack.
    pub(super) link: AtomicU32,
    pub(super) id: u32,
    /// The block became garbage while a poster had yet to stamp a slot. This flag has a weak reference.
    pub(super) unfinished: AtomicBool,
    has_vital: AtomicBool,
    pub(super) accesses: AccessCheck,
}

impl Header {
    /// Makes a free block.
    ///
    /// # Safety
    /// `block` points to unused memory of the geometry's layout.
    pub(super) unsafe fn create(block: NonNull<Self>, id: u32, geometry: &Geometry) {
        let header = Self {
            first: AtomicU64::new(UNUSED),
            weight: AtomicU64::new(0),
            older: AtomicPtr::new(std::ptr::null_mut()),
            references: AtomicU32::new(0),
            weak_references: AtomicU32::new(0),
            stamped: AtomicU32::new(0),
            uncollected: AtomicU32::new(0),
            link: AtomicU32::new(0),
            id,
            unfinished: AtomicBool::new(false),
            has_vital: AtomicBool::new(false),
            accesses: AccessCheck::new(geometry.len),
        };
        // SAFETY: the layout has room for the header, and then for the stamps and the states.
        unsafe {
            block.write(header);
            for mark in 0..2 * geometry.len {
                Geometry::stamp(block.as_ptr(), mark).write(AtomicU8::new(0));
            }
        }
    }

    /// Clears what the last use left in a block.
    ///
    /// # Safety
    /// The block has this geometry, and the caller has just taken it off the free stack.
    pub(super) unsafe fn reset(block: NonNull<Self>, geometry: &Geometry) {
        // SAFETY: a header is always valid.
        let header = unsafe { block.as_ref() };
        // Relaxed: the block is this thread's alone until the store publishes it.
        let used_states = geometry.destructor.is_some() || header.has_vital.load(Relaxed);
        let marks = geometry.len * (1 + usize::from(used_states));
        // SAFETY: stamps and states are read only under a reference of either kind.
        clear(unsafe { std::slice::from_raw_parts_mut(Geometry::stamp(block.as_ptr(), 0), marks) });
        header.stamped.store(0, Relaxed);
        header.uncollected.store(0, Relaxed);
        header.weight.store(0, Relaxed);
        header.has_vital.store(false, Relaxed);
    }
}

/// A block that stays in its present use for `'a`.
#[derive(Clone, Copy)]
pub(super) struct Block<'a> {
    pub(super) pointer: NonNull<Header>,
    pub(super) geometry: &'a Geometry,
}

impl<'a> Block<'a> {
    /// # Safety
    /// The block has this geometry, and is not freed while the result is used. A reference of either
    /// kind keeps a block from being freed. So does a slot that is claimed and not yet stamped.
    #[inline(always)]
    pub(super) unsafe fn new(pointer: NonNull<Header>, geometry: &'a Geometry) -> Self {
        Self { pointer, geometry }
    }

    #[inline(always)]
    pub(super) fn header(self) -> &'a Header {
        // SAFETY: the promise made to `new`.
        unsafe { self.pointer.as_ref() }
    }

    #[inline]
    pub(super) fn first(self) -> u64 {
        // Relaxed: whatever keeps the block in use came after it was set.
        self.header().first.load(Relaxed)
    }

    #[inline(always)]
    fn marks(self, from: usize) -> &'a [AtomicU8] {
        let marks = Geometry::stamp(self.pointer.as_ptr(), from);
        // SAFETY: the stamps and the states are initialised, and are cleared only in a free block.
        unsafe { std::slice::from_raw_parts(marks, self.geometry.len) }
    }

    #[inline(always)]
    fn stamps(self) -> &'a [AtomicU8] {
        self.marks(0)
    }

    fn states(self) -> &'a [AtomicU8] {
        self.marks(self.geometry.len)
    }

    /// Stamps slots that get no event: because nobody listens, or because the event is vital.
    ///
    /// # Safety
    /// The caller has claimed these slots and not stamped them. Unless they are `vital`, no listener
    /// is owed them.
    pub(super) unsafe fn publish_empty(self, slots: Range<usize>, vital: bool) {
        // Relaxed: the stamp publishes the states and the flag. A racing `skip` fails or is overwritten.
        for state in &self.states()[slots.clone()] {
            overwrite_mark(state, if vital { VITAL } else { EMPTY });
        }
        if vital {
            self.header().has_vital.store(true, Relaxed);
        }
        let first = Slot::<()>::at(self.geometry, self.pointer.as_ptr(), slots.start);
        // SAFETY: the caller's promise.
        unsafe { first.stamp_run(slots.len()) };
    }

    /// Follows the stamps from a slot where a run begins, and returns the first slot without one.
    #[inline]
    fn scan(self, mut slot: usize) -> usize {
        let stamps = self.stamps();
        // Acquire: takes the events from the Release in `Slot::publish` or `Slot::stamp_run`.
        let read = |stamp: &AtomicU8| stamp.load(Acquire);
        while let Some(run @ 1..) = stamps.get(slot).map(read) {
            slot += usize::from(run);
            // Here no load depends on the one before, so single posts are found much faster.
            let all_single = |eight: &[AtomicU8]| eight.iter().all(|stamp| read(stamp) == 1);
            while run == 1 && stamps.get(slot..slot + 8).is_some_and(all_single) {
                slot += 8;
            }
        }
        slot
    }

    /// Returns a slot such that all from `start` up to it are stamped, and were not found to be more.
    /// `start` is where a run begins, or else nothing is found until the slots before it are stamped.
    #[inline]
    pub(super) fn stamped_from(self, start: usize) -> usize {
        let shared = &self.header().stamped;
        // Acquire: takes another reader's view of the events from the Release below.
        let known = shared.load(Acquire) as usize;
        let end = self.scan(known.max(start));
        let is_news = end >= known + WORTH_SHARING.min(self.geometry.len - known).max(1);
        if is_news && (known >= start || self.scan(known) >= start) {
            // Release: pairs with the Acquire above. A racing store may lower it, which is harmless.
            shared.store(end as u32, Release);
        }
        end
    }

    /// All the stamped slots, also those behind a slot whose poster is late.
    pub(super) fn stamped_runs(self) -> impl Iterator<Item = Range<usize>> {
        let from = move |slot| (slot < self.geometry.len).then(|| slot..self.scan(slot));
        std::iter::successors(from(0), move |run| from(run.end + 1))
    }

    /// Whether the run that begins at `slot` has been stamped.
    #[inline]
    pub(super) fn looks_stamped(self, slot: usize) -> bool {
        // Relaxed: the caller reads the stamp again before it reads the event.
        self.stamps()[slot].load(Relaxed) != 0
    }

    /// The first of these stamped slots whose event is vital.
    #[inline]
    pub(super) fn first_vital(self, mut slots: Range<usize>) -> Option<usize> {
        // Relaxed: the stamps have published both.
        let is_vital = |&slot: &usize| self.states()[slot].load(Relaxed) == VITAL;
        let has_vital = self.header().has_vital.load(Relaxed);
        has_vital.then(|| slots.find(is_vital)).flatten()
    }

    /// Tells loom that these slots' events are being read.
    #[inline(always)]
    pub(super) fn note_read(self, slots: Range<usize>) {
        self.header().accesses.read(slots);
    }

    /// Starts fetching the memory that these slots' events own, if they are as small as a `String`, a
    /// `Box` or an `Arc`. A listener on another core has read it, and each destructor would otherwise
    /// wait for it alone.
    #[inline]
    pub(super) fn prefetch_owned(self, slots: Range<usize>) {
        const WORD: usize = size_of::<usize>();
        let (size, len) = (self.geometry.event_size, self.geometry.len);
        if size <= 3 * WORD && size % WORD == 0 {
            let words = self.geometry.event::<usize>(self.pointer.as_ptr(), 0);
            for word in slots.start.min(len) * size / WORD..slots.end.min(len) * size / WORD {
                // SAFETY: the word lies within the block's events, which are aligned as the header is.
                unsafe { prefetch_pointee(words.add(word)) };
            }
        }
    }

    /// Leaves the event of a slot that has not been seen stamped to [`Dropping::Skipped`].
    pub(super) fn skip(self, slot: usize) {
        // Relaxed: this only decides which thread drops the event. It fails if the slot gets none.
        let _ = self.states()[slot].compare_exchange(ALIVE, SKIPPED, Relaxed, Relaxed);
    }

    /// Whether nothing is left of a stamped slot's event.
    pub(super) fn is_empty(self, slot: usize) -> bool {
        // Acquire: takes the destructor's effects from the Release in `run_destructors`.
        self.states()[slot].load(Acquire) >= EMPTY
    }
}

/// Drops the events in `slots` in order, but for those that are gone or that another thread is dropping.
/// If a destructor panics, `slots` is left past its slot.
///
/// # Safety
/// The block holds `E`s. The caller has seen the slots stamped, and nobody reads their events any more.
/// If one thread's `dropping` is `Exclusive`, no other's is that or `Shared` for the same slot, and the
/// slot is not skipped meanwhile.
unsafe fn run_destructors<E>(block: Block<'_>, slots: &mut Range<usize>, dropping: Dropping) {
    /// Marks the slot as empty even if the destructor panics.
    struct Emptied<'a>(&'a AtomicU8);
    impl Drop for Emptied<'_> {
        #[inline]
        fn drop(&mut self) {
            // Release: hands the destructor's effects to the Acquire in `is_empty`.
            self.0.store(EMPTY, Release);
        }
    }

    let (states, events) = (
        block.states(),
        block.geometry.event::<E>(block.pointer.as_ptr(), 0),
    );
    for slot in slots {
        let state = &states[slot];
        // Relaxed: this only decides which thread drops the event.
        let claim = |from| {
            state
                .compare_exchange(from, DROPPING, Relaxed, Relaxed)
                .is_ok()
        };
        let is_ours = match (dropping, state.load(Relaxed)) {
            (Dropping::Exclusive, ALIVE | SKIPPED) => true,
            (Dropping::Shared, ALIVE) => claim(ALIVE),
            (Dropping::Skipped, SKIPPED) => claim(SKIPPED),
            _ => false,
        };
        if is_ours {
            let _emptied = Emptied(state);
            block.header().accesses.write(slot..slot + 1);
            // SAFETY: the slot holds an event, which nobody reads and no other thread drops.
            unsafe { events.add(slot).drop_in_place() };
        }
    }
}
