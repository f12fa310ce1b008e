//! What surrounds the state machine: the endpoint that drives it, and the backends that run its tasks.

pub(crate) mod accumulators;
mod endpoint;
mod executor;
mod local;
mod settings;

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

pub(crate) use endpoint::SchedulerHandle;

use super::{Executor, SchedulerConfig, Task, TaskOutput};
use crate::env::conf::{Conf, Master, keys};
use crate::env::ids::{ExecutorId, ShuffleId, TaskId};
use crate::env::serializer::Chunk;
use crate::env::task_context::{TaskContext, TaskResult};
use crate::env::{DriverEnv, Error, Events, Result};
use accumulators::Accumulators;
use local::LocalBackend;

/// The code of all stages of one job.
pub(crate) trait JobCode: Send + Sync {
    /// Runs the map side of `shuffle`, or else the result stage, for the task's partition.
    fn run(
        &self,
        shuffle: Option<ShuffleId>,
        task: &Rc<TaskContext>,
    ) -> TaskResult<TaskOutput<Chunk>>;
}

pub(crate) type Code = Arc<dyn JobCode>;

/// Runs tasks somewhere, and reports their ends to the scheduler's endpoint.
trait Backend: Send + Sync {
    /// The executors that are there from the start.
    fn executors(&self) -> Vec<Executor>;

    /// Must not wait: the scheduler is held up meanwhile.
    fn launch(&self, task: Task<Code>);

    fn kill(&self, executor: ExecutorId, task: TaskId);

    /// Waits up to `timeout` for the tasks that have been killed, and ends the executors.
    fn stop(&self, timeout: Duration);
}

/// How many tasks the master runs at once.
pub(crate) fn slots(conf: &Conf) -> Result<u32> {
    let (Master::Local { cores, .. }, task_cpus) =
        (conf.required(&keys::MASTER)?, conf.value(&keys::TASK_CPUS));
    match cores / task_cpus {
        0 => Err(Error::Conf(format!(
            "spark.task.cpus is {task_cpus}, but the executor has only {cores}"
        ))),
        slots => Ok(slots),
    }
}

/// Starts the scheduler with the backend that the master URL names.
pub(crate) fn start(
    conf: &Conf,
    driver: &DriverEnv,
    events: &Events,
    accumulators: &Arc<Accumulators>,
) -> Result<SchedulerHandle> {
    let config = SchedulerConfig::from_conf(conf)?;
    let kill_timeout = conf.value(&keys::KILL_TIMEOUT);
    match conf.required(&keys::MASTER)? {
        Master::Local {
            cores,
            task_attempts,
        } => {
            // With one executor there is nowhere else to wait for, to copy a task to or to turn to.
            let config = SchedulerConfig {
                max_task_failures: task_attempts,
                heartbeat_timeout: None,
                locality: None,
                speculation: None,
                exclusion: None,
                ..config
            };
            let slots = slots(conf)?;
            SchedulerHandle::start(
                config,
                kill_timeout,
                driver,
                events,
                accumulators,
                |scheduler| {
                    Ok(Arc::new(LocalBackend::start(
                        cores,
                        slots,
                        &driver.env,
                        scheduler,
                    )?))
                },
            )
        }
    }
}
