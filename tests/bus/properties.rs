//! Seeded sequences of operations against the sequential model. `FLINTBUS_STRESS` multiplies their number.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::stress::{first_seed, scaled};
use crate::support::{DROPPING, with_history};

/// Plays `steps` on a bus of some type, and returns all that can be seen of it.
fn play<E: Send + Sync + 'static>(
    (capacity, history): (usize, usize),
    steps: &[(u8, usize)],
    make: fn(u64) -> E,
    read: fn(&E) -> u64,
) -> Vec<String> {
    let bus = with_history(capacity, history);
    let subscribe = |overflow| {
        bus.listener("")
            .overflow(overflow)
            .from_history()
            .subscribe()
    };
    let mut receivers = DROPPING.map(|overflow| subscribe(overflow).unwrap());
    let mut log = Vec::new();
    for &(step, count) in steps {
        let (which, first) = (usize::from(step % 2), bus.stats().accepted);
        match step {
            0..4 => _ = bus.post_batch((first..).take(count).map(make)).unwrap(),
            4..8 => (0..count).for_each(|_| {
                log.push(format!(
                    "{:?}",
                    receivers[which].try_recv().map(|event| read(&event))
                ))
            }),
            _ => receivers[which] = subscribe(DROPPING[which]).unwrap(),
        }
        let counts = receivers.each_ref().map(|receiver| receiver.stats());
        log.push(format!(
            "{:?}",
            counts.map(|stats| (stats.dropped, stats.lag))
        ));
    }
    log
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: scaled(400) as u32,
        rng_seed: RngSeed::Fixed(first_seed()),
        failure_persistence: None,
        max_shrink_time: 15_000,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_sequence_of_operations_agrees_with_the_sequential_model(bytes in prop::collection::vec(any::<u8>(), 0..450)) {
        crate::model::check(&bytes);
    }

    /// Events without a destructor lie in longer blocks. The sequential model has checked the others.
    #[test]
    fn dropping_listeners_get_the_same_events_whether_or_not_those_have_a_destructor(
        size in (1..40usize, 1..20usize),
        steps in prop::collection::vec((0..10u8, 1..50usize), 1..30),
    ) {
        let plain = play(size, &steps, |value| value, |&value| value);
        prop_assert_eq!(plain, play(size, &steps, Box::new, |value| **value));
    }
}
