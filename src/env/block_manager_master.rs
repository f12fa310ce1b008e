//! The driver's table of who holds which block.

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, Mutex};

use serde::{Deserialize, Serialize};

use super::ids::{DatasetId, ExecutorId};
use super::rpc::Endpoint;
use super::{Events, Result, lock};
use crate::events::{
    BlockManagerAdded, BlockManagerId, BlockUpdated, BlockUpdatedInfo, StorageLevel,
};

pub(crate) const ENDPOINT: &str = "BlockManagerMaster";

/// How events name a block manager whose port is unknown, or that has none. Spark refuses a whole
/// log in which a port is 0.
pub(crate) fn address_without_port(executor: ExecutorId, host: Arc<str>) -> BlockManagerId {
    BlockManagerId {
        executor_id: executor.to_string().into(),
        host,
        port: 1,
    }
}

/// What a block is part of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) enum Owner {
    Dataset(DatasetId),
    Broadcast(u32),
}

/// A dataset's partition or a broadcast's piece.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct BlockId(pub(crate) Owner, pub(crate) u32);

impl fmt::Display for BlockId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Owner::Dataset(id) => write!(f, "rdd_{id}_{}", self.1),
            Owner::Broadcast(id) => write!(f, "broadcast_{id}_piece{}", self.1),
        }
    }
}

/// Where a block is now, and how many bytes it takes there.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) enum Place {
    Memory(u64),
    Disk(u64),
    Gone,
}

/// From a block manager to the master.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Report {
    Started {
        executor: ExecutorId,
        host: Arc<str>,
        memory: u64,
    },
    Block {
        executor: ExecutorId,
        block: BlockId,
        place: Place,
    },
}

/// The table, which the scheduler reads.
#[derive(Default)]
pub(crate) struct BlockLocations(Mutex<HashMap<BlockId, Vec<ExecutorId>>>);

impl BlockLocations {
    pub(crate) fn of(&self, block: BlockId) -> Vec<ExecutorId> {
        lock(&self.0).get(&block).cloned().unwrap_or_default()
    }

    fn update(&self, block: BlockId, executor: ExecutorId, held: bool) {
        let mut table = lock(&self.0);
        let holders = table.entry(block).or_default();
        holders.retain(|holder| *holder != executor);
        holders.extend(held.then_some(executor));
        if holders.is_empty() {
            table.remove(&block);
        }
    }
}

pub(crate) struct BlockManagerMaster {
    locations: Arc<BlockLocations>,
    managers: HashMap<ExecutorId, BlockManagerId>,
    events: Events,
}

impl BlockManagerMaster {
    pub(crate) fn new(locations: Arc<BlockLocations>, events: Events) -> Self {
        Self {
            locations,
            managers: HashMap::new(),
            events,
        }
    }
}

impl Endpoint for BlockManagerMaster {
    type Request = Report;
    type Reply = ();

    fn receive(&mut self, report: Report) -> Result<()> {
        match report {
            Report::Started {
                executor,
                host,
                memory,
            } => {
                let id = address_without_port(executor, host);
                self.managers.insert(executor, id.clone());
                self.events.post(BlockManagerAdded {
                    block_manager_id: id,
                    max_memory: memory as i64,
                    timestamp: self.events.now() as i64,
                    max_on_heap_memory: Some(memory as i64),
                    max_off_heap_memory: Some(0),
                });
            }
            Report::Block {
                executor,
                block,
                place,
            } => {
                let Some(manager) = self.managers.get(&executor) else {
                    return Ok(());
                };
                self.locations
                    .update(block, executor, !matches!(place, Place::Gone));
                let mut info = BlockUpdatedInfo {
                    block_manager_id: manager.clone(),
                    block_id: block.to_string(),
                    storage_level: StorageLevel {
                        replication: 1,
                        ..StorageLevel::default()
                    },
                    ..BlockUpdatedInfo::default()
                };
                match place {
                    Place::Memory(size) => {
                        (info.storage_level.use_memory, info.memory_size) = (true, size as i64)
                    }
                    Place::Disk(size) => {
                        (info.storage_level.use_disk, info.disk_size) = (true, size as i64)
                    }
                    Place::Gone => {}
                }
                self.events.post(BlockUpdated { info });
            }
        }
        Ok(())
    }
}
