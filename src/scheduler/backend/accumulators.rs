//! Additions to accumulators, on their way from a task to the driver's totals.
//!
//! A task's own additions count if the scheduler says that its partition does. Those made while
//! computing a *persisted* partition count once for that partition instead, even if the task then
//! fails: its retry reads the cache and would never make them again.

use std::cell::RefCell;
use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex, Weak};

use crate::env::block_manager_master::{BlockId, Owner};
use crate::env::ids::AccumulatorId;
use crate::env::lock;
use crate::env::source::Source;
use crate::scheduler::{AccumulatorUpdate, Amount};

/// What one task added.
#[derive(Default)]
pub(super) struct Additions {
    application: u64,
    pub(super) own: Vec<AccumulatorUpdate>,
    pub(super) persisted: PersistedAdditions,
}

pub(super) type PersistedAdditions = Vec<(BlockId, Vec<AccumulatorUpdate>)>;

thread_local! {
    /// Present while this thread runs a task. Closures such as `map`'s get no argument to add through.
    static CURRENT: RefCell<Option<Additions>> = const { RefCell::new(None) };
}

/// Runs a task, which must not unwind, and returns what it added.
pub(super) fn gather<R>(application: u64, task: impl FnOnce() -> R) -> (R, Additions) {
    CURRENT.set(Some(Additions {
        application,
        ..Additions::default()
    }));
    (task(), CURRENT.take().unwrap_or_default())
}

pub(crate) fn in_task() -> bool {
    CURRENT.with_borrow(Option::is_some)
}

fn with_additions(change: impl FnOnce(&mut Additions)) {
    CURRENT.with_borrow_mut(|current| {
        change(
            current
                .as_mut()
                .expect("an accumulator is added to on a task's own thread"),
        )
    });
}

pub(crate) fn add(application: u64, id: AccumulatorId, name: &Arc<str>, amount: Amount) {
    with_additions(|additions| {
        assert!(
            additions.application == application,
            "accumulator {name:?} belongs to another context"
        );
        match additions.own.iter_mut().find(|update| update.id == id) {
            Some(update) => update.amount = update.amount + amount,
            None => additions.own.push(AccumulatorUpdate {
                id,
                name: Some(Arc::clone(name)),
                amount,
            }),
        }
    });
}

/// Forgets the task's own additions so far.
pub(crate) fn discard_own() {
    with_additions(|additions| additions.own.clear());
}

/// Books to `block` what is added while its source is opened and read to the end.
pub(crate) fn booked_to<T: 'static, E>(
    block: BlockId,
    open: impl FnOnce() -> Result<Source<T>, E>,
) -> Result<Source<T>, E> {
    fn apart<R>(updates: &mut Vec<AccumulatorUpdate>, step: impl FnOnce() -> R) -> R {
        with_additions(|additions| std::mem::swap(&mut additions.own, updates));
        let result = step();
        with_additions(|additions| std::mem::swap(&mut additions.own, updates));
        result
    }
    let mut updates = Vec::new();
    let mut source = apart(&mut updates, open)?;
    Ok(Box::new(move |out| {
        let more = apart(&mut updates, || source(out))?;
        if !more && !updates.is_empty() {
            with_additions(|additions| {
                additions
                    .persisted
                    .push((block, std::mem::take(&mut updates)))
            });
        }
        Ok(more)
    }))
}

/// The driver's totals.
#[derive(Default)]
pub(crate) struct Accumulators {
    totals: Mutex<HashMap<AccumulatorId, Weak<Mutex<Amount>>>>,
    counted: Mutex<BTreeSet<BlockId>>,
}

impl Accumulators {
    /// The total lives as long as the caller keeps it.
    pub(crate) fn register(&self, id: AccumulatorId, zero: Amount) -> Arc<Mutex<Amount>> {
        let (total, mut totals) = (Arc::new(Mutex::new(zero)), lock(&self.totals));
        if totals.len() == totals.capacity() {
            totals.retain(|_, total| total.strong_count() > 0);
        }
        totals.insert(id, Arc::downgrade(&total));
        total
    }

    pub(super) fn add(&self, updates: &[AccumulatorUpdate]) {
        for update in updates {
            if let Some(total) = lock(&self.totals).get(&update.id).and_then(Weak::upgrade) {
                let mut total = lock(&total);
                *total = *total + update.amount;
            }
        }
    }

    pub(super) fn add_once(&self, additions: PersistedAdditions) {
        for (block, updates) in additions {
            if lock(&self.counted).insert(block) {
                self.add(&updates);
            }
        }
    }

    /// For a dataset that will never be computed again.
    pub(crate) fn forget(&self, owner: Owner) {
        lock(&self.counted)
            .extract_if(owner.blocks(), |_| true)
            .for_each(drop);
    }
}
