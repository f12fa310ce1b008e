//! The wait for room, behind every way to post.

use std::cell::Cell;
use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use super::PostErrorKind;
use super::backoff::Backoff;
use super::callback::Inside;
use super::error::Rejection;
use super::ring::{Core, Priority, Refusal};
use super::semaphore::Ticket;
use super::sync::{now, per_thread};
use super::wait::{Step, YieldBudget, block_on, until_done, yield_task};

/// A thread that has waited this long for room has the listener's name logged.
const LONG_WAIT: Duration = Duration::from_secs(1);

/// How long a post may wait for room.
#[derive(Clone, Copy)]
pub(crate) enum Timeout {
    Immediate,
    /// The clock is read only if the post has to wait, and this then becomes `At`.
    After(Duration),
    At(Option<Instant>),
}

impl Timeout {
    pub(crate) const NEVER: Self = Self::At(None);
}

/// Tries to post, with the given priority.
pub(crate) trait Attempt: FnMut(Priority) -> Result<(), Refusal> {}

impl<F: FnMut(Priority) -> Result<(), Refusal>> Attempt for F {}

/// Repeats `attempt`, for an event that weighs `weight`, until it succeeds or the timeout has passed.
#[inline]
pub(crate) fn keep_trying(
    ring: &Core,
    weight: u64,
    timeout: &mut Timeout,
    mut attempt: impl Attempt,
) -> Result<(), Rejection> {
    if matches!(timeout, Timeout::Immediate) {
        return attempt(Priority::Immediate)
            .map_err(|refusal| reject(ring, refusal, PostErrorKind::Full));
    }
    match attempt(Priority::Newcomer) {
        Ok(()) => Ok(()),
        Err(refusal) => wait_for_room(ring, weight, timeout, refusal, &mut attempt),
    }
}

#[cold]
fn wait_for_room(
    ring: &Core,
    weight: u64,
    timeout: &mut Timeout,
    refusal: Refusal,
    attempt: &mut dyn Attempt,
) -> Result<(), Rejection> {
    let (began, full_at) = (now(), ring.position());
    let deadline = match *timeout {
        Timeout::Immediate => Some(began),
        Timeout::After(timeout) => began.checked_add(timeout),
        Timeout::At(deadline) => deadline,
    };
    *timeout = Timeout::At(deadline);
    let mut waiter = Waiter::new(ring, weight);
    if let Step::Done(outcome) = waiter.refused(refusal, None, attempt) {
        return outcome;
    }
    // Spinning outside the queue is fair only while nobody is in it. A few yields still let a quick
    // listener on this core empty the queue, where every post would otherwise have to sleep in it.
    let mut backoff = match ring.rear().room.waiting() {
        0 => Backoff::eager(began),
        _ => Backoff::yielding(began, 4),
    };
    backoff.pause();
    let warn_at =
        Some(began + LONG_WAIT).filter(|&at| deadline.is_none_or(|deadline| at < deadline));
    for until in warn_at.map(Some).into_iter().chain([deadline]) {
        let step = |waker: Option<&Waker>| waiter.step(waker, attempt);
        if let Some(outcome) = block_on(&mut backoff, until, step) {
            drop(waiter);
            // With several posters, one at a time is fastest, and leaves the other cores to listeners.
            if ring.position() > full_at + 1 {
                backoff.defer_while(deadline, || ring.has_a_streaming_poster());
            }
            return outcome;
        } else if until != deadline {
            if let Some(listener) = waiter.held_up_by.take().or_else(|| ring.slowest_listener()) {
                ring.warnings.long_wait(&listener, backoff.now - began);
            }
        }
    }
    drop(waiter);
    attempt(Priority::Immediate).map_err(|refusal| reject(ring, refusal, PostErrorKind::TimedOut))
}

/// [`keep_trying`] for a task. Cancelling it gives up the post's place in the queue.
pub(crate) async fn keep_trying_async(
    ring: &Core,
    weight: u64,
    mut attempt: impl Attempt,
) -> Result<(), Rejection> {
    let mut waiter = Waiter::new(ring, weight);
    until_done(|waker| waiter.step(waker, &mut attempt)).await
}

per_thread! {
    static POST_BUDGET: Cell<YieldBudget> = Cell::new(YieldBudget::FULL);
}

/// Yields now and then, so that a task whose posts always find room lets others run.
#[inline]
pub(crate) fn cooperate(events: usize) -> impl Future<Output = ()> {
    poll_fn(move |context| {
        let mut budget = POST_BUDGET.with(Cell::get);
        let ran_out = budget.ran_out();
        budget.spend(if ran_out { 0 } else { events });
        POST_BUDGET.with(|cell| cell.set(budget));
        if ran_out {
            yield_task(context)
        } else {
            Poll::Ready(())
        }
    })
}

/// Counts a refused post. `if_full` is the kind to give when a listener is the cause.
#[cold]
fn reject(ring: &Core, refusal: Refusal, if_full: PostErrorKind) -> Rejection {
    ring.rear().refused.fetch_add(1, Relaxed);
    Rejection::new(refusal, if_full)
}

/// One post that may have to queue.
struct Waiter<'a> {
    ring: &'a Core,
    weight: u64,
    /// Its place in a queue, and whether that is the queue of vital posts.
    ticket: Option<(Ticket<'a>, bool)>,
    held_up_by: Option<Arc<str>>,
}

impl<'a> Waiter<'a> {
    fn new(ring: &'a Core, weight: u64) -> Self {
        Self {
            ring,
            weight,
            ticket: None,
            held_up_by: None,
        }
    }

    fn step(
        &mut self,
        waker: Option<&Waker>,
        attempt: &mut dyn Attempt,
    ) -> Step<Result<(), Rejection>> {
        loop {
            let priority = match &self.ticket {
                None => Priority::Newcomer,
                Some((ticket, _)) if ticket.is_admitted(waker) => Priority::Admitted,
                Some(_) => return Step::Sleep,
            };
            match attempt(priority).map_err(|refusal| self.refused(refusal, waker, attempt)) {
                Ok(()) => return Step::Done(Ok(())),
                Err(Step::Retry) => {}
                Err(step) => return step,
            }
        }
    }

    /// Gives up, or else queues if there is a waker. `Retry` means that it has just queued.
    fn refused(
        &mut self,
        refusal: Refusal,
        waker: Option<&Waker>,
        attempt: &mut dyn Attempt,
    ) -> Step<Result<(), Rejection>> {
        let ring = self.ring;
        let (listener, is_vital) = match refusal {
            Refusal::Wait => (None, false),
            Refusal::Full(listener) => (Some(listener), false),
            Refusal::FullOfVital(listener) => (Some(listener), true),
            refusal => return Step::Done(Err(reject(ring, refusal, PostErrorKind::Full))),
        };
        if Inside::of(ring.id()) {
            let outcome = attempt(Priority::Immediate);
            return Step::Done(
                outcome.map_err(|refusal| reject(ring, refusal, PostErrorKind::InCallback)),
            );
        }
        self.held_up_by = listener;
        let Some(waker) = waker else {
            return Step::Sleep;
        };
        match &self.ticket {
            Some((ticket, was_vital)) if *was_vital == is_vital => ticket.wait_again(waker),
            _ => {
                self.leave_queue();
                let semaphore = if is_vital {
                    &ring.rear().vital_room
                } else {
                    &ring.rear().room
                };
                self.ticket = Some((semaphore.join(waker, self.weight), is_vital));
            }
        }
        self.admit(is_vital);
        Step::Retry
    }

    fn admit(&self, is_vital: bool) {
        match is_vital {
            true => self.ring.admit_waiting_vital_posts(),
            false => self.ring.admit_waiting_posts(),
        }
    }

    fn leave_queue(&mut self) {
        if let Some((ticket, is_vital)) = self.ticket.take() {
            drop(ticket);
            self.admit(is_vital);
        }
    }
}

impl Drop for Waiter<'_> {
    #[inline]
    fn drop(&mut self) {
        self.leave_queue();
    }
}
