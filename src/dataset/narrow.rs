//! Steps that need no shuffle. Those that follow each other run fused, in one task.

use std::any::type_name;
use std::convert::Infallible;
use std::fmt::{self, Display};
use std::rc::Rc;
use std::sync::Arc;

use super::Dataset;
use super::node::Step;
use crate::env::source::{self, BATCH_RECORDS, Cursor};
use crate::env::task_context::{TaskContext, TaskError, TaskResult};

#[cold]
fn user_error<E: Display>(error: E) -> TaskError {
    // The alternate form makes error libraries show the causes too.
    TaskError::User {
        kind: type_name::<E>(),
        message: format!("{error:#}").into(),
    }
}

impl<T: 'static> Dataset<T> {
    /// Applies `f` to each record.
    #[track_caller]
    pub fn map<U: 'static>(&self, f: impl Fn(T) -> U + Send + Sync + 'static) -> Dataset<U> {
        self.map_batches(self.step("map"), move |batch, out| {
            out.extend(batch.map(&f));
            Ok(())
        })
    }

    /// Applies `f` to each record. An error fails the task's attempt, with its message.
    #[track_caller]
    pub fn try_map<U: 'static, E: Display>(
        &self,
        f: impl Fn(T) -> Result<U, E> + Send + Sync + 'static,
    ) -> Dataset<U> {
        self.map_batches(self.step("try_map"), move |batch, out| {
            batch
                .map(&f)
                .try_for_each(|record| record.map(|record| out.push(record)))
                .map_err(user_error)
        })
    }

    /// Keeps the records for which `keep` is true.
    #[track_caller]
    pub fn filter(&self, keep: impl Fn(&T) -> bool + Send + Sync + 'static) -> Self {
        self.map_batches(self.step("filter").keyed(self.keyed), move |batch, out| {
            out.extend(batch.filter(&keep));
            Ok(())
        })
    }

    /// Replaces each record with any number of others, which are drawn lazily.
    #[track_caller]
    pub fn flat_map<I>(&self, f: impl Fn(T) -> I + Send + Sync + 'static) -> Dataset<I::Item>
    where
        I: IntoIterator + 'static,
    {
        let (parent, f) = (self.clone(), Arc::new(f));
        self.step("flat_map").build(move |task, partition| {
            let (task, f, mut input) = (
                Rc::clone(task),
                Arc::clone(&f),
                Cursor::new(parent.open(task, partition)?),
            );
            let mut unfinished = None;
            Ok(Box::new(move |out: &mut Vec<I::Item>| {
                loop {
                    let mut records = match unfinished.take() {
                        Some(records) => records,
                        None => match input.next(&task)? {
                            Some(record) => f(record).into_iter(),
                            None => return Ok(false),
                        },
                    };
                    out.extend(records.by_ref().take(BATCH_RECORDS - out.len()));
                    if out.len() == BATCH_RECORDS {
                        unfinished = Some(records);
                        return Ok(true);
                    }
                }
            }))
        })
    }

    /// Replaces each record with those that `f` pushes onto the vector, which may hold earlier ones.
    ///
    /// It saves [`flat_map`](Self::flat_map)'s `collect` where the new records come from an iterator
    /// that borrows the old one, as a line's words do.
    #[track_caller]
    pub fn flat_map_into<U: 'static>(
        &self,
        f: impl Fn(T, &mut Vec<U>) + Send + Sync + 'static,
    ) -> Dataset<U> {
        let (parent, f) = (self.clone(), Arc::new(f));
        self.step("flat_map_into").build(move |task, partition| {
            let (task, f, mut input) = (
                Rc::clone(task),
                Arc::clone(&f),
                Cursor::new(parent.open(task, partition)?),
            );
            Ok(Box::new(move |out| {
                while out.len() < BATCH_RECORDS {
                    let Some(record) = input.next(&task)? else {
                        return Ok(false);
                    };
                    f(record, out);
                }
                Ok(true)
            }))
        })
    }

    /// Replaces each partition with what `f` makes of it.
    #[track_caller]
    pub fn map_partitions<I>(
        &self,
        f: impl Fn(Partition<T>) -> I + Send + Sync + 'static,
    ) -> Dataset<I::Item>
    where
        I: IntoIterator + 'static,
    {
        self.replace_partitions(self.step("map_partitions"), move |partition| {
            Ok::<_, Infallible>(f(partition))
        })
    }

    /// Like [`map_partitions`](Self::map_partitions). An error fails the task's attempt, with its message.
    #[track_caller]
    pub fn try_map_partitions<I, E: Display>(
        &self,
        f: impl Fn(Partition<T>) -> Result<I, E> + Send + Sync + 'static,
    ) -> Dataset<I::Item>
    where
        I: IntoIterator + 'static,
    {
        self.replace_partitions(self.step("try_map_partitions"), f)
    }

    /// The partitions of this dataset, and then those of `other`.
    #[track_caller]
    pub fn union(&self, other: &Self) -> Self {
        let (first, second, offset) = (self.clone(), other.clone(), self.partitions());
        let step = Step::new(&self.call, "union", offset + other.partitions());
        step.after(self, 0)
            .after(other, offset)
            .build(move |task, partition| match partition.checked_sub(offset) {
                None => first.open(task, partition),
                Some(partition) => second.open(task, partition),
            })
    }

    pub(super) fn map_batches<U: 'static>(
        &self,
        step: Step,
        f: impl Fn(std::vec::Drain<'_, T>, &mut Vec<U>) -> TaskResult<()> + Send + Sync + 'static,
    ) -> Dataset<U> {
        let (parent, f) = (self.clone(), Arc::new(f));
        step.build(move |task, partition| {
            let (mut input, f, mut batch) =
                (parent.open(task, partition)?, Arc::clone(&f), Vec::new());
            Ok(Box::new(move |out| {
                let more = input(&mut batch)?;
                f(batch.drain(..), out)?;
                Ok(more)
            }))
        })
    }

    fn replace_partitions<I: IntoIterator + 'static, E: Display>(
        &self,
        step: Step,
        f: impl Fn(Partition<T>) -> Result<I, E> + Send + Sync + 'static,
    ) -> Dataset<I::Item> {
        let parent = self.clone();
        step.build(move |task, index| {
            let (task, records) = (Rc::clone(task), Cursor::new(parent.open(task, index)?));
            let partition = Partition {
                task: Rc::clone(&task),
                index,
                records,
            };
            let mut output = source::from_iter(f(partition).map_err(user_error)?.into_iter());
            Ok(Box::new(move |out| {
                let more = output(out)?;
                // What was made of a partition cut short must not pass for the whole.
                task.interruption
                    .take()
                    .map_or_else(|| task.check_alive(), Err)?;
                Ok(more)
            }))
        })
    }
}

/// The records of one partition, as given to [`Dataset::map_partitions`].
///
/// If the task is cancelled or an earlier step fails, the iterator ends early, and whatever is made
/// of it is thrown away.
pub struct Partition<T> {
    task: Rc<TaskContext>,
    index: u32,
    records: Cursor<T>,
}

impl<T> Partition<T> {
    /// Which partition this is, from 0.
    pub fn index(&self) -> u32 {
        self.index
    }

    /// Which attempt at the task this is, from 0.
    pub fn attempt(&self) -> u32 {
        self.task.attempt
    }

    /// Whether the task has been asked to stop. Code that runs long between records should look.
    pub fn is_cancelled(&self) -> bool {
        self.task.is_killed()
    }
}

impl<T> Iterator for Partition<T> {
    type Item = T;

    #[inline]
    fn next(&mut self) -> Option<T> {
        self.records.next(&self.task).unwrap_or_else(|error| {
            self.task.interruption.set(Some(error));
            None
        })
    }
}

impl<T> fmt::Debug for Partition<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Partition")
            .field("index", &self.index)
            .finish_non_exhaustive()
    }
}
