//! Where a plan function gets its first datasets.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use super::call::Call;
use super::node::Step;
use super::{Data, Dataset};
use crate::env::serializer::Chunk;
use crate::env::source;

/// The first argument of a plan function.
pub struct Plan(pub(super) Arc<Call>);

impl Plan {
    /// `spark.default.parallelism`, or else how many tasks the master runs at once.
    pub fn default_parallelism(&self) -> u32 {
        let site = &self.0.site;
        site.default_parallelism
            .unwrap_or(site.capacity.parallelism())
    }

    /// A dataset of `records`, cut in order into `partitions` (at least 1) of about equal length.
    ///
    /// Executors in other processes are sent the driver's records, and never draw their own.
    #[track_caller]
    pub fn parallelize<T: Data>(
        &self,
        records: impl IntoIterator<Item = T>,
        partitions: u32,
    ) -> Dataset<T> {
        let partitions = partitions.max(1);
        let step = Step::new(&self.0, "parallelize", partitions);
        if !self.0.site.capacity.is_cluster() {
            let records = Arc::new(Vec::from_iter(records));
            return step.build(move |_, partition| {
                let (own, records) = (share(records.len(), partition, partitions), records.clone());
                Ok(source::from_iter(
                    own.map(move |index| records[index].clone()),
                ))
            });
        }
        let format = &self.0.site.env.serializers.format;
        let chunks: Vec<Chunk> = self.0.sure_fact("records", |_| {
            let records = Vec::from_iter(records);
            let encode = |partition| {
                let mut chunk = Chunk::default();
                let mut own = records[share(records.len(), partition, partitions)].iter();
                own.try_for_each(|record| format.append(record, &mut chunk))?;
                Ok(chunk)
            };
            (0..partitions).map(encode).collect()
        });
        step.build(move |task, partition| {
            let chunk = std::iter::once(Ok(chunks[partition as usize].clone()));
            Ok(source::decode(&task.env.serializers.format, chunk))
        })
    }
}

/// The indices of one partition's records.
fn share(records: usize, partition: u32, partitions: u32) -> Range<usize> {
    let start =
        |partition| (records as u128 * u128::from(partition) / u128::from(partitions)) as usize;
    start(partition)..start(partition + 1)
}

impl fmt::Debug for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Plan").finish_non_exhaustive()
    }
}
