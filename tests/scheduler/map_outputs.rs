use std::sync::Barrier;
use std::sync::atomic::{AtomicU32, Ordering};

use flintbus::env::ids::{ExecutorId, ShuffleId, TaskId};
use flintbus::env::map_output_tracker::{MapOutputCache, MapOutputError, MapOutputTracker};
use flintbus::env::map_status::MapStatus;
use proptest::prelude::*;

const SHUFFLE: ShuffleId = ShuffleId(10);
const A: ExecutorId = ExecutorId(0);
const B: ExecutorId = ExecutorId(1);

fn status(at: ExecutorId, lengths: &[u64]) -> MapStatus {
    MapStatus::new(at, TaskId(5), lengths, 0)
}

fn two_maps() -> MapOutputTracker {
    let tracker = MapOutputTracker::default();
    tracker.register_shuffle(SHUFFLE, 2).unwrap();
    assert!(tracker.register_output(SHUFFLE, 0, status(A, &[1000, 10_000, 0])));
    assert!(tracker.register_output(SHUFFLE, 1, status(B, &[10_000, 1000, 7])));
    tracker
}

#[test]
fn a_reducer_gets_its_non_empty_blocks() {
    let tracker = two_maps();
    let outputs = tracker.outputs(SHUFFLE).unwrap();
    let blocks = |range| {
        Vec::from_iter(
            outputs
                .blocks(range)
                .map(|b| (b.location, b.size, b.map_index)),
        )
    };
    assert_eq!(blocks(0..1), [(A, 1051, 0), (B, 10_353, 1)]);
    assert_eq!(blocks(2..3), [(B, 7, 1)]);
    assert_eq!(outputs.main_sources(0), [B]);
    assert_eq!(tracker.epoch(), 0);
    assert_eq!(
        tracker.register_shuffle(SHUFFLE, 2),
        Err(MapOutputError::Duplicate(SHUFFLE))
    );
}

#[test]
fn only_the_reported_location_is_unregistered() {
    let tracker = two_maps();
    assert!(!tracker.register_output(SHUFFLE, 0, status(B, &[1])));
    tracker.unregister_output(SHUFFLE, 0, B);
    assert!(tracker.is_complete(SHUFFLE));
    tracker.unregister_output(SHUFFLE, 0, A);
    tracker.unregister_output(SHUFFLE, 0, A);
    let missing = MapOutputError::Missing {
        shuffle: SHUFFLE,
        map_index: 0,
    };
    assert_eq!(tracker.outputs(SHUFFLE), Err(missing));
    assert_eq!(tracker.missing(SHUFFLE), [0]);
}

#[test]
fn an_executor_keeps_its_copy_until_it_sees_a_newer_epoch() {
    let (tracker, cache) = (MapOutputTracker::default(), MapOutputCache::default());
    let ask = || cache.outputs(SHUFFLE, || tracker.outputs(SHUFFLE));
    assert_eq!(ask(), Err(MapOutputError::Unknown(SHUFFLE)));
    tracker.register_shuffle(SHUFFLE, 1).unwrap();
    tracker.register_output(SHUFFLE, 0, status(A, &[1000]));
    assert_eq!(ask().unwrap().statuses(), [status(A, &[1000])]);
    tracker.unregister_output(SHUFFLE, 0, A);
    assert!(ask().is_ok());
    cache.update_epoch(tracker.epoch());
    assert!(ask().is_err());
}

#[test]
fn tasks_that_ask_at_once_share_one_fetch() {
    let (tracker, cache) = (two_maps(), MapOutputCache::default());
    let (fetches, start) = (AtomicU32::new(0), Barrier::new(8));
    std::thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| {
                start.wait();
                let outputs = cache.outputs(SHUFFLE, || {
                    fetches.fetch_add(1, Ordering::Relaxed);
                    tracker.outputs(SHUFFLE)
                });
                assert_eq!(outputs.unwrap().statuses().len(), 2);
            });
        }
    });
    assert_eq!(fetches.into_inner(), 1);
}

#[test]
fn a_wide_status_is_small_and_keeps_its_empty_and_huge_blocks() {
    let mut lengths = vec![100; 10_000];
    (lengths[3], lengths[9_999]) = (0, 1 << 30);
    let bytes = postcard::to_stdvec(&status(A, &lengths)).unwrap();
    assert!(bytes.len() < 1300, "{} bytes", bytes.len());
    let status: MapStatus = postcard::from_bytes(&bytes).unwrap();
    assert_eq!(
        [status.size(2), status.size(3), status.size(10_000)],
        [100, 0, 0]
    );
    assert!((1 << 30..1_200_000_000).contains(&status.size(9_999)));
}

proptest! {
    #[test]
    fn an_estimate_is_within_a_tenth(bits in 0..35u32, raw: u64) {
        let length = raw % (1 << bits);
        let size = status(A, &[length]).size(0);
        prop_assert!(length <= size && size <= length + length / 10 + 1);
        prop_assert_eq!(size == 0, length == 0);
    }
}
