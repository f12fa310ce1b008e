//! The right to be a ring's only poster.

use std::sync::Arc;

use super::fence;
use super::poster::Poster;
use super::tail::{CLOSED, SOLE};
use super::{Refusal, Ring};

pub(crate) struct Sole<E>(Arc<Ring<E>>);

impl<E> Sole<E> {
    pub(crate) fn new(ring: Arc<Ring<E>>) -> Result<Self, Refusal> {
        fence::prepare();
        match ring.front.tail.begin_sole_posting() {
            Ok(_) => ring.refuse_waiting_posts(),
            Err(word) if word & CLOSED != 0 => return Err(Refusal::Stopped),
            Err(_) => return Err(Refusal::SolePoster),
        }
        Ok(Self(ring))
    }

    #[inline(always)]
    pub(crate) fn poster(&mut self) -> Poster<'_, E> {
        // SAFETY: this has set the flag, and is borrowed for as long as the result lives.
        unsafe { Poster::sole(&self.0) }
    }
}

impl<E> Drop for Sole<E> {
    fn drop(&mut self) {
        self.poster().give_up_lease();
        self.0.front.tail.update(0, SOLE);
    }
}
