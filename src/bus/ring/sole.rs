//! The right to be a ring's only poster.

use std::ptr::NonNull;
use std::sync::Arc;

use super::fence;
use super::poster::Poster;
use super::tail::{CLOSED, Lease, SOLE};
use super::{Refusal, Ring};

pub(crate) struct Sole<E> {
    ring: Arc<Ring<E>>,
    /// The ring's lease for a sole poster. Each post would otherwise wait for one more load to find it.
    lease: Option<NonNull<Lease>>,
}

// SAFETY: the pointer leads into the ring, which the `Arc` keeps and any thread may use.
unsafe impl<E: Send + Sync> Send for Sole<E> {}
// SAFETY: as above.
unsafe impl<E: Send + Sync> Sync for Sole<E> {}

impl<E> Sole<E> {
    pub(crate) fn new(ring: Arc<Ring<E>>) -> Result<Self, Refusal> {
        fence::prepare();
        match ring.front.tail.begin_sole_posting() {
            Ok(_) => ring.refuse_waiting_posts(),
            Err(word) if word & CLOSED != 0 => return Err(Refusal::Stopped),
            Err(_) => return Err(Refusal::SolePoster),
        }
        let lease = ring.front.tail.sole_lease().map(NonNull::from);
        Ok(Self { ring, lease })
    }

    #[inline(always)]
    pub(crate) fn poster(&mut self) -> Poster<'_, E> {
        // SAFETY: this has set the flag, and is borrowed for as long as the result lives.
        unsafe { Poster::sole(&self.ring) }
    }

    /// [`Poster::post_fast`], without looking the lease up.
    #[inline(always)]
    pub(crate) fn post_fast(&mut self, event: E) -> Result<(), E> {
        let lease = self.lease;
        // SAFETY: it is the sole poster's lease, which the ring keeps.
        unsafe {
            self.poster()
                .post_under(lease.map(|lease| lease.as_ref()), event)
        }
    }
}

impl<E> Drop for Sole<E> {
    fn drop(&mut self) {
        self.poster().give_up_lease();
        self.ring.front.tail.update(0, SOLE);
    }
}
