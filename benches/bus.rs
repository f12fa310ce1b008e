//! The bus's own operations, and single posts beside the `disruptor` crate.

#[path = "peers/disruptor_peer.rs"]
mod disruptor_peer;
#[allow(
    dead_code,
    reason = "criterion does the sampling and the reporting here"
)]
#[path = "../src/harness/mod.rs"]
mod harness;

use std::hint::black_box;
use std::time::Duration;

use criterion::measurement::WallTime;
use criterion::{
    BenchmarkGroup, BenchmarkId, Criterion, Throughput, criterion_group, criterion_main,
};
use flintbus::{Bus, Overflow};

use disruptor_peer::{Disruptor, Yield};
use harness::contestant::{Contestant, Flintbus};
use harness::load::Load;
use harness::round;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

type Event = [u64; 4];

/// Enough that starting and joining a round's threads is noise.
const ROUND: u64 = 1_000_000;

fn rounds(
    group: &mut BenchmarkGroup<WallTime>,
    name: &str,
    contestant: impl Contestant<Event>,
    load: Load,
) {
    let round = |_| {
        round::run(&contestant, &load, ROUND)
            .expect("every event arrives")
            .elapsed
    };
    group.bench_function(BenchmarkId::new(name, load), |bench| {
        bench.iter_custom(|count| (0..count).map(round).sum())
    });
}

fn fan_out(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("fan-out");
    group
        .throughput(Throughput::Elements(ROUND))
        .sampling_mode(criterion::SamplingMode::Flat);
    for (producers, listeners) in [(1, 1), (1, 4), (2, 1), (4, 4), (1, 16)] {
        let load = Load::shape(producers, listeners);
        rounds(&mut group, "post", Flintbus::default(), load);
        if load.has_more_threads_than_cores() {
            rounds(
                &mut group,
                "disruptor",
                Disruptor {
                    wait: Yield,
                    producers_yield: true,
                },
                load,
            );
        } else {
            rounds(
                &mut group,
                "disruptor",
                Disruptor {
                    wait: disruptor::BusySpinWithSpinLoopHint,
                    producers_yield: false,
                },
                load,
            );
        }
        rounds(
            &mut group,
            "post_batch",
            Flintbus::default(),
            Load { batch: 64, ..load },
        );
    }
}

fn started() -> Bus<Event> {
    let bus = Bus::builder().build().expect("the default capacity fits");
    bus.start().expect("it is new");
    bus
}

fn operations(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("one thread");
    let event = || black_box([1; 4]);
    let bus = started();
    group.bench_function("post to nobody", |bench| {
        bench.iter(|| bus.post(event()).is_ok())
    });
    for overflow in [Overflow::DropNewest, Overflow::DropOldest] {
        let _full = bus.listener("full").overflow(overflow).subscribe();
        group.bench_function(format!("post past a full {overflow:?}"), |bench| {
            bench.iter(|| bus.post(event()).is_ok())
        });
    }

    let mut receiver = bus.listener("receiver").subscribe().expect("it is running");
    group.bench_function("post, then recv", |bench| {
        bench.iter(|| bus.post(event()).is_ok() && receiver.recv().is_ok())
    });
    group.bench_function("try_recv of nothing", |bench| {
        bench.iter(|| receiver.try_recv().is_ok())
    });
    group.bench_function("refused try_post", |bench| {
        bench.iter(|| bus.try_post(event()).is_ok())
    });
    drop(receiver);
    group.bench_function("subscribe and drop", |bench| {
        bench.iter(|| bus.listener("brief").subscribe().is_ok())
    });
    group.finish();

    let mut group = criterion.benchmark_group("with a listener's thread");
    let spawn = || {
        bus.listener("thread")
            .spawn(|_: &Event| ())
            .expect("it is running")
    };
    group.bench_function("spawn and detach", |bench| bench.iter(|| spawn().detach()));
    spawn();
    group.bench_function("post, then flush", |bench| {
        bench.iter(|| bus.post(event()).is_ok() && bus.flush(Duration::MAX).is_ok())
    });
    group.bench_function("stats", |bench| bench.iter(|| bus.stats()));
}

criterion_group! {
    name = benches;
    config = Criterion::default().sample_size(20).warm_up_time(Duration::from_millis(300)).measurement_time(Duration::from_secs(1));
    targets = fan_out, operations
}
criterion_main!(benches);
