//! The ways to post, and the wait for room behind them.

use std::cell::Cell;
use std::future::poll_fn;
use std::iter::Fuse;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::Duration;

use super::contain::Inside;
use super::error::Rejection;
use super::patience::Patience;
use super::ring::{Claim, Refusal, Ring, Run, Seat};
use super::semaphore::Registration;
use super::sync::{now, per_thread};
use super::wait::{Budget, Step, block_on, yield_task};
use super::{BatchError, BusHandle, PostError, PostErrorKind, log};

/// A thread that has waited this long for room logs the listener's name.
const LONG_WAIT: Duration = Duration::from_secs(1);

per_thread! {
    static POST_BUDGET: Cell<Budget> = Cell::new(Budget::FULL);
}

impl<E: Send + Sync + 'static> BusHandle<E> {
    /// Posts an event, and sleeps while a lossless listener is full.
    ///
    /// It hands the event back if the bus has stopped, or if it would have to wait before the start or
    /// inside one of this bus's callbacks.
    #[inline]
    pub fn post(&self, event: E) -> Result<(), PostError<E>> {
        self.post_or(event, |refusal| {
            wait_and_claim(&self.ring, refusal, 1, Duration::MAX)
        })
    }

    /// Posts an event if there is room for it now.
    #[inline]
    pub fn try_post(&self, event: E) -> Result<(), PostError<E>> {
        self.post_or(event, |refusal| Err(reject(refusal, PostErrorKind::Full)))
    }

    /// Like [`post`](Self::post), but waits for room no longer than `timeout`.
    #[inline]
    pub fn post_timeout(&self, event: E, timeout: Duration) -> Result<(), PostError<E>> {
        self.post_or(event, |refusal| {
            wait_and_claim(&self.ring, refusal, 1, timeout)
        })
    }

    #[inline]
    fn post_or<'a>(
        &'a self,
        event: E,
        retry: impl FnOnce(Refusal) -> Result<Claim<'a, E>, Rejection>,
    ) -> Result<(), PostError<E>> {
        self.ring
            .post(event, retry)
            .map_err(|(event, why)| PostError { event, why })
    }

    /// [`post`](Self::post) for a task, on any runtime. If it is cancelled, nothing has been posted and
    /// the event is dropped with the future. Now and then it yields although there is room.
    pub async fn post_async(&self, event: E) -> Result<(), PostError<E>> {
        let (mut unsent, mut registration) = (Some(event), Registration::default());
        poll_fn(|context| {
            let mut budget = POST_BUDGET.with(Cell::get);
            let ran_out = budget.ran_out();
            budget.spend(1);
            POST_BUDGET.with(|cell| cell.set(budget));
            if ran_out {
                return yield_task(context);
            }
            while let Some(event) = unsent.take() {
                let Err((event, refusal)) = self.ring.post(event, Err) else {
                    break;
                };
                let seat = match full_listener(&self.ring, refusal) {
                    Ok(seat) => seat,
                    Err(why) => return Poll::Ready(Err(PostError { event, why })),
                };
                unsent = Some(event);
                if let Step::Sleep =
                    poll_room(&self.ring, &seat, &mut registration, Some(context.waker()))
                {
                    return Poll::Pending;
                }
            }
            Poll::Ready(Ok(()))
        })
        .await
    }

    /// Posts any number of events in order, waiting like [`post`](Self::post), and returns how many.
    /// Other threads' events may come between them.
    ///
    /// It takes up to 64 events from the iterator at a time, but never more than its `size_hint` says
    /// it has. If the iterator panics, what it gave is posted first.
    #[inline]
    pub fn post_batch<I: IntoIterator<Item = E>>(
        &self,
        events: I,
    ) -> Result<usize, BatchError<I::IntoIter>> {
        let events = events.into_iter().fuse();
        // A run lies on the stack.
        match size_of::<E>() {
            0..=256 => self.post_in_runs::<_, 64>(events),
            257..=2048 => self.post_in_runs::<_, 8>(events),
            _ => self.post_in_runs::<_, 1>(events),
        }
    }

    fn post_in_runs<I: Iterator<Item = E>, const N: usize>(
        &self,
        mut events: Fuse<I>,
    ) -> Result<usize, BatchError<I>> {
        let (mut run, mut accepted) = (Run::<E, N>::new(), 0);
        loop {
            let more = catch_unwind(AssertUnwindSafe(|| {
                let at_hand = events.size_hint().0.max(1);
                run.refill(&mut events, at_hand)
            }));
            let posted = self.post_run(&mut run, &mut accepted);
            let more = more.unwrap_or_else(|panic| resume_unwind(panic));
            if let Err(why) = posted {
                let unposted: Vec<E> = run.take(run.len()).collect();
                return Err(BatchError {
                    accepted,
                    rest: unposted.into_iter().chain(events),
                    why,
                });
            } else if !more {
                return Ok(accepted);
            }
        }
    }

    #[inline]
    fn post_run<const N: usize>(
        &self,
        run: &mut Run<E, N>,
        accepted: &mut usize,
    ) -> Result<(), Rejection> {
        while let wanted @ 1.. = run.len() {
            let wait = |refusal| wait_and_claim(&self.ring, refusal, wanted, Duration::MAX);
            *accepted += self.ring.claim(wanted).or_else(wait)?.publish_from(run);
        }
        Ok(())
    }
}

/// `if_full` is the kind to give when a listener is the cause.
#[cold]
fn reject(refusal: Refusal, if_full: PostErrorKind) -> Rejection {
    match refusal {
        Refusal::Stopped => Rejection(PostErrorKind::Stopped, None),
        Refusal::NotStarted => Rejection(PostErrorKind::NotStarted, None),
        Refusal::Full(seat) => Rejection(if_full, Some(Arc::clone(&seat.name))),
    }
}

/// The listener to wait for, if waiting can help and this thread may wait.
fn full_listener<E>(ring: &Ring<E>, refusal: Refusal) -> Result<Arc<Seat>, Rejection> {
    match refusal {
        Refusal::Full(seat) if !Inside::of(ring.id()) => Ok(seat),
        refusal => Err(reject(refusal, PostErrorKind::InCallback)),
    }
}

/// Done when it is worth trying again.
fn poll_room<E>(
    ring: &Ring<E>,
    seat: &Seat,
    registration: &mut Registration,
    waker: Option<&Waker>,
) -> Step<()> {
    let held_up = match waker {
        Some(waker) => {
            registration.register(&seat.room, waker);
            ring.is_held_up_by(seat)
        }
        None => !seat.has_room(),
    };
    if held_up { Step::Sleep } else { Step::Done(()) }
}

#[cold]
#[inline(never)]
fn wait_and_claim<E>(
    ring: &Ring<E>,
    mut refusal: Refusal,
    wanted: usize,
    timeout: Duration,
) -> Result<Claim<'_, E>, Rejection> {
    let began = now();
    let (deadline, mut log_at) = (began.checked_add(timeout), Some(began + LONG_WAIT));
    let mut patience = Patience::eager(began);
    loop {
        let seat = full_listener(ring, refusal)?;
        if deadline.is_some_and(|deadline| patience.now >= deadline) {
            return Err(reject(Refusal::Full(seat), PostErrorKind::TimedOut));
        } else if log_at.take_if(|at| patience.now >= *at).is_some() && ring.may_report_wait(&seat)
        {
            log::long_wait(&seat.name, patience.now - began);
        }
        let (mut registration, wake_at) = (
            Registration::default(),
            deadline.into_iter().chain(log_at).min(),
        );
        block_on(&mut patience, wake_at, |waker| {
            poll_room(ring, &seat, &mut registration, waker)
        });
        patience.defer_while(wake_at, || ring.has_a_streaming_poster());
        // Either drop may run users' code, which must not happen between claim and stamp.
        drop((registration, seat));
        match ring.claim(wanted) {
            Ok(claim) => return Ok(claim),
            Err(again) => refusal = again,
        }
        patience.now = now();
    }
}
