//! Leases: one thread's right to claim the slots up to the limit without a compare-and-swap.
//!
//! This is biased locking, applied to the tail. The holder stores its position in the lease, and then
//! checks that the tail word still names the lease. To revoke it, another thread sets `REVOKING` in the
//! word, and then reads that position. With a fence on each side, at least one sees the other's write.
//! The fence is asymmetric, so the holder's costs nothing.
//!
//! A revocation never waits for the holder. Both sides propose where the lease ends, the first proposal
//! stands, and any thread can then put that position back in the word.
//!
//! A holder that was suspended may store a position long after its lease has ended. So no two living
//! threads share a [`Lease`]. A thread that gets an ended thread's number becomes the holder of its
//! leases, and they may still hold.

use std::cell::Cell;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use super::{LEASED, POSITION, SOLE, Tail};
use crate::bus::ring::fence;
use crate::bus::ring::slot::Slot;
use crate::bus::sync::{AtomicU64, IS_MODEL, spin_loop, thread_number};

/// Below `LEASED`, a word has this flag, the lease's index, and a count that makes each grant differ.
const REVOKING: u64 = LEASED >> 1;
const INDEX_SHIFT: u32 = 52;
const GRANTS: u64 = (1 << INDEX_SHIFT) - 1;

/// A lease for each thread number, and then the sole poster's.
const SOLE_POSTER: usize = thread_number::COUNT;
const _: () = assert!((SOLE_POSTER as u64) << INDEX_SHIFT < REVOKING);

/// A holder that is posting answers within this many spin hints, and saves the rival its system call.
const SPINS_FOR_AN_ANSWER: u32 = 64;

const RECENT_EVENTS: u64 = 2048;

#[repr(align(64))]
pub(in crate::bus::ring) struct Lease {
    /// The end of the holder's last claim, which may turn out not to count.
    position: AtomicU64,
    /// Where the lease has ended. Until that is decided, it is the lease's word.
    end: AtomicU64,
    /// The tail word while the lease holds.
    word: Cell<u64>,
    /// The holder may claim the slots before this one. It is 0 once it knows that the lease is over.
    limit: Cell<u64>,
    /// The slot of a sequence number is that many places after this one, wrapping.
    origin: Cell<Slot<()>>,
}

// SAFETY: the pointer leads into the ring, which any thread may use.
unsafe impl Send for Lease {}
// SAFETY: only the calls below that are for the holder alone touch the cells.
unsafe impl Sync for Lease {}

impl Lease {
    pub(super) fn all() -> Box<[Self]> {
        let unused = |index| Self {
            position: AtomicU64::new(0),
            end: AtomicU64::new(0),
            word: Cell::new((index as u64) << INDEX_SHIFT),
            limit: Cell::new(0),
            origin: Cell::new(Slot::NOWHERE),
        };
        (0..=SOLE_POSTER).map(unused).collect()
    }

    /// Whether one of the last few events before `position` was posted under this lease.
    pub(in crate::bus::ring) fn was_used_lately(&self, position: u64) -> bool {
        // Relaxed: this is only a hint.
        let last = self.position.load(Relaxed);
        last > 0 && last + RECENT_EVENTS > position
    }
}

impl Tail {
    /// Topics and buses with a budget have none.
    #[inline]
    pub(in crate::bus::ring) fn has_leases(&self) -> bool {
        !self.leases.is_empty()
    }

    /// This thread's lease, if it has a number. Outside a signal handler, the thread is its holder.
    #[inline(always)]
    pub(in crate::bus::ring) fn thread_lease(&self) -> Option<&Lease> {
        self.leases.get(thread_number::get())
    }

    #[inline(always)]
    pub(in crate::bus::ring) fn sole_lease(&self) -> Option<&Lease> {
        self.leases.get(SOLE_POSTER)
    }

    fn lease_named_by(&self, word: u64) -> &Lease {
        &self.leases[((word & (REVOKING - 1)) >> INDEX_SHIFT) as usize]
    }

    /// Leases the slots up to `limit`, if the word is still `seen`.
    ///
    /// # Safety
    /// The caller is the holder, and the fence has been available. It has just read `seen`, which has no
    /// flag but `SOLE`. If it is the word, the slots lie in one installed block, from `first` on.
    pub(in crate::bus::ring) unsafe fn take_lease<E>(
        &self,
        lease: &Lease,
        seen: u64,
        first: Slot<E>,
        limit: u64,
    ) {
        // The last lease may still hold, if this thread has inherited it since it read `seen`. The stores
        // below would then move the position back.
        // SAFETY: the caller is the holder.
        unsafe { self.give_up_lease(lease) };
        let (position, last) = (seen & POSITION, lease.word.get());
        let word = seen & SOLE | LEASED | last & POSITION & !GRANTS | (last + 1) & GRANTS;
        lease.word.set(word);
        // Release: pairs with the Acquire in `load_leased` and `revoke_lease`. A thread that comes late
        // for the last lease then finds that the word has moved on.
        lease.position.store(position, Release);
        // Release: pairs with the Acquire in `decide`, so that a late rival cannot put this back as the
        // last lease's end. loom cannot see that: this thread has found the last word gone already, so
        // it would have had to see the rival's write before the rival made it.
        lease.end.store(word, Release);
        // Release: hands the lease to the Acquire in `load_word`. Acquire: as in `claim`.
        let swapped = self.word.compare_exchange(seen, word, AcqRel, Relaxed);
        if swapped.is_ok() {
            let origin = first.add((position as usize).wrapping_neg());
            lease.origin.set(origin.cast());
            lease.limit.set(limit);
            self.expected.store(word, Relaxed);
        }
    }

    /// Claims up to `wanted` slots, if the lease holds and has any left.
    ///
    /// # Safety
    /// The caller is the holder, and the ring holds `E`s.
    #[inline(always)]
    pub(in crate::bus::ring) unsafe fn claim_leased<E>(
        &self,
        lease: &Lease,
        wanted: usize,
    ) -> Option<(Slot<E>, usize)> {
        // Relaxed: only the holder writes it.
        let (position, limit) = (lease.position.load(Relaxed), lease.limit.get());
        if position >= limit {
            return None;
        }
        let count = (limit - position).min(wanted as u64) as usize;
        let end = position + count as u64;
        // Release: pairs with the Acquire in `load_leased` and `revoke_lease`, as in `claim`.
        lease.position.store(end, Release);
        fence::light();
        // SAFETY: the caller's promise, and the limit shows that it has not given the lease up.
        let counts = self.peek() == lease.word.get() || unsafe { self.surrender(lease) } == end;
        counts.then(|| (lease.origin.get().cast().add(position as usize), count))
    }

    /// Ends the lease, if it may still hold.
    ///
    /// # Safety
    /// The caller is the holder.
    #[inline]
    pub(in crate::bus::ring) unsafe fn give_up_lease(&self, lease: &Lease) {
        if lease.limit.get() > 0 {
            // SAFETY: the caller's promise, and it has not given the lease up.
            unsafe { self.surrender(lease) };
        }
    }

    /// Spares a thread the system call that it would take to revoke its own lease. A signal handler
    /// must not call this.
    pub(in crate::bus::ring) fn give_up_own_lease(&self) {
        if let Some(lease) = self.thread_lease() {
            // SAFETY: it is this thread's.
            unsafe { self.give_up_lease(lease) };
        }
    }

    /// Proposes that the lease ends after the last claim, and returns where it does end.
    ///
    /// # Safety
    /// The caller is the holder, and has not given the lease up.
    #[cold]
    #[inline(never)]
    unsafe fn surrender(&self, lease: &Lease) -> u64 {
        // Relaxed: only the holder writes it.
        let (word, position) = (lease.word.get(), lease.position.load(Relaxed));
        lease.limit.set(0);
        // Nobody else proposes an end before `REVOKING` is set.
        if self.put_back(word, position) {
            return position;
        }
        self.decide(word, position).unwrap_or_else(|end| end)
    }

    /// Replaces a lease's word with the position at which it has ended.
    fn put_back(&self, word: u64, end: u64) -> bool {
        let plain = word & SOLE | end;
        // Release: as in `claim`, for all the lease's claims.
        let swapped = self.word.compare_exchange(word, plain, Release, Relaxed);
        swapped.is_ok_and(|_| {
            self.expected.store(plain, Relaxed);
            true
        })
    }

    /// Ends a lease that is being revoked, at `proposal` unless another came first. That is the error.
    fn decide(&self, word: u64, proposal: u64) -> Result<u64, u64> {
        let end = &self.lease_named_by(word).end;
        // Release and Acquire: whoever puts the end back has the holder's claims to pass on. If the end
        // is a later lease's, this word is gone, and putting it back fails.
        let outcome = end.compare_exchange(word, proposal, Release, Acquire);
        self.put_back(word | REVOKING, outcome.err().unwrap_or(proposal));
        outcome.map(|_| proposal)
    }

    /// Ends the lease that the word names, if there is one. It may end another way meanwhile.
    #[cold]
    pub(in crate::bus::ring) fn revoke_lease(&self) {
        let word = self.load_word() & !REVOKING;
        if word & LEASED == 0 {
            return;
        }
        let revoking = word | REVOKING;
        // Relaxed: the fence orders it.
        let flagged = self.word.compare_exchange(word, revoking, Relaxed, Relaxed);
        if flagged.is_err_and(|other| other != revoking) {
            return;
        }
        let is_answered = |_| {
            spin_loop();
            self.peek() != revoking
        };
        if !IS_MODEL && (0..SPINS_FOR_AN_ANSWER).any(is_answered) {
            return;
        }
        fence::heavy();
        // Acquire: pairs with the Release in `claim_leased` and `take_lease`.
        let position = self.lease_named_by(word).position.load(Acquire);
        if self.decide(word, position).is_ok() {
            self.policy.note_revocation(position);
        }
    }

    /// [`load`](Self::load), for a caller who has found a lease in the word.
    #[inline(never)]
    pub(super) fn load_leased(&self, mut word: u64) -> u64 {
        while word & LEASED != 0 {
            if word & REVOKING != 0 {
                self.revoke_lease();
            } else {
                // Acquire: pairs with the Release in `claim_leased` and `take_lease`.
                let position = self.lease_named_by(word).position.load(Acquire);
                // This is the holder's own check. If it passes, a revocation will see that claim too.
                fence::light();
                if self.peek() == word {
                    return word & !POSITION | position;
                }
            }
            word = self.load_word();
        }
        word
    }
}
