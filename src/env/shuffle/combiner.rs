//! Combining the values of equal keys, on both sides of a shuffle.

use std::hash::{BuildHasher, Hash};
use std::rc::Rc;
use std::sync::Arc;

use foldhash::quality::FixedState;

use super::sorter::{Runs, fold_equal_keys};
use super::table::{Side, Table};
use super::writer::ShuffleWriter;
use crate::env::Data;
use crate::env::map_status::MapStatus;
use crate::env::source::{self, Source};
use crate::env::task_context::{Reservation, TaskContext, TaskResult};

/// The reducer that gets `key`: the same in every run and every process of this binary.
#[inline]
pub(crate) fn reducer_of<K: Hash>(key: &K, reducers: u32) -> u32 {
    ((u128::from(FixedState::default().hash_one(key)) * u128::from(reducers)) >> 64) as u32
}

/// The map side. A table that outgrows its memory is written out and begun again, since the reduce
/// side combines anyway.
pub(crate) fn write_combined<K: Data + Hash + Eq, V: Data>(
    task: &Rc<TaskContext>,
    input: Source<(K, V)>,
    mut writer: ShuffleWriter,
    reducers: u32,
    combine: &impl Fn(V, V) -> V,
) -> TaskResult<MapStatus> {
    let mut write = |table: &mut Table<'_, K, V>| {
        table
            .take_pairs()
            .try_for_each(|pair| writer.write(reducer_of(&pair.0, reducers), &pair))
    };
    let (mut table, mut reservation) = (
        Table::new(&task.env.hash_seed, Side::Map),
        Reservation::new(task),
    );
    let mut keys_fingerprint = 0u64;
    source::for_each_batch(task, input, |pairs| {
        keys_fingerprint = keys_fingerprint.wrapping_add(table.add(pairs, combine));
        if !reservation.covers(table.size()) {
            write(&mut table)?;
            reservation.release();
        }
        Ok(())
    })?;
    write(&mut table)?;
    let mut status = writer.commit()?;
    // What is written depends on when memory ran short. The keys that came in do not.
    status.fingerprint = keys_fingerprint;
    Ok(status)
}

/// The reduce side: one pair for each key, in the order of the keys.
pub(crate) fn combine<K: Data + Hash + Ord, V: Data>(
    task: &Rc<TaskContext>,
    input: Source<(K, V)>,
    combine: Arc<impl Fn(V, V) -> V + 'static>,
) -> TaskResult<Source<(K, V)>> {
    let (mut table, mut runs, mut reservation) = (
        Table::new(&task.env.hash_seed, Side::Reduce),
        Runs::new(task),
        Reservation::new(task),
    );
    source::for_each_batch(task, input, |pairs| {
        table.add(pairs, &*combine);
        let size = table.size();
        if !reservation.covers(size) {
            runs.spill(table.take_pairs().collect(), size)?;
            reservation.release();
        }
        Ok(())
    })?;
    let (size, spilled) = (table.size(), !runs.is_empty());
    let sorted = runs.finish(table.take_pairs().collect(), size, reservation)?;
    Ok(if spilled {
        fold_equal_keys(task, sorted, |value| value, move |a, b| combine(a, b))
    } else {
        sorted
    })
}
