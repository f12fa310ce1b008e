//! The futex-style semaphore behind every wait: for data, for room, for a flush and for the end.
//!
//! It counts nothing: a waiter registers, looks at its condition again, and only then sleeps; whoever
//! changes the condition signals afterwards. Both sides write the same atomic word, so one of them
//! comes second and sees the other: the waiter sees the new condition, or the signaller the waiter.
//!
//! A signal never waits. If another thread holds the list, the signal stays in the word and that
//! thread does the waking.

#![allow(unsafe_code)]

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::task::Waker;

use super::contain::contain;
use super::patience::Backoff;
use super::sync::{AtomicU64, UnsafeCell};

/// One thread has the list to itself.
const HELD: u64 = 1;
/// The list is not empty.
const WAITERS: u64 = 2;
/// The rest of the word counts signals, so a holder can tell that one came.
const SIGNAL: u64 = 4;

type Wakers = Vec<Option<Waker>>;

pub(crate) struct Semaphore {
    word: AtomicU64,
    list: UnsafeCell<List>,
    /// Emptied lists, so that neither side allocates in the steady state. They carry no data.
    spares: crossbeam_queue::ArrayQueue<Wakers>,
}

#[derive(Default)]
struct List {
    wakers: Wakers,
    vacant: Vec<usize>,
    /// Counts the times the list was woken; a place in it is good for one round.
    round: u64,
}

// SAFETY: `list` is reached only by the thread that set `HELD`, and holds nothing but `Send` values.
unsafe impl Sync for Semaphore {}

impl Semaphore {
    pub(crate) fn new() -> Arc<Self> {
        Arc::new(Self {
            word: AtomicU64::new(0),
            list: UnsafeCell::new(List::default()),
            spares: crossbeam_queue::ArrayQueue::new(2),
        })
    }

    /// Wakes everyone registered. Enters the kernel only to wake a sleeping thread.
    #[inline]
    pub(crate) fn signal(&self) {
        // Release: hands the changed condition to the Acquire in `try_hold`, which is why
        // even an idle word is written.
        while self.word.fetch_add(SIGNAL, Release) & (HELD | WAITERS) == WAITERS {
            if self.try_hold().is_some() {
                return self.wake_all();
            }
        }
    }

    /// Takes the list if it is free, and returns the word as that leaves it.
    fn try_hold(&self) -> Option<u64> {
        // Acquire: pairs with the Release in `edit` and `wake_all` for the list, and with the one in
        // `signal` for a waiter's condition.
        let word = self.word.fetch_or(HELD, Acquire);
        (word & HELD == 0).then_some(word | HELD)
    }

    /// Changes the list. `change` runs no users' code: wakers are cloned and dropped outside it.
    fn edit<T>(&self, change: impl FnOnce(&mut List) -> T) -> T {
        let mut backoff = Backoff::default();
        let held = loop {
            match self.try_hold() {
                Some(held) => break held,
                None => backoff.pause(),
            }
        };
        let (result, word) = self.list.with_mut(|list| {
            // SAFETY: this thread set `HELD`.
            let list = unsafe { &mut *list };
            let result = change(list);
            (
                result,
                if list.wakers.len() > list.vacant.len() {
                    WAITERS
                } else {
                    0
                },
            )
        });
        // Release: hands the list to the Acquire in `try_hold`. It fails if a signal came.
        if self
            .word
            .compare_exchange(held, word, Release, Relaxed)
            .is_err()
        {
            self.wake_all();
        }
        result
    }

    /// Empties the list, which this thread holds, lets go of it, and wakes those who were in it.
    #[cold]
    fn wake_all(&self) {
        let mut wakers = self.spares.pop().unwrap_or_default();
        self.list.with_mut(|list| {
            // SAFETY: both callers set `HELD`, and it is cleared only below.
            let list = unsafe { &mut *list };
            std::mem::swap(&mut list.wakers, &mut wakers);
            list.vacant.clear();
            list.round += 1;
        });
        // Release: hands the list to the Acquire in `try_hold`. Signals left with this thread need no
        // Acquire here: a woken waiter passes through `try_hold` before it sleeps again.
        self.word.swap(0, Release);
        // The first poster woken tends to take all the room, and to be the first back in the list.
        let second = wakers.len().min(1);
        wakers.rotate_left(second);
        for waker in wakers.drain(..).flatten() {
            // One task's broken waker must not leave the others asleep.
            let _ = contain(|| waker.wake());
        }
        let _ = self.spares.push(wakers);
    }
}

/// A waiter's place in a semaphore's list. Dropping it takes the waiter out.
#[derive(Default)]
pub(crate) struct Registration(Option<(Arc<Semaphore>, Place)>);

#[derive(Clone, Copy)]
struct Place {
    round: u64,
    index: usize,
}

impl Registration {
    /// Has the next signal wake `waker`. The caller looks at its condition again before it sleeps.
    pub(crate) fn register(&mut self, semaphore: &Arc<Semaphore>, waker: &Waker) {
        if self
            .0
            .as_ref()
            .is_some_and(|(old, _)| !Arc::ptr_eq(old, semaphore))
        {
            *self = Self::default();
        }
        let waker = waker.clone();
        let old = self.0.as_ref().map(|(_, place)| *place);
        let (place, _replaced) = semaphore.edit(|list| {
            let kept = old
                .filter(|old| old.round == list.round)
                .map(|old| old.index);
            let index = kept.or_else(|| list.vacant.pop()).unwrap_or_else(|| {
                list.wakers.push(None);
                list.wakers.len() - 1
            });
            (
                Place {
                    round: list.round,
                    index,
                },
                list.wakers[index].replace(waker),
            )
        });
        self.0
            .get_or_insert_with(|| (Arc::clone(semaphore), place))
            .1 = place;
    }

    fn cancel(&self) {
        let Some((semaphore, place)) = &self.0 else {
            return;
        };
        semaphore.edit(|list| {
            (list.round == place.round).then(|| {
                list.vacant.push(place.index);
                list.wakers[place.index].take()
            })
        });
    }
}

impl Drop for Registration {
    #[inline]
    fn drop(&mut self) {
        if self.0.is_some() {
            self.cancel();
        }
    }
}
