//! The reduce side of a shuffle.

use std::io::{self, Read};
use std::rc::Rc;

use serde::de::DeserializeOwned;

use super::MapOutputId;
use crate::env::ids::ShuffleId;
use crate::env::map_output_tracker::ShuffleBlock;
use crate::env::serializer::Chunk;
use crate::env::source::{self, Source};
use crate::env::task_context::{FetchFailure, TaskContext, TaskError, TaskResult};

/// A reducer's records. They come in the order of the map partitions, so a retry sees the same.
pub(crate) fn read<T: DeserializeOwned>(
    task: &Rc<TaskContext>,
    shuffle: ShuffleId,
    reducer: u32,
) -> TaskResult<Source<T>> {
    let outputs = task
        .env
        .map_outputs
        .outputs(shuffle)
        .map_err(|error| fetch_failure(shuffle, None, error.to_string()))?;
    let blocks: Vec<_> = outputs.blocks(reducer..reducer + 1).collect();
    let owner = Rc::clone(task);
    let chunks = blocks
        .into_iter()
        .flat_map(move |block| read_block(Rc::clone(&owner), shuffle, block));
    Ok(source::decode(&task.env.serializers.format, chunks))
}

fn fetch_failure(shuffle: ShuffleId, block: Option<ShuffleBlock>, message: String) -> TaskError {
    TaskError::Fetch(Box::new(FetchFailure {
        shuffle,
        block,
        message,
    }))
}

fn read_block(
    task: Rc<TaskContext>,
    shuffle: ShuffleId,
    block: ShuffleBlock,
) -> impl Iterator<Item = TaskResult<Chunk>> {
    let output = MapOutputId {
        shuffle,
        map: block.map_id,
    };
    let (frames, unopened) = match task.env.shuffles.open(output, block.reducer) {
        Ok(bytes) => {
            let bytes = Counted {
                bytes,
                task: Rc::clone(&task),
            };
            (
                Some(
                    task.env
                        .serializers
                        .shuffle
                        .reader(output.start_of_block(block.reducer), bytes),
                ),
                None,
            )
        }
        Err(error) => (None, Some(Err(error))),
    };
    task.metrics().shuffle_read.local_blocks_fetched += 1;
    frames
        .into_iter()
        .flatten()
        .chain(unopened)
        .map(move |chunk| {
            let failure = |error| format!("cannot read block {output}_{}: {error}", block.reducer);
            let chunk =
                chunk.map_err(|error| fetch_failure(shuffle, Some(block), failure(error)))?;
            task.metrics().shuffle_read.records_read += i64::from(chunk.records);
            Ok(chunk)
        })
}

/// Adds what is read to the task's metrics.
struct Counted {
    bytes: Box<dyn Read>,
    task: Rc<TaskContext>,
}

impl Read for Counted {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = self.bytes.read(buffer)?;
        self.task.metrics().shuffle_read.local_bytes_read += read as i64;
        Ok(read)
    }
}
