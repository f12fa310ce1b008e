//! Combining the values of equal keys, on both sides of a shuffle.

use std::hash::{BuildHasher, Hash};
use std::rc::Rc;
use std::sync::Arc;

use foldhash::fast::RandomState;
use foldhash::quality::FixedState;
use hashbrown::HashMap;
use hashbrown::hash_map::Entry;

use super::sorter::{Runs, fold_equal_keys};
use super::writer::ShuffleWriter;
use crate::env::Data;
use crate::env::heap_size::heap_size;
use crate::env::map_status::MapStatus;
use crate::env::source::{self, Source};
use crate::env::task_context::{Reservation, TaskContext, TaskResult};

/// The same in every process that runs this binary.
#[inline]
fn stable_hash<K: Hash>(key: &K) -> u64 {
    FixedState::default().hash_one(key)
}

/// The reducer that gets `key`.
#[inline]
pub(crate) fn reducer_of<K: Hash>(key: &K, reducers: u32) -> u32 {
    ((u128::from(stable_hash(key)) * u128::from(reducers)) >> 64) as u32
}

struct Table<K, V> {
    map: HashMap<K, V, RandomState>,
    /// What keys and values own. Combining is taken to keep all of both values.
    heap: usize,
}

impl<K, V> Default for Table<K, V> {
    fn default() -> Self {
        Self {
            map: HashMap::default(),
            heap: 0,
        }
    }
}

impl<K: Data + Hash + Eq, V: Data> Table<K, V> {
    #[inline]
    fn add(&mut self, (key, value): (K, V), combine: &impl Fn(V, V) -> V) {
        self.heap += heap_size(&value);
        match self.map.entry(key) {
            Entry::Vacant(slot) => {
                self.heap += heap_size(slot.key());
                slot.insert(value);
            }
            // Moving a value out of the table and back costs more than copying a plain one.
            Entry::Occupied(slot) if std::mem::needs_drop::<V>() => {
                slot.replace_entry_with(|_, old| Some(combine(old, value)));
            }
            Entry::Occupied(slot) => {
                let old = slot.into_mut();
                *old = combine(old.clone(), value);
            }
        }
    }

    /// The most that the table can take before it is next asked: it may double at the next key,
    /// and is copied once on its way out.
    #[inline]
    fn size(&self) -> usize {
        let (keys, room) = (self.map.len(), self.map.capacity());
        let table = room * (size_of::<(K, V)>() + 1) * 8 / 7;
        self.heap
            + table
            + if keys == room {
                2 * table
            } else {
                keys * size_of::<(K, V)>()
            }
    }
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
    let mut write = |table: Table<K, V>| {
        table
            .map
            .into_iter()
            .try_for_each(|pair| writer.write(reducer_of(&pair.0, reducers), &pair))
    };
    let (mut table, mut reservation) = (Table::default(), Reservation::new(task));
    let mut keys_fingerprint = 0u64;
    source::for_each(task, input, |pair| {
        keys_fingerprint = keys_fingerprint.wrapping_add(stable_hash(&pair.0));
        table.add(pair, combine);
        if !reservation.covers(table.size()) {
            write(std::mem::take(&mut table))?;
            reservation.release();
        }
        Ok(())
    })?;
    write(table)?;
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
    let (mut table, mut runs, mut reservation) =
        (Table::default(), Runs::new(task), Reservation::new(task));
    source::for_each(task, input, |pair| {
        table.add(pair, &*combine);
        let size = table.size();
        if !reservation.covers(size) {
            runs.spill(std::mem::take(&mut table).map.into_iter().collect(), size)?;
            reservation.release();
        }
        Ok(())
    })?;
    let (size, spilled) = (table.size(), !runs.is_empty());
    let sorted = runs.finish(table.map.into_iter().collect(), size, reservation)?;
    Ok(if spilled {
        fold_equal_keys(task, sorted, |value| value, move |a, b| combine(a, b))
    } else {
        sorted
    })
}
