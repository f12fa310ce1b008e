//! What the machine can do at all: the bare work behind each flat-out load, with no bus around it.

use std::collections::VecDeque;
use std::hint::black_box;
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Instant;

use crate::harness::payload::Payload;
use crate::harness::spread::Spread;
use crate::{Event, cores};

const CAPACITY: usize = flintbus::DEFAULT_CAPACITY;
const EVENTS: usize = 64 * CAPACITY;

/// Nanoseconds for each of `count` steps.
fn time(count: usize, run: impl FnOnce()) -> f64 {
    let began = Instant::now();
    run();
    began.elapsed().as_nanos() as f64 / count as f64
}

fn fill<P: Payload>(events: &mut [P]) {
    (0..)
        .zip(events)
        .for_each(|(value, event)| *event = P::new(value));
}

fn sum<P: Payload>(events: &[P]) {
    black_box(
        black_box(events)
            .iter()
            .map(P::value)
            .fold(0, u64::wrapping_add),
    );
}

/// One thread goes over a ring's worth of events again and again.
fn in_place<P: Payload>(pass: fn(&mut [P])) -> f64 {
    let mut ring = vec![P::new(1); CAPACITY];
    time(EVENTS, || {
        (0..EVENTS / CAPACITY).for_each(|_| pass(black_box(&mut ring)))
    })
}

/// One thread fills a sixteenth of a ring at a time, and another reads it and hands it back.
fn across_cores<P: Payload>() -> f64 {
    const PARTS: usize = 16;
    fn take<T>(parts: &mpsc::Receiver<T>) -> T {
        std::iter::repeat_with(|| parts.try_recv())
            .find_map(Result::ok)
            .expect("it never ends")
    }

    let ((to_reader, full), (to_writer, empty)) = (mpsc::channel(), mpsc::channel());
    (0..PARTS).for_each(|_| to_writer.send(vec![P::new(1); CAPACITY / PARTS]).unwrap());
    let count = EVENTS / CAPACITY * PARTS;
    let reader = on_core(1, move || {
        for _ in 0..count {
            let part: Vec<P> = take(&full);
            sum(&part);
            // The writer has gone by the time the last ones come back.
            let _ = to_writer.send(part);
        }
    });
    let write = move |_| {
        let mut part = take(&empty);
        fill(&mut part);
        to_reader.send(part).unwrap();
    };
    let writer = on_core(0, move || time(EVENTS, || (0..count).for_each(write)));
    reader.join().and(writer.join()).unwrap()
}

/// Makes each event, and drops the one that was made a ring earlier.
fn make_and_drop<P: Payload>() -> f64 {
    let mut ring = VecDeque::from_iter((0..CAPACITY as u64).map(P::new));
    let replace = |value| {
        drop(ring.pop_front());
        ring.push_back(P::new(black_box(value)));
    };
    time(EVENTS, || (0..EVENTS as u64).for_each(replace))
}

/// Two threads on one core yield to each other.
fn thread_switch() -> f64 {
    const YIELDS: usize = 20_000;
    let run = || time(2 * YIELDS, || (0..YIELDS).for_each(|_| thread::yield_now()));
    let [first, second] = [on_core(0, run), on_core(0, run)].map(|thread| thread.join().unwrap());
    first.max(second)
}

fn on_core<T: Send + 'static>(
    index: usize,
    run: impl FnOnce() -> T + Send + 'static,
) -> thread::JoinHandle<T> {
    let core = core_affinity::get_core_ids().and_then(|cores| cores.get(index).copied());
    thread::spawn(move || {
        core.map(core_affinity::set_for_current);
        run()
    })
}

pub fn print(rounds: usize) {
    type Large = [u64; 32];
    let row = |name: &str, measure: &dyn Fn() -> f64| {
        let nanos = Spread::of((0..rounds).map(|_| measure())).median;
        println!("| {name} | {nanos:.2} | {:?} |", cores::distance());
    };
    println!("| bare work | ns | a cache line between the cores |\n|---|---|---|");
    row("write 32 bytes", &|| in_place::<Event>(fill));
    row("read 32 bytes", &|| in_place::<Event>(|ring| sum(ring)));
    row("pass 32 bytes to the other core", &across_cores::<Event>);
    row("write 256 bytes", &|| in_place::<Large>(fill));
    row("read 256 bytes", &|| in_place::<Large>(|ring| sum(ring)));
    row("pass 256 bytes to the other core", &across_cores::<Large>);
    row("make and drop a `String`", &make_and_drop::<String>);
    row("make and drop an `Arc`", &make_and_drop::<Arc<Event>>);
    row("switch threads", &thread_switch);
}
