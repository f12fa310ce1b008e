//! The `disruptor` crate in its multi-producer mode.

use std::thread;

use disruptor::wait_strategies::WaitStrategy;
use disruptor::{MultiConsumerBarrier, MultiProducer, Producer, Sequence, build_multi_producer};

use crate::harness::contestant::{Contestant, Error, Poster, Running};
use crate::harness::load::Load;
use crate::harness::payload::Payload;
use crate::harness::sink::Sink;

/// Its own strategies spin or sleep. With more threads than cores it does far better with this one.
#[derive(Clone, Copy)]
pub struct Yield;

impl WaitStrategy for Yield {
    fn wait_for(&self, _: Sequence) {
        thread::yield_now();
    }
}

pub struct Disruptor<W> {
    pub wait: W,
    /// Its `publish` spins on a full ring; this yields instead.
    pub producers_yield: bool,
}

/// The producer's type depends on whether there is one listener or more.
pub enum Publisher<P> {
    One(MultiProducer<P, disruptor::SingleConsumerBarrier>, bool),
    Many(MultiProducer<P, MultiConsumerBarrier>, bool),
}

impl<P: Payload, W: WaitStrategy + 'static> Contestant<P> for Disruptor<W> {
    type Poster = Publisher<P>;

    fn start<S: Sink>(&self, load: &Load, sinks: Vec<S>) -> Result<Running<Self::Poster>, Error> {
        let handler = |mut sink: S| move |event: &P, _, _| sink.take(event.value());
        let mut handlers = sinks.into_iter().map(handler);
        let first = handlers.next().ok_or("no listener")?;
        let one =
            build_multi_producer(load.capacity, || P::new(0), self.wait).handle_events_with(first);
        let posters = match handlers.next() {
            None => Vec::from_iter(
                vec![one.build(); load.producers]
                    .into_iter()
                    .map(|p| Publisher::One(p, self.producers_yield)),
            ),
            Some(second) => {
                let many = handlers.fold(one.handle_events_with(second), |many, next| {
                    many.handle_events_with(next)
                });
                Vec::from_iter(
                    vec![many.build(); load.producers]
                        .into_iter()
                        .map(|p| Publisher::Many(p, self.producers_yield)),
                )
            }
        };
        // Dropping the last producer drains the ring and joins the listeners.
        Ok(Running {
            posters,
            finish: Box::new(|| ()),
        })
    }
}

/// Retries as `publish` does, or with a yield between the tries.
macro_rules! publish {
    ($publisher:expr, |$producer:ident| $attempt:expr) => {
        match $publisher {
            Publisher::One($producer, yields) => {
                while $attempt.is_err() {
                    yields.then(thread::yield_now);
                }
            }
            Publisher::Many($producer, yields) => {
                while $attempt.is_err() {
                    yields.then(thread::yield_now);
                }
            }
        }
    };
}

impl<P: Payload> Poster<P> for Publisher<P> {
    #[inline(always)]
    fn post(&mut self, value: u64) {
        publish!(self, |producer| producer
            .try_publish(|slot| *slot = P::new(value)));
    }

    #[inline(always)]
    fn post_batch(&mut self, mut values: impl ExactSizeIterator<Item = u64>) {
        let count = values.len();
        publish!(self, |producer| producer.try_batch_publish(
            count,
            |slots| {
                slots
                    .zip(&mut values)
                    .for_each(|(slot, value)| *slot = P::new(value));
            }
        ));
    }
}
