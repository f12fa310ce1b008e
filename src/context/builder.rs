//! What can be added to a context before it starts.

use std::ffi::OsString;
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use super::plans::{PlanFn, Plans};
use super::{Conf, Context, Result, executor, lifecycle};
use crate::dataset::{Data, PlanOutput};
use crate::env::commit_coordinator::CommitCoordinator;
use crate::env::serializer::Format;
use crate::env::{Parts, Serializer, ShuffleManager};
use crate::events::SparkEvent;
use crate::{AttachError, BusHandle, Listener, Overflow};

pub(super) type Attach = Box<dyn FnOnce(&BusHandle<SparkEvent>) -> Result<(), AttachError> + Send>;

/// A context that has not started, from [`Context::builder`].
#[must_use]
pub struct ContextBuilder {
    pub(super) conf: Conf,
    pub(super) plans: Plans,
    pub(super) listeners: Vec<Attach>,
    pub(super) parts: Parts,
    pub(super) executor_arguments: Vec<OsString>,
}

impl ContextBuilder {
    pub(super) fn new(conf: Conf) -> Self {
        Self {
            conf,
            plans: Plans::default(),
            listeners: Vec::new(),
            parts: Parts::default(),
            executor_arguments: std::env::args_os().skip(1).collect(),
        }
    }

    /// Registers a plan function. Every function given to `run` or `share` must be registered.
    ///
    /// A closure that captures anything does not compile, since no other process could call it:
    ///
    /// ```compile_fail
    /// # use flintbus::context::{Conf, Context};
    /// # use flintbus::dataset::Plan;
    /// let end = 10u32;
    /// let _ = Context::builder(Conf::default()).plan(move |plan: &Plan, (): ()| Ok(plan.parallelize(0..end, 1)));
    /// ```
    pub fn plan<A: Data, Output: PlanOutput>(mut self, function: impl PlanFn<A, Output>) -> Self {
        self.plans.register(function);
        self
    }

    /// Adds a listener that gets every event of the application. A slow one slows the jobs.
    pub fn listener(self, name: &str, listener: impl Listener<SparkEvent> + 'static) -> Self {
        self.listener_with(name, Overflow::Block, listener)
    }

    /// Adds a listener that may choose to lose events instead.
    pub fn listener_with(
        mut self,
        name: &str,
        overflow: Overflow,
        listener: impl Listener<SparkEvent> + 'static,
    ) -> Self {
        let name = name.to_owned();
        self.listeners.push(Box::new(move |bus| {
            bus.listener(name)
                .overflow(overflow)
                .spawn(listener)
                .map(drop)
        }));
        self
    }

    /// Offers a serializer under a name that `spark.serializer` can choose.
    pub fn serializer(mut self, name: &str, serializer: impl Serializer) -> Self {
        self.parts
            .serializers
            .push((name.to_owned(), Format::Erased(Arc::new(serializer))));
        self
    }

    /// Offers a shuffle manager under a name that `spark.shuffle.manager` can choose. `make` gets
    /// the private temporary directories. A shuffle service calls it with each executor's, and must
    /// then be able to read what that executor wrote.
    pub fn shuffle_manager<M: ShuffleManager + 'static>(
        mut self,
        name: &str,
        make: impl Fn(&[PathBuf]) -> M + Send + 'static,
    ) -> Self {
        self.parts
            .shuffle_managers
            .push((name.to_owned(), Box::new(move |dirs| Arc::new(make(dirs)))));
        self
    }

    /// Replaces the output commit coordinator.
    pub fn commit_coordinator(mut self, coordinator: impl CommitCoordinator + 'static) -> Self {
        self.parts.commits = Arc::new(coordinator);
        self
    }

    /// Sets the arguments with which this program is started as an executor. They must lead it to
    /// [`start`](Self::start), and are by default the driver's own.
    ///
    /// In a `#[test]`, give the test's whole path, such as `tests::my_test`, and `--exact`.
    pub fn executor_arguments(
        mut self,
        arguments: impl IntoIterator<Item: Into<OsString>>,
    ) -> Self {
        self.executor_arguments = arguments.into_iter().map(Into::into).collect();
        self
    }

    /// Starts the context. If a step fails, the steps before it are undone.
    ///
    /// A master that is not `local` starts this same program for each executor. There the first call
    /// of `start` runs the driver's tasks and never returns. So all that the program does before it
    /// is done in each executor too.
    pub fn start(self) -> Result<Context> {
        lifecycle::start(executor::serve_if_started_by_a_driver(self)?)
    }
}

impl fmt::Debug for ContextBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ContextBuilder").finish_non_exhaustive()
    }
}
