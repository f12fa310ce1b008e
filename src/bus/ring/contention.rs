//! What a poster does when it has met another at the tail. Nothing here decides an outcome.
//!
//! Two cores that take turns at the tail spend all their time moving cache lines. So once its event is
//! out, a poster backs off and lets its rival have a run, for as long as the rival makes use of it.

use super::Core;
use crate::bus::sync::{IS_MODEL, spin_loop};

/// The first and the last of the doubling pauses, in spin hints.
const BACKOFF_SPINS: (usize, usize) = (32, 512);
/// The last for a poster that has just had a run of its own. After each change of turns, a poster drops
/// the other's payloads for a while, which is slow.
const SPINS_AFTER_A_RUN: usize = 4096;
/// A rival that takes longer than this over a post is not held up by the tail.
const SPINS_PER_STREAMED_POST: u64 = 8;

impl Core {
    #[cold]
    pub(super) fn back_off(&self, has_had_a_run: bool) {
        let (mut spins, last) = match has_had_a_run && self.has_destructor() {
            true => (BACKOFF_SPINS.0, SPINS_AFTER_A_RUN),
            false => BACKOFF_SPINS,
        };
        while !IS_MODEL && spins <= last && self.is_streaming_for(spins) {
            spins *= 2;
        }
    }

    /// Whether another thread posts without a pause for the length of `spins` spin hints. One that is
    /// dropping old events counts too: it is about to go on, and memory is freed fastest by one thread.
    fn is_streaming_for(&self, spins: usize) -> bool {
        let before = self.position();
        (0..spins).for_each(|_| spin_loop());
        self.position() >= before + spins as u64 / SPINS_PER_STREAMED_POST
            || self.table.store.has_garbage()
    }

    pub(crate) fn has_a_streaming_poster(&self) -> bool {
        self.is_streaming_for(BACKOFF_SPINS.0)
    }
}
