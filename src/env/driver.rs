//! The driver's env: an executor's parts, and the masters that they report to.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use super::assembly::Seat;
use super::block_manager_master::BlockManagerMaster;
use super::commit_coordinator::CommitCoordinator;
use super::conf::Conf;
use super::ids::ExecutorId;
use super::map_output_tracker::MapOutputTracker;
use super::network::Address;
use super::rpc::RpcEnv;
use super::{Driver, Env, Inheritance, Parts, Result};
use crate::BusHandle;
use crate::events::SparkEvent;

/// The time since the Unix epoch. It never steps back, whatever the system's clock does.
#[derive(Clone, Copy)]
pub(crate) struct Clock {
    start: Duration,
    started: Instant,
}

impl Clock {
    pub(crate) fn start() -> Self {
        Self {
            start: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default(),
            started: Instant::now(),
        }
    }

    /// In milliseconds.
    pub(crate) fn now(&self) -> u64 {
        (self.start + self.started.elapsed()).as_millis() as u64
    }

    /// When `now` reaches `millis`.
    pub(crate) fn instant(&self, millis: u64) -> Instant {
        self.started + Duration::from_millis(millis).saturating_sub(self.start)
    }
}

/// The driver's bus, and the clock that its events are stamped by.
#[derive(Clone)]
pub(crate) struct Events {
    pub(crate) bus: BusHandle<SparkEvent>,
    pub(crate) clock: Clock,
}

impl Events {
    pub(crate) fn new(bus: BusHandle<SparkEvent>) -> Self {
        let clock = Clock::start();
        Self { bus, clock }
    }

    /// Waits for room. Only a stopped bus refuses, and then nobody is listening.
    pub(crate) fn post(&self, event: impl Into<SparkEvent>) {
        let _ = self.bus.post(event.into());
    }
}

/// The tables of which an application has one.
#[derive(Clone)]
pub(crate) struct Masters {
    pub(crate) map_outputs: Arc<MapOutputTracker>,
    pub(crate) commits: Arc<dyn CommitCoordinator>,
    pub(crate) blocks: Arc<BlockManagerMaster>,
}

pub(crate) struct DriverEnv {
    pub(crate) rpc: RpcEnv,
    pub(crate) masters: Masters,
    pub(crate) inheritance: Inheritance,
    pub(crate) env: Arc<Env>,
}

impl DriverEnv {
    /// `slots` tasks share the driver's `memory`.
    pub(crate) fn start(
        conf: &Conf,
        parts: Parts,
        (memory, slots): (u64, u32),
        events: &Events,
    ) -> Result<Self> {
        let (executor, rpc) = (ExecutorId::DRIVER, RpcEnv::default());
        let inheritance = Inheritance::new(conf, events.clock.start.as_micros() as u64);
        let blocks = BlockManagerMaster::start(&rpc, events.clone())?;
        let masters = Masters {
            map_outputs: Arc::default(),
            commits: Arc::clone(&parts.commits),
            blocks: Arc::clone(&blocks),
        };
        let seat = Seat {
            executor,
            memory,
            slots,
            driver: Driver::Here(masters.clone()),
            reporter: Box::new(move |block, place| blocks.update(executor, block, place)),
        };
        Ok(Self {
            env: Env::start(conf, parts, &inheritance, seat)?,
            rpc,
            masters,
            inheritance,
        })
    }

    pub(crate) fn add_own_block_manager(&self, address: Address) -> Result<()> {
        self.masters
            .blocks
            .add_driver(address, self.env.memory.total() as u64)
    }

    pub(crate) fn stop(&self) -> Result<()> {
        self.rpc.shutdown();
        self.env.dirs.remove()
    }

    #[cfg(test)]
    pub(crate) fn for_test(settings: &[&str]) -> Self {
        let mut conf = Conf::default();
        for pair in settings {
            conf.set_pair(pair).unwrap();
        }
        let stopped_bus = crate::Bus::builder().build().unwrap().handle();
        let memory = conf.value(&super::conf::keys::EXECUTOR_MEMORY);
        Self::start(
            &conf,
            Parts::default(),
            (memory, 1),
            &Events::new(stopped_bus),
        )
        .unwrap()
    }
}
