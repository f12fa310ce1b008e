//! Values that the driver stores once, in pieces, and each executor decodes once.

use std::any::Any;
use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use super::block_manager::{BlockManager, StorageLevel};
use super::block_manager_master::{BlockId, Owner};
use super::serializer::{Chunk, Format};
use super::{Data, Error, Result, lock};

/// A value, once it has been decoded.
type Slot = Option<Arc<dyn Any + Send + Sync>>;

pub(crate) struct BroadcastManager {
    blocks: Arc<BlockManager>,
    format: Format,
    piece_size: usize,
    /// Each slot has a lock of its own, so that tasks share one decoding of a value.
    slots: Mutex<HashMap<u32, Arc<Mutex<Slot>>>>,
}

impl BroadcastManager {
    pub(crate) fn new(blocks: Arc<BlockManager>, format: Format, piece_size: usize) -> Self {
        Self {
            blocks,
            format,
            piece_size,
            slots: Mutex::default(),
        }
    }

    pub(crate) fn put<T: Data>(&self, id: u32, value: &T) -> Result<()> {
        let bytes = self.format.encode(value)?.bytes;
        // Each piece says how many there are. The last is short, or empty.
        let pieces = bytes.len() / self.piece_size + 1;
        let mut parts = bytes.chunks(self.piece_size);
        for piece in 0..pieces as u32 {
            let mut chunk = Some(Chunk {
                records: pieces as u32,
                bytes: parts.next().unwrap_or_default().to_vec(),
            });
            let block = BlockId(Owner::Broadcast(id), piece);
            self.blocks.put(block, StorageLevel::MemoryAndDisk, || {
                Ok::<_, Error>(chunk.take())
            })?;
        }
        Ok(())
    }

    pub(crate) fn get<T: Data>(&self, id: u32) -> Result<Arc<T>> {
        let slot = Arc::clone(lock(&self.slots).entry(id).or_default());
        let mut slot = lock(&slot);
        if let Some(value) = &*slot
            && let Ok(value) = Arc::clone(value).downcast()
        {
            return Ok(value);
        }
        let value = Arc::new(self.format.decode::<T>(&self.join(id)?)?);
        *slot = Some(value.clone());
        Ok(value)
    }

    fn join(&self, id: u32) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        for piece in 0.. {
            let block = BlockId(Owner::Broadcast(id), piece);
            let chunk = self.blocks.get(block).and_then(|mut chunks| chunks.next());
            let chunk = chunk.ok_or_else(|| Error::Runtime(format!("block {block} is lost")))??;
            bytes.extend_from_slice(&chunk.bytes);
            if piece + 1 == chunk.records {
                break;
            }
        }
        Ok(bytes)
    }

    /// Drops the decoded copy. The next use decodes the pieces again.
    pub(crate) fn unpersist(&self, id: u32) {
        lock(&self.slots).remove(&id);
    }

    pub(crate) fn destroy(&self, id: u32) {
        self.unpersist(id);
        self.blocks.remove_all(Owner::Broadcast(id));
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use crate::env::DriverEnv;

    #[test]
    fn splitting_and_joining_are_inverses_and_a_value_is_decoded_once() {
        let driver = DriverEnv::for_test(&["spark.broadcast.blockSize=1k"]);
        let broadcasts = &driver.env.broadcasts;
        for length in (0..10_240).step_by(97).chain(1020..1026) {
            let value: Vec<u8> = (0..length).map(|i| (i * 31 % 251) as u8).collect();
            broadcasts.put(length, &value).unwrap();
            let first = broadcasts.get::<Vec<u8>>(length).unwrap();
            assert!(Arc::ptr_eq(&first, &broadcasts.get(length).unwrap()));
            broadcasts.unpersist(length);
            let second = broadcasts.get(length).unwrap();
            assert!(*first == value && *second == value && !Arc::ptr_eq(&first, &second));
            broadcasts.destroy(length);
            assert!(broadcasts.get::<Vec<u8>>(length).is_err());
        }
        assert_eq!(driver.env.memory.storage_used(), 0);
    }
}
