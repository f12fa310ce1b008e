//! Where a plan function gets its first datasets.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use super::Dataset;
use super::cleaner::Cleaner;
use super::node::Step;
use super::shared::Registry;
use crate::env::conf::{Conf, keys};
use crate::env::{DriverEnv, Env, Error, Events, Result, source};
use crate::scheduler::backend::accumulators::{self, Accumulators};
use crate::scheduler::backend::{self, SchedulerHandle};

#[derive(Default)]
pub(super) struct Ids(AtomicU32);

impl Ids {
    pub(super) fn next(&self) -> u32 {
        self.0.fetch_add(1, Ordering::Relaxed)
    }
}

/// What datasets and actions need of their context.
pub(crate) struct Services {
    pub(crate) env: Arc<Env>,
    pub(crate) events: Events,
    pub(crate) scheduler: SchedulerHandle,
    pub(super) cleaner: Cleaner,
    pub(super) accumulators: Arc<Accumulators>,
    pub(super) shared: Registry,
    pub(super) dataset_ids: Ids,
    pub(super) shuffle_ids: Ids,
    pub(super) broadcast_ids: Ids,
    pub(super) slots: u32,
    pub(super) default_parallelism: Option<u32>,
    pub(super) max_partition_bytes: u64,
    pub(super) max_result_size: u64,
}

impl Services {
    /// Starts the scheduler with its backend, and the cleaner.
    pub(crate) fn start(conf: &Conf, driver: &DriverEnv, events: Events) -> Result<Self> {
        let (env, accumulators) = (Arc::clone(&driver.env), Arc::<Accumulators>::default());
        let scheduler = backend::start(conf, driver, &events, &accumulators)?;
        Ok(Self {
            cleaner: Cleaner::start(
                &driver.rpc,
                env.clone(),
                events.clone(),
                scheduler.clone(),
                accumulators.clone(),
            )?,
            env,
            events,
            scheduler,
            accumulators,
            shared: Registry::default(),
            dataset_ids: Ids::default(),
            shuffle_ids: Ids::default(),
            broadcast_ids: Ids::default(),
            slots: backend::slots(conf)?,
            default_parallelism: conf.optional(&keys::DEFAULT_PARALLELISM),
            max_partition_bytes: conf.value(&keys::MAX_PARTITION_BYTES),
            max_result_size: conf.value(&keys::MAX_RESULT_SIZE),
        })
    }

    /// Refuses a call that waits for listeners and tasks, if it comes from one of them.
    pub(crate) fn check_may_wait(&self, what: &str) -> Result<()> {
        let place = if self.events.bus.in_callback() {
            "a listener's callback"
        } else if accumulators::in_task() {
            "a task"
        } else {
            return Ok(());
        };
        Err(Error::Usage(format!(
            "cannot {what} from inside {place}, which would wait for itself; use another thread"
        )))
    }
}

/// The first argument of a plan function.
pub struct Plan {
    pub(super) services: Arc<Services>,
}

impl Plan {
    pub(crate) fn new(services: &Arc<Services>) -> Self {
        Self {
            services: Arc::clone(services),
        }
    }

    /// `spark.default.parallelism`, or else how many tasks run at once.
    pub fn default_parallelism(&self) -> u32 {
        self.services
            .default_parallelism
            .unwrap_or(self.services.slots)
    }

    /// A dataset of `records`, cut in order into `partitions` (at least 1) of about equal length.
    #[track_caller]
    pub fn parallelize<T: Clone + Send + Sync + 'static>(
        &self,
        records: impl IntoIterator<Item = T>,
        partitions: u32,
    ) -> Dataset<T> {
        let (records, partitions) = (Arc::new(Vec::from_iter(records)), partitions.max(1));
        Step::new(&self.services, "parallelize", partitions).build(move |_, partition| {
            let start = |partition| {
                (records.len() as u128 * u128::from(partition) / u128::from(partitions)) as usize
            };
            let (own, records) = (start(partition)..start(partition + 1), Arc::clone(&records));
            Ok(source::from_iter(
                own.map(move |index| records[index].clone()),
            ))
        })
    }
}

impl fmt::Debug for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Plan").finish_non_exhaustive()
    }
}
