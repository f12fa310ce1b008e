//! The driver's env: an executor's parts, and the masters that they report to.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use super::block_manager::BlockManager;
use super::block_manager_master::{self, BlockLocations, BlockManagerMaster};
use super::broadcast_manager::BroadcastManager;
use super::commit_coordinator::{CommitCoordinator, OutputCommitCoordinator};
use super::conf::{self, Conf, keys};
use super::ids::ExecutorId;
use super::local_dirs::LocalDirs;
use super::memory_manager::MemoryManager;
use super::rpc::RpcEnv;
use super::security_manager::SecurityManager;
use super::serializer::Format;
use super::serializer_manager::SerializerManager;
use super::shuffle::HashSeed;
use super::{Env, Result, ShuffleManager, SortShuffleManager};
use crate::BusHandle;
use crate::events::SparkEvent;

/// The driver's bus, and the clock that its events are stamped by.
#[derive(Clone)]
pub(crate) struct Events {
    pub(crate) bus: BusHandle<SparkEvent>,
    /// When the application started, since the Unix epoch.
    start: Duration,
    started: Instant,
}

impl Events {
    pub(crate) fn new(bus: BusHandle<SparkEvent>) -> Self {
        Self {
            bus,
            start: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default(),
            started: Instant::now(),
        }
    }

    /// Milliseconds since the Unix epoch. They never step back, whatever the system's clock does.
    pub(crate) fn now(&self) -> u64 {
        (self.start + self.started.elapsed()).as_millis() as u64
    }

    /// When `now` reaches `millis`.
    pub(crate) fn instant(&self, millis: u64) -> Instant {
        self.started + Duration::from_millis(millis).saturating_sub(self.start)
    }

    /// Waits for room. Only a stopped bus refuses, and then nobody is listening.
    pub(crate) fn post(&self, event: impl Into<SparkEvent>) {
        let _ = self.bus.post(event.into());
    }
}

type MakeShuffleManager = Box<dyn FnOnce(&[PathBuf]) -> Arc<dyn ShuffleManager> + Send>;

/// The parts that users can add to or replace.
pub(crate) struct Parts {
    pub(crate) serializers: Vec<(String, Format)>,
    pub(crate) shuffle_managers: Vec<(String, MakeShuffleManager)>,
    pub(crate) commits: Arc<dyn CommitCoordinator>,
}

impl Default for Parts {
    fn default() -> Self {
        let sort = |name: &str| -> (_, MakeShuffleManager) {
            (
                name.to_owned(),
                Box::new(|dirs| Arc::new(SortShuffleManager::new(dirs.to_vec()))),
            )
        };
        Self {
            serializers: Format::built_in(),
            shuffle_managers: vec![sort("sort"), sort("tungsten-sort")],
            commits: Arc::new(OutputCommitCoordinator::default()),
        }
    }
}

pub(crate) struct DriverEnv {
    pub(crate) rpc: RpcEnv,
    pub(crate) block_locations: Arc<BlockLocations>,
    pub(crate) env: Arc<Env>,
}

impl DriverEnv {
    /// `slots` is how many tasks share the memory.
    pub(crate) fn start(conf: &Conf, parts: Parts, slots: u32, events: &Events) -> Result<Self> {
        let executor = ExecutorId::DRIVER;
        let security = SecurityManager::for_driver(conf);
        let rpc = RpcEnv::default();
        let format = conf::choose(conf, &keys::SERIALIZER, parts.serializers)?;
        let make_shuffle_manager =
            conf::choose(conf, &keys::SHUFFLE_MANAGER, parts.shuffle_managers)?;
        let serializers = Arc::new(SerializerManager::new(conf, format.clone(), &security));

        let block_locations = Arc::new(BlockLocations::default());
        let master = BlockManagerMaster::new(Arc::clone(&block_locations), events.clone());
        rpc.register(block_manager_master::ENDPOINT, |_| Ok(master))?;

        let parents = conf
            .optional(&keys::LOCAL_DIR)
            .unwrap_or_else(|| vec![std::env::temp_dir()]);
        let dirs = Arc::new(LocalDirs::create(&parents)?);
        let budget = (conf.value(&keys::EXECUTOR_MEMORY) as f64
            * conf.value(&keys::MEMORY_FRACTION)) as usize;
        let memory = Arc::new(MemoryManager::new(
            budget,
            conf.value(&keys::STORAGE_FRACTION),
        ));
        let blocks = Arc::new(BlockManager::start(
            executor,
            &rpc,
            memory.clone(),
            dirs.clone(),
            serializers.clone(),
        )?);
        let piece_size = conf.value(&keys::BROADCAST_BLOCK_SIZE) as usize;
        let env = Env {
            hash_seed: HashSeed::random(),
            application: events.start.as_micros() as u64,
            executor,
            serializers,
            memory,
            allowance: (budget / 16 / slots as usize).clamp(4 << 10, 5 << 20),
            broadcasts: BroadcastManager::new(Arc::clone(&blocks), format, piece_size),
            blocks,
            shuffles: make_shuffle_manager(dirs.paths()),
            dirs,
            map_outputs: Arc::default(),
            commits: parts.commits,
        };
        Ok(Self {
            rpc,
            block_locations,
            env: Arc::new(env),
        })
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
        Self::start(&conf, Parts::default(), 1, &Events::new(stopped_bus)).unwrap()
    }
}
