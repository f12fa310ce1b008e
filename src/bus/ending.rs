//! Waiting for listeners to end, after a stop or a detach.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::Waker;
use std::time::Instant;

use super::contain::Inside;
use super::patience::Patience;
use super::ring::{Ring, Seat};
use super::semaphore::Registration;
use super::sync::{current_thread, now};
use super::wait::{Step, block_on};
use super::{BusStats, StopTimeout};

pub(crate) struct Ending<'a, E> {
    ring: &'a Ring<E>,
    seats: Vec<Arc<Seat>>,
    /// How many of `seats` need no more waiting for.
    settled: usize,
    registration: Registration,
    /// The listener whose callback is doing the waiting.
    caller: Option<Arc<Seat>>,
}

impl<'a, E> Ending<'a, E> {
    /// Stops the bus.
    pub(crate) fn of_bus(ring: &'a Ring<E>) -> Self {
        Self::new(ring, ring.close()).only(|seat| seat.has_thread)
    }

    /// Detaches the listener.
    pub(crate) fn of_listener(ring: &'a Ring<E>, seat: &Arc<Seat>) -> Self {
        ring.detach(seat);
        Self::new(ring, vec![Arc::clone(seat)])
    }

    fn new(ring: &'a Ring<E>, seats: Vec<Arc<Seat>>) -> Self {
        let caller = Inside::listener_of(ring.id());
        if let Some(caller) = &caller {
            caller.announce(|control| control.waits_in_callback = true);
        }
        Self {
            ring,
            seats,
            settled: 0,
            registration: Registration::default(),
            caller,
        }
    }

    pub(crate) fn only(mut self, wanted: impl Fn(&Seat) -> bool) -> Self {
        self.seats.retain(|seat| wanted(seat));
        self
    }

    /// A callback waits for no listener that is itself waiting here, and so never for its own.
    fn is_settled(seat: &Seat, in_callback: bool) -> bool {
        let control = seat.control();
        control.ended || control.given_up || in_callback && control.waits_in_callback
    }

    fn step(&mut self, waker: Option<&Waker>) -> Step<()> {
        while let Some(seat) = self.seats.get(self.settled) {
            let settled = || Self::is_settled(seat, self.caller.is_some());
            match Step::until(settled, &seat.progress, &mut self.registration, waker) {
                Step::Done(()) => self.settled += 1,
                waiting => return waiting,
            }
        }
        Step::Done(())
    }

    /// Joins those that end by the deadline, and gives up on the others.
    pub(crate) fn wait(mut self, deadline: Option<Instant>) {
        block_on(&mut Patience::none(now()), deadline, |waker| {
            self.step(waker)
        });
        for seat in &self.seats[self.settled..] {
            if !Self::is_settled(seat, self.caller.is_some()) {
                self.ring.give_up(seat);
            }
        }
        for seat in &self.seats {
            let mut control = seat.control();
            let thread = if control.ended {
                control.thread.take()
            } else {
                None
            };
            drop(control);
            // An ended listener's thread gets here if one of its thread-locals owned the bus.
            let other = thread.filter(|thread| thread.thread().id() != current_thread().id());
            // The thread contains every panic, so the result says nothing.
            let _ = other.map(|thread| thread.join());
        }
    }

    pub(crate) async fn wait_async(mut self) {
        poll_fn(|context| self.step(Some(context.waker())).into_poll(context)).await;
    }
}

impl<E> Drop for Ending<'_, E> {
    fn drop(&mut self) {
        if let Some(caller) = &self.caller {
            caller.control().waits_in_callback = false;
        }
        self.ring.bury_orphans();
    }
}

impl StopTimeout {
    pub(crate) fn check(report: BusStats) -> Result<BusStats, Self> {
        let timeout = Self { report };
        if timeout.given_up().next().is_some() {
            Err(timeout)
        } else {
            Ok(timeout.report)
        }
    }
}
