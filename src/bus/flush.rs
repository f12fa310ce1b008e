//! Flushing: asking listeners to reach a point and write out, and waiting for their answers.

use std::future::poll_fn;
use std::io;
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use super::FlushError;
use super::contain::Inside;
use super::patience::Patience;
use super::ring::{FlushRequest, Ring, Seat};
use super::semaphore::Registration;
use super::sync::now;
use super::wait::{Step, block_on, deadline_after};

/// Past this many unanswered flushes, a stuck listener's newest two become one.
const MAX_REQUESTS: usize = 64;

pub(crate) struct Flush<'a, E> {
    ring: &'a Ring<E>,
    /// The one listener that it is about, if not all.
    only: Option<&'a Arc<Seat>>,
    /// It vouches for the events before this one.
    target: u64,
    /// Each listener, with the ticket that it has to answer. They are asked once the bus has started,
    /// because until then more of them may attach and be owed the same events.
    asked: Option<Vec<(Arc<Seat>, u64)>>,
    /// How many of `asked` need no more waiting for.
    settled: usize,
    registration: Registration,
}

enum Answer {
    Pending,
    Done,
    GivenUp,
    Failed(Arc<io::Error>),
}

impl<'a, E> Flush<'a, E> {
    pub(crate) fn begin(
        ring: &'a Ring<E>,
        only: Option<&'a Arc<Seat>>,
    ) -> Result<Self, FlushError> {
        if Inside::of(ring.id()) {
            return Err(FlushError::InCallback);
        }
        Ok(Self {
            ring,
            only,
            target: ring.begin_flush(),
            asked: None,
            settled: 0,
            registration: Registration::default(),
        })
    }

    fn ask(&self) -> Vec<(Arc<Seat>, u64)> {
        let seats = self
            .only
            .map_or_else(|| self.ring.audience(), |seat| vec![Arc::clone(seat)]);
        let ticket = |seat: &Seat| {
            if seat.has_thread {
                request(seat, self.target)
            } else {
                0
            }
        };
        let asked = seats
            .into_iter()
            .map(|seat| (Arc::clone(&seat), ticket(&seat)))
            .collect();
        self.ring.data.signal();
        asked
    }

    fn step(&mut self, waker: Option<&Waker>) -> Step<()> {
        let (ring, target) = (self.ring, self.target);
        if self.asked.is_none() {
            match Step::until(
                || target == 0 || ring.has_started(),
                &ring.data,
                &mut self.registration,
                waker,
            ) {
                Step::Done(()) => self.asked = Some(self.ask()),
                waiting => return waiting,
            }
        }
        while let Some((seat, ticket)) = self
            .asked
            .as_ref()
            .and_then(|asked| asked.get(self.settled))
        {
            let answered = || !matches!(answer(seat, *ticket, target), Answer::Pending);
            match Step::until(answered, &seat.progress, &mut self.registration, waker) {
                Step::Done(()) => self.settled += 1,
                waiting => return waiting,
            }
        }
        match self.only {
            // It cannot wait for payloads that other listeners still need.
            Some(_) => Step::Done(()),
            None => ring.poll_released(target, &mut self.registration, waker),
        }
    }

    pub(crate) fn wait(mut self, timeout: Duration) -> Result<(), FlushError> {
        let deadline = deadline_after(timeout);
        let finished = block_on(&mut Patience::eager(now()), deadline, |waker| {
            self.step(waker)
        });
        self.verdict(finished.is_some())
    }

    pub(crate) async fn wait_async(mut self) -> Result<(), FlushError> {
        poll_fn(|context| self.step(Some(context.waker())).into_poll(context)).await;
        self.verdict(true)
    }

    fn verdict(mut self, finished: bool) -> Result<(), FlushError> {
        let asked = self.asked.as_ref().ok_or(FlushError::NotStarted)?;
        let (mut behind, mut failed) = (Vec::new(), Vec::new());
        for (seat, ticket) in asked {
            match answer(seat, *ticket, self.target) {
                Answer::Done => {}
                Answer::Pending | Answer::GivenUp => behind.push(self.ring.listener_stats(seat)),
                Answer::Failed(error) => failed.push((seat.name.to_string(), error)),
            }
        }
        // The last listener may have answered just after time ran out.
        if behind.is_empty()
            && failed.is_empty()
            && (finished || matches!(self.step(None), Step::Done(())))
        {
            return Ok(());
        }
        Err(FlushError::Incomplete { behind, failed })
    }
}

impl<E> Drop for Flush<'_, E> {
    fn drop(&mut self) {
        self.ring.end_flush();
    }
}

/// Leaves a request with a listener's thread, and returns its ticket.
fn request(seat: &Seat, target: u64) -> u64 {
    let mut control = seat.control();
    control.last_ticket += 1;
    let (ticket, requests) = (control.last_ticket, &mut control.flush_requests);
    // An answer covers all earlier tickets, so targets must not go down.
    let target = target.max(requests.back().map_or(0, |last| last.target));
    requests.truncate(MAX_REQUESTS - 1);
    requests.push_back(FlushRequest { ticket, target });
    seat.call_attention();
    ticket
}

fn answer(seat: &Seat, ticket: u64, target: u64) -> Answer {
    let control = seat.control();
    let answered = if seat.has_thread {
        control.answered_ticket >= ticket
    } else {
        seat.cursor() >= target
    };
    match &control.failure {
        _ if control.given_up => Answer::GivenUp,
        Some((last_ticket, error)) if *last_ticket >= ticket => Answer::Failed(Arc::clone(error)),
        _ if answered || control.ended => Answer::Done,
        _ => Answer::Pending,
    }
}
