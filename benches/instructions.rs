//! The bus's hot calls on one thread, for callgrind to count. `scripts/count-instructions` runs this.
//!
//! With the name of a case it runs that case, and prints how many operations were in `measured`.
//! Otherwise it lists the cases.

use std::hint::black_box;
use std::pin::pin;
use std::task::{Context, Waker};
use std::time::Duration;

use flintbus::{Bus, Overflow, Receiver};

type Event = [u64; 4];
type Case = (&'static str, fn() -> u64);

/// The events of one round, which fit in the default capacity.
const EVENTS: u64 = 8192;
const ROUNDS: u64 = 16;

const CASES: &[Case] = &[
    ("post", || posting(post_singly)),
    ("try_post", || {
        posting(|bus| (0..EVENTS).for_each(|n| bus.try_post(event(n)).unwrap()))
    }),
    ("post_async", || {
        posting(|bus| (0..EVENTS).for_each(|n| finish(bus.post_async(event(n))).unwrap()))
    }),
    ("post_batch of 1", || posting(post_batches::<1>)),
    ("post_batch of 4", || posting(post_batches::<4>)),
    ("post_batch of 8", || posting(post_batches::<8>)),
    ("post_batch of 10", || posting(post_batches::<10>)),
    ("post_batch of 64", || posting(post_batches::<64>)),
    ("post_batch of a filter", || {
        posting(|bus| {
            assert!(
                bus.post_batch((0..EVENTS).filter(|n| black_box(*n) < EVENTS).map(event))
                    .is_ok()
            )
        })
    }),
    #[cfg(not(flintbus_first_release))]
    ("post_slice of 64", || {
        posting(|bus| {
            (0..EVENTS / 64).for_each(|_| bus.post_slice(black_box(&[[1; 4]; 64])).unwrap())
        })
    }),
    #[cfg(not(flintbus_first_release))]
    ("sole post", || {
        posting(|bus| {
            let mut poster = bus.sole_poster().unwrap();
            (0..EVENTS).for_each(|n| poster.post(event(n)).unwrap());
        })
    }),
    ("recv", || receiving(|listener| listener, receive_singly)),
    ("recv, DropOldest", || {
        receiving(
            |listener| listener.overflow(Overflow::DropOldest),
            receive_singly,
        )
    }),
    ("recv, filtered", || {
        receiving(
            |listener| listener.filter(|event| event[0] < EVENTS),
            receive_singly,
        )
    }),
    ("recv_async", || {
        receiving(
            |listener| listener,
            |receiver| {
                (0..EVENTS).for_each(|_| _ = black_box(finish(receiver.recv_async()).unwrap()[0]))
            },
        )
    }),
    ("recv_many", || receiving(|listener| listener, drain)),
    ("post, then recv", || {
        calling(|bus| {
            let mut receiver = bus.listener("receiver").subscribe().unwrap();
            move |bus| assert!(bus.post(event(0)).is_ok() && receiver.recv().is_ok())
        })
    }),
    ("try_recv of nothing", || {
        calling(|bus| {
            let mut receiver = bus.listener("receiver").subscribe().unwrap();
            move |_| assert!(receiver.try_recv().is_err())
        })
    }),
    ("flush", || {
        calling(|_| |bus| bus.flush(Duration::MAX).unwrap())
    }),
    ("subscribe and drop", || {
        calling(|_| |bus| drop(bus.listener("brief").subscribe().unwrap()))
    }),
    ("build and drop", || calling(|_| |_| drop(started()))),
];

fn main() {
    let wanted = std::env::args().nth(1);
    match CASES
        .iter()
        .find(|(name, _)| Some(*name) == wanted.as_deref())
    {
        Some((_, run)) => println!("{}", run()),
        None => CASES.iter().for_each(|(name, _)| println!("{name}")),
    }
}

/// callgrind counts only what runs inside this function.
#[inline(never)]
fn measured(run: &mut dyn FnMut()) {
    run();
    black_box(());
}

fn event(number: u64) -> Event {
    [number; 4]
}

fn started() -> Bus<Event> {
    let bus = Bus::builder().build().unwrap();
    bus.start().unwrap();
    bus
}

/// Polls a future that never has to wait, though it may yield.
fn finish<T>(future: impl Future<Output = T>) -> T {
    let mut future = pin!(future);
    loop {
        if let std::task::Poll::Ready(output) = future
            .as_mut()
            .poll(&mut Context::from_waker(Waker::noop()))
        {
            return output;
        }
    }
}

fn post_singly(bus: &Bus<Event>) {
    (0..EVENTS).for_each(|n| bus.post(event(n)).unwrap());
}

fn post_batches<const LEN: u64>(bus: &Bus<Event>) {
    for first in (0..EVENTS).step_by(LEN as usize) {
        assert!(bus.post_batch((first..first + LEN).map(event)).is_ok());
    }
}

fn receive_singly(receiver: &mut Receiver<Event>) {
    (0..EVENTS).for_each(|_| _ = black_box(receiver.recv().unwrap()[0]));
}

fn drain(receiver: &mut Receiver<Event>) {
    while let Ok(events) = receiver.try_recv_many(256) {
        black_box(events.iter().map(|event| event[0]).sum::<u64>());
    }
}

fn posting(post: fn(&Bus<Event>)) -> u64 {
    let bus = started();
    // Leases would otherwise begin whenever a background thread had got ready for them.
    #[cfg(not(flintbus_first_release))]
    drop(bus.sole_poster());
    let mut receiver = bus.listener("receiver").subscribe().unwrap();
    for _ in 0..ROUNDS {
        measured(&mut || post(&bus));
        drain(&mut receiver);
    }
    ROUNDS * EVENTS
}

type SetUp = fn(flintbus::ListenerBuilder<Event>) -> flintbus::ListenerBuilder<Event>;

fn receiving(set_up: SetUp, receive: fn(&mut Receiver<Event>)) -> u64 {
    let bus = started();
    let mut receiver = set_up(bus.listener("receiver")).subscribe().unwrap();
    for _ in 0..ROUNDS {
        post_singly(&bus);
        measured(&mut || receive(&mut receiver));
    }
    ROUNDS * EVENTS
}

fn calling<F: FnMut(&Bus<Event>)>(prepare: impl FnOnce(&Bus<Event>) -> F) -> u64 {
    let bus = started();
    let mut call = prepare(&bus);
    measured(&mut || (0..EVENTS).for_each(|_| call(&bus)));
    EVENTS
}
