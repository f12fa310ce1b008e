//! The parts that a driver and its executors are made of.
//!
//! A job's author needs none of this, except to replace a part: see [`Serializer`],
//! [`ShuffleManager`] and [`commit_coordinator::CommitCoordinator`].

pub(crate) mod block_manager;
pub(crate) mod block_manager_master;
mod broadcast_manager;
pub mod commit_coordinator;
mod compression;
pub(crate) mod conf;
mod driver;
pub(crate) mod error;
pub(crate) mod heap_size;
pub mod ids;
mod local_dirs;
pub mod map_output_tracker;
pub mod map_status;
mod memory_manager;
pub(crate) mod metrics;
pub(crate) mod rpc;
mod security_manager;
pub(crate) mod serializer;
mod serializer_manager;
pub(crate) mod shuffle;
pub(crate) mod source;
pub(crate) mod task_context;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

pub(crate) use driver::{DriverEnv, Events, Parts};
/// The crate through which a [`Serializer`] sees values.
pub use erased_serde;
pub(crate) use error::{Error, Result, panic_message};
pub(crate) use serializer::Data;
pub use serializer::{ReadValue, Serializer, SerializerError};
pub use shuffle::{MapOutputId, MapOutputWriter, ShuffleManager, SortShuffleManager};

/// The host of everything in the driver's process.
pub(crate) const HOST: &str = "localhost";

/// What an executor's tasks use. With a local master it is the driver's own.
pub(crate) struct Env {
    /// Tells this application from others, also in one process: its start, in microseconds.
    pub(crate) application: u64,
    pub(crate) hash_seed: shuffle::HashSeed,
    pub(crate) executor: ids::ExecutorId,
    pub(crate) serializers: Arc<serializer_manager::SerializerManager>,
    pub(crate) memory: Arc<memory_manager::MemoryManager>,
    /// The bytes that a collection may take without asking, so that a task always makes progress.
    pub(crate) allowance: usize,
    pub(crate) dirs: Arc<local_dirs::LocalDirs>,
    pub(crate) blocks: Arc<block_manager::BlockManager>,
    pub(crate) broadcasts: broadcast_manager::BroadcastManager,
    pub(crate) shuffles: Arc<dyn ShuffleManager>,
    pub(crate) map_outputs: Arc<map_output_tracker::MapOutputTracker>,
    pub(crate) commits: Arc<dyn commit_coordinator::CommitCoordinator>,
}

/// Locks state that a panic leaves usable.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
