//! The tail: the next sequence number, and flags above it.
//!
//! A poster claims slots with one compare-and-swap of this word. Whatever has to be ordered against
//! all posts (sleeping, attaching, flushing, stopping) also writes the word, so it falls either before
//! or after each claim. Any flag makes the word larger than the limit, so one comparison tells a post
//! that it has room and nothing else to do.
//!
//! A thread that posts flat out can take a [`lease`] instead, and claim with plain stores. Whoever wants
//! to write the word ends that lease first.

mod lease;
mod policy;

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

pub(super) use lease::Lease;

use crate::bus::sync::{AtomicU64, Statistic};
use policy::Policy;

/// The bus has stopped.
pub(super) const CLOSED: u64 = 1 << 63;
/// A reader is asleep, or about to be. Whoever claims the next slot wakes it.
pub(super) const SLEEPER: u64 = 1 << 62;
/// No listener is attached, so posters drop their events.
pub(super) const NO_LISTENERS: u64 = 1 << 61;
/// There is a sole poster, and all others are refused.
pub(super) const SOLE: u64 = 1 << 60;
/// The position is in a lease, and the bits below say which.
pub(super) const LEASED: u64 = 1 << 59;
pub(super) const POSITION: u64 = LEASED - 1;

pub(super) struct Tail {
    word: AtomicU64,
    /// Posts may claim the slots before this one without any other check.
    limit: AtomicU64,
    /// What the word will be if the last claim succeeded. A processor reads this back sooner than the
    /// result of a compare-and-swap, which makes a run of posts a fifth faster.
    expected: Statistic,
    leases: Box<[Lease]>,
    pub(super) policy: Policy,
}

impl Tail {
    pub(super) fn new(has_leases: bool) -> Self {
        Self {
            word: AtomicU64::new(0),
            limit: AtomicU64::new(0),
            expected: Statistic::new(0),
            leases: has_leases.then(Lease::all).unwrap_or_default(),
            policy: Policy::new(),
        }
    }

    /// The flags and the position, wherever that is kept.
    #[inline(always)]
    pub(super) fn load(&self) -> u64 {
        match self.load_word() {
            word if word & LEASED == 0 => word,
            word => self.load_leased(word),
        }
    }

    #[inline(always)]
    fn load_word(&self) -> u64 {
        // Acquire: pairs with the Release in `claim`, `change` and the lease's writes. Whoever sees a
        // position also sees the blocks, the vital events and the listeners that came before it.
        self.word.load(Acquire)
    }

    /// A guess at the word, for a caller who goes on to `claim`.
    #[inline(always)]
    pub(super) fn expected(&self) -> u64 {
        self.expected.load(Relaxed)
    }

    /// The word, for a caller who only wants a hint.
    #[inline(always)]
    pub(super) fn peek(&self) -> u64 {
        self.word.load(Relaxed)
    }

    #[inline(always)]
    pub(super) fn limit(&self) -> u64 {
        // Acquire: takes the installed block from the Release in `set_limit`.
        self.limit.load(Acquire)
    }

    /// A thread that was suspended may set an old limit, which only sends a post to the slow path.
    ///
    /// # Safety
    /// `limit` is at most the end of an installed block that the position has reached.
    pub(super) unsafe fn set_limit(&self, limit: u64) {
        // Release: hands the block to the Acquire in `limit`.
        self.limit.store(limit, Release);
    }

    /// How many events have been accepted.
    #[inline]
    pub(super) fn position(&self) -> u64 {
        self.load() & POSITION
    }

    /// Claims `count` slots if the word is still `seen`. The caller takes on waking any sleepers.
    ///
    /// # Safety
    /// `seen` has neither `CLOSED` nor `LEASED`, and `sleeper` is its `SLEEPER` bit. If it is the word,
    /// the slots lie in one installed block.
    #[inline(always)]
    pub(super) unsafe fn claim(&self, seen: u64, sleeper: u64, count: usize) -> bool {
        let claimed = seen - sleeper + count as u64;
        // Relaxed: a wrong guess only makes the next claim fail.
        self.expected.store(claimed, Relaxed);
        // Release: pairs with the Acquire in `load_word`. Acquire: pairs with the Release in `change`, so
        // the poster finds every sleeper, and its stamp passes the news of a detach or flush on.
        let swapped = self.word.compare_exchange(seen, claimed, AcqRel, Relaxed);
        swapped.is_ok()
    }

    /// Sets and clears flags, and returns the position that divides the claims that did not see the
    /// change from those that do. The later claims also see all that this thread has written.
    pub(super) fn update(&self, set: u64, clear: u64) -> u64 {
        let (Ok(word) | Err(word)) = self.change(|word| Some(word & !clear | set));
        word & POSITION
    }

    /// Makes the caller the sole poster. The error is the word.
    pub(super) fn begin_sole_posting(&self) -> Result<u64, u64> {
        self.change(|word| (word & (SOLE | CLOSED) == 0).then_some(word | SOLE))
    }

    /// `fetch_update`, once no lease is in the way.
    fn change(&self, new: impl Fn(u64) -> Option<u64>) -> Result<u64, u64> {
        loop {
            let unless_leased = |word| new(word).filter(|_| word & LEASED == 0);
            // Release: pairs with the Acquire in `claim` and `load_word`. Acquire: as in `load_word`.
            match self.word.fetch_update(AcqRel, Relaxed, unless_leased) {
                Err(word) if new(word).is_some() => {
                    self.give_up_own_lease();
                    self.revoke_lease();
                }
                outcome => return outcome,
            }
        }
    }
}
