//! Drives a wait, on a thread or in a task. Each waiting operation is written once, as a step.

use std::cell::OnceCell;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use super::patience::Patience;
use super::semaphore::{Registration, Semaphore};
use super::sync::{Parker, now, per_thread};

/// The shortest and the longest sleep behind a poster that is suspended in mid-post.
const NAP: (Duration, Duration) = (Duration::from_micros(20), Duration::from_millis(4));

/// What one look at a condition found. A step that is given a waker registers it before `Sleep`.
pub(crate) enum Step<T> {
    Done(T),
    Sleep,
    /// A poster is between claim and stamp, and will tell nobody when it is done.
    Nap,
}

impl Step<()> {
    /// The step for a plain condition whose changes signal `semaphore`.
    pub(crate) fn until(
        mut holds: impl FnMut() -> bool,
        semaphore: &Arc<Semaphore>,
        registration: &mut Registration,
        waker: Option<&Waker>,
    ) -> Self {
        let registered = |waker| {
            registration.register(semaphore, waker);
        };
        if holds() || waker.map(registered).is_some() && holds() {
            Self::Done(())
        } else {
            Self::Sleep
        }
    }
}

impl<T> Step<T> {
    pub(crate) fn into_poll(self, context: &Context<'_>) -> Poll<T> {
        match self {
            Self::Done(value) => Poll::Ready(value),
            Self::Sleep => Poll::Pending,
            Self::Nap => yield_task(context),
        }
    }
}

pub(crate) fn yield_task<T>(context: &Context<'_>) -> Poll<T> {
    context.waker().wake_by_ref();
    Poll::Pending
}

/// `None` is never, which is also what a timeout too long for the clock means.
pub(crate) fn deadline_after(timeout: Duration) -> Option<Instant> {
    now().checked_add(timeout)
}

per_thread! {
    static PARKER: OnceCell<Arc<Parker>> = OnceCell::new();
}

/// Repeats `step` until it is done, or gives `None` at the deadline.
#[inline]
pub(crate) fn block_on<T>(
    patience: &mut Patience,
    deadline: Option<Instant>,
    mut step: impl FnMut(Option<&Waker>) -> Step<T>,
) -> Option<T> {
    let mut nap = NAP.0;
    loop {
        if let Step::Done(value) = step(None) {
            return Some(value);
        }
        if deadline.is_some_and(|deadline| patience.now >= deadline) {
            return None;
        }
        if patience.pause() {
            continue;
        }
        let new_parker = || Arc::new(Parker::for_this_thread());
        let parker = PARKER.try_with(|parker| Arc::clone(parker.get_or_init(new_parker)));
        let parker = parker.unwrap_or_else(|_| new_parker());
        let found = step(Some(&Waker::from(Arc::clone(&parker))));
        let left = deadline.map(|deadline| deadline.saturating_duration_since(now()));
        match found {
            Step::Done(value) => return Some(value),
            Step::Sleep => parker.park(left),
            Step::Nap => {
                parker.nap(left.map_or(nap, |left| left.min(nap)));
                nap = (nap * 2).min(NAP.1);
            }
        }
        patience.now = now();
    }
}

/// Makes a task that never has to wait yield now and then.
#[derive(Clone, Copy)]
pub(crate) struct Budget(usize);

impl Budget {
    /// Events that a task may post or receive between two yields.
    pub(crate) const FULL: Self = Self(512);

    #[inline]
    pub(crate) fn spend(&mut self, events: usize) {
        self.0 = self.0.saturating_sub(events);
    }

    /// Whether to yield now; if so, the budget is full again.
    #[inline]
    pub(crate) fn ran_out(&mut self) -> bool {
        let ran_out = self.0 == 0;
        if ran_out {
            *self = Self::FULL;
        }
        ran_out
    }
}
