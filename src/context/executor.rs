//! What `start` does in a process that a driver has started.

use std::io::Write;
use std::process;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use super::{ContextBuilder, Error, Result, metric_sources};
use crate::dataset::Site;
use crate::env::Clock;
use crate::env::metrics::{self, MetricsSystem};
use crate::env::rpc::RpcEnv;
use crate::scheduler::backend::cluster::{self, Ticket};
use crate::scheduler::backend::{Capacity, FindCode};

/// The ticket is the process's, and is good for one context.
static TICKET_IS_USED: AtomicBool = AtomicBool::new(false);

/// Whether a driver has started this process, so that its first [`ContextBuilder::start`] will run
/// tasks and never return. Use it to skip what only the driver must do before that call.
pub fn is_executor() -> bool {
    Ticket::is_present()
}

/// Gives the builder back, unless it is the first in a process that a driver has started: that one
/// serves the driver, and then ends the process.
pub(super) fn serve_if_started_by_a_driver(builder: ContextBuilder) -> Result<ContextBuilder> {
    if !is_executor() {
        return Ok(builder);
    }
    if TICKET_IS_USED.swap(true, Ordering::Relaxed) {
        if Capacity::of(&builder.conf)?.is_cluster() {
            return Err(Error::Usage(
                "an executor cannot start executors of its own".into(),
            ));
        }
        return Ok(builder);
    }
    if let Err(error) = serve(builder) {
        // The program may have no logger, and whoever read this may have gone.
        let _ = writeln!(std::io::stderr(), "{error}");
        process::exit(1)
    }
    process::exit(0)
}

fn serve(ContextBuilder { plans, parts, .. }: ContextBuilder) -> Result<()> {
    // Dropping it makes the last report.
    let rpc = RpcEnv::default();
    cluster::serve_driver(Ticket::read()?, parts, |conf, env| {
        let site = Site::new(conf, env)?;
        let (app_id, sources) = (site.app_id(), metric_sources::of_executor(Arc::clone(env)));
        let system = MetricsSystem::start(conf, &app_id, env.executor, Clock::start(), sources)?;
        rpc.register(metrics::ENDPOINT, |_| Ok(system))?;
        let find: FindCode = Arc::new(move |name| {
            site.code(name, |function, plan, arguments| {
                plans.call_again(function, plan, &site.env.serializers.format, arguments)
            })
        });
        Ok(find)
    })
}
