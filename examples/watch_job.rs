//! Runs a job in one process and watches its events from another.

use std::error::Error;
use std::process::ExitCode;
use std::sync::mpsc;
use std::time::Duration;

use clap::{Parser, ValueEnum};
use flintbus::Bus;
use flintbus::context::{self, Conf, Context};
use flintbus::dataset::{Action, Plan};
use flintbus::events::SparkEvent;
use flintbus::nats::Link;

/// Start `nats-server -js -a 127.0.0.1`, then `watch` and `run` in either order.
#[derive(Parser)]
#[command(name = "watch_job")]
struct Command {
    role: Role,
    #[arg(default_value = "nats://127.0.0.1:4222")]
    server: String,
}

#[derive(Clone, ValueEnum)]
enum Role {
    /// Run a job and publish its events
    Run,
    /// Print the events that have not been watched yet, until an application ends
    Watch,
}

fn count_remainders(plan: &Plan, numbers: u64) -> context::Result<Action<u64>> {
    let remainders = plan
        .parallelize(0..numbers, 4)
        .map(|n| (n * n % 1009, 1u64));
    Ok(remainders.reduce_by_key(|a, b| a + b).count())
}

fn run(link: &Link) -> Result<(), Box<dyn Error>> {
    let context = Context::builder(Conf::new("local[2]", "watched")?)
        .plan(count_remainders)
        .listener("nats", link.publisher()?)
        .start()?;
    println!("{} remainders", context.run(count_remainders, 1_000_000)?);
    Ok(context.stop()?)
}

fn watch(link: &Link) -> Result<(), Box<dyn Error>> {
    let bus = Bus::<SparkEvent>::builder().build()?;
    let (application_ended, wait) = mpsc::channel();
    bus.listener("screen")
        .spawn(move |event: &SparkEvent| match event {
            SparkEvent::ApplicationStart(app) => println!("{:?} started", app.app_name),
            SparkEvent::TaskEnd(end) => {
                println!("stage {}, task {} ended", end.stage_id, end.task_info.index)
            }
            SparkEvent::JobEnd(end) => println!("job {}: {:?}", end.job_id, end.result),
            SparkEvent::ApplicationEnd(_) => _ = application_ended.send(()),
            _ => {}
        })?;
    bus.start()?;
    let source = link
        .source(bus.handle())
        .durable("screen")
        .spawn_with(SparkEvent::from_json)?;
    wait.recv()?;
    source.stop(Duration::from_secs(5))?;
    Ok(())
}

fn main() -> ExitCode {
    let Command { role, server } = Command::parse();
    let link = Link::new(server, "spark_events");
    let outcome = match role {
        Role::Run => run(&link),
        Role::Watch => watch(&link),
    };
    outcome.map_or_else(
        |error| {
            eprintln!("watch_job: {error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}
