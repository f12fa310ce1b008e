//! The peers that are channels or queues, with a thread for each listener.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicIsize, Ordering};
use std::thread::{self, JoinHandle};

use crossbeam_queue::ArrayQueue;
use crossbeam_utils::Backoff;
use crossfire::mpsc::Array;
use quetzalcoatl::broadcast::{Producer, RingBuffer};
use quetzalcoatl::capacity::Capacity;
use std_semaphore::Semaphore;

use crate::harness::contestant::{Contestant, Error, Poster, Running};
use crate::harness::load::Load;
use crate::harness::payload::Payload;
use crate::harness::sink::Sink;

fn join_all(threads: Vec<JoinHandle<()>>) {
    threads
        .into_iter()
        .for_each(|thread| thread.join().expect("a listener failed"));
}

/// A bounded channel with one receiver, which ends when its senders are gone.
pub trait Channel<P> {
    type Sender: Clone + Send;
    fn open(capacity: usize) -> (Self::Sender, impl FnMut() -> Option<P> + Send + 'static);
    fn send(sender: &Self::Sender, event: P);
}

/// A channel for each listener, and a clone of the event for each but the last.
pub struct PerListener<C>(pub C);

pub struct FanOut<P, C: Channel<P>>(Vec<C::Sender>);

impl<P: Payload, C: Channel<P>> Contestant<P> for PerListener<C> {
    type Poster = FanOut<P, C>;

    fn start<S: Sink>(&self, load: &Load, sinks: Vec<S>) -> Result<Running<Self::Poster>, Error> {
        let listen = |mut sink: S| {
            let (sender, receive) = C::open(load.capacity);
            (
                sender,
                thread::spawn(move || {
                    std::iter::from_fn(receive).for_each(|event| sink.take(event.value()))
                }),
            )
        };
        let (senders, threads): (Vec<_>, _) = sinks.into_iter().map(listen).unzip();
        let posters = (0..load.producers)
            .map(|_| FanOut(senders.clone()))
            .collect();
        Ok(Running {
            posters,
            finish: Box::new(|| join_all(threads)),
        })
    }
}

impl<P: Payload, C: Channel<P>> Poster<P> for FanOut<P, C> {
    #[inline]
    fn post(&mut self, value: u64) {
        let event = P::new(value);
        if let Some((last, others)) = self.0.split_last() {
            others
                .iter()
                .for_each(|sender| C::send(sender, event.clone()));
            C::send(last, event);
        }
    }
}

pub struct Crossbeam;

impl<P: Payload> Channel<P> for Crossbeam {
    type Sender = crossbeam_channel::Sender<P>;

    fn open(capacity: usize) -> (Self::Sender, impl FnMut() -> Option<P> + Send + 'static) {
        let (sender, receiver) = crossbeam_channel::bounded(capacity);
        (sender, move || receiver.recv().ok())
    }

    #[inline]
    fn send(sender: &Self::Sender, event: P) {
        assert!(sender.send(event).is_ok());
    }
}

pub struct Crossfire;

impl<P: Payload> Channel<P> for Crossfire {
    type Sender = crossfire::MTx<Array<P>>;

    fn open(capacity: usize) -> (Self::Sender, impl FnMut() -> Option<P> + Send + 'static) {
        crossfire::detect_backoff_cfg();
        let (sender, receiver) = crossfire::mpsc::bounded_blocking(capacity);
        (sender, move || receiver.recv().ok())
    }

    #[inline]
    fn send(sender: &Self::Sender, event: P) {
        assert!(sender.send(event).is_ok());
    }
}

/// The textbook design: a queue, and a semaphore that counts its events.
pub struct QueueAndSemaphore;

pub struct CountedQueue<P> {
    /// `None` is the end.
    queue: ArrayQueue<Option<P>>,
    /// The semaphore's fast path: it is negative while the receiver sleeps.
    permits: AtomicIsize,
    sleep: Semaphore,
}

impl<P> CountedQueue<P> {
    fn push(&self, mut item: Option<P>) {
        let backoff = Backoff::new();
        while let Err(refused) = self.queue.push(item) {
            item = refused;
            backoff.snooze();
        }
        if self.permits.fetch_add(1, Ordering::Release) < 0 {
            self.sleep.release();
        }
    }
}

pub struct QueueSender<P>(Arc<CountedQueue<P>>);

impl<P> Drop for QueueSender<P> {
    fn drop(&mut self) {
        self.0.push(None);
    }
}

impl<P: Payload> Channel<P> for QueueAndSemaphore {
    type Sender = Arc<QueueSender<P>>;

    fn open(capacity: usize) -> (Self::Sender, impl FnMut() -> Option<P> + Send + 'static) {
        let (queue, permits, sleep) = (
            ArrayQueue::new(capacity),
            AtomicIsize::new(0),
            Semaphore::new(0),
        );
        let shared = Arc::new(CountedQueue {
            queue,
            permits,
            sleep,
        });
        let sender = Arc::new(QueueSender(Arc::clone(&shared)));
        let receive = move || {
            if shared.permits.fetch_sub(1, Ordering::Acquire) <= 0 {
                shared.sleep.acquire();
            }
            shared.queue.pop().flatten()
        };
        (sender, receive)
    }

    #[inline]
    fn send(sender: &Self::Sender, event: P) {
        sender.0.push(Some(event));
    }
}

/// Its broadcast ring, read without copying. Its consumers cannot block, so they poll.
pub struct Quetzalcoatl {
    pub pause: fn(),
}

impl<P: Payload> Contestant<P> for Quetzalcoatl {
    type Poster = Producer<P>;

    fn start<S: Sink>(&self, load: &Load, sinks: Vec<S>) -> Result<Running<Self::Poster>, Error> {
        let (producer, consumer) =
            RingBuffer::<P>::new(Capacity::exact(load.capacity), load.listeners).split();
        let (over, pause) = (Arc::new(AtomicBool::new(false)), self.pause);
        let listen = |(mut sink, mut consumer): (S, quetzalcoatl::broadcast::Consumer<P>)| {
            let over = Arc::clone(&over);
            thread::spawn(move || {
                loop {
                    let last_pass = over.load(Ordering::Acquire);
                    while let Some(event) = consumer.pop_ref() {
                        sink.take(event.value());
                    }
                    if last_pass {
                        break;
                    }
                    pause();
                }
            })
        };
        let threads = sinks
            .into_iter()
            .zip(vec![consumer; load.listeners])
            .map(listen)
            .collect();
        let finish = move || {
            over.store(true, Ordering::Release);
            join_all(threads);
        };
        Ok(Running {
            posters: vec![producer; load.producers],
            finish: Box::new(finish),
        })
    }
}

impl<P: Payload> Poster<P> for Producer<P> {
    #[inline]
    fn post(&mut self, value: u64) {
        assert!(self.push_block(P::new(value)).is_ok());
    }
}
