//! A stand-in for a partition's records, which shows any wrong or mixed input.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use flintbus::env::ids::ShuffleId;
use flintbus::scheduler::{DatasetNode, Dependency};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Data {
    /// A hash of the whole computation, less its random draws.
    pub content: u64,
    /// What each nondeterministic map task upstream drew.
    pub draws: BTreeMap<(ShuffleId, u32), u64>,
    /// It mixes two runs of one such task.
    pub torn: bool,
}

pub fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

impl Data {
    pub fn new(dataset: &DatasetNode, partition: u32) -> Self {
        Self {
            content: hash((dataset.id, partition)),
            ..Self::default()
        }
    }

    pub fn absorb(&mut self, input: &Self) {
        self.content = hash((self.content, input.content));
        self.torn |= input.torn;
        for (task, draw) in &input.draws {
            self.torn |= self
                .draws
                .insert(*task, *draw)
                .is_some_and(|other| other != *draw);
        }
    }
}

/// The partitions of its parent that `partition` is computed from.
pub fn inputs(dependency: &Dependency, partition: u32) -> impl Iterator<Item = u32> + use<'_> {
    (0..dependency.parent().partitions).filter(move |at| match dependency {
        Dependency::Narrow { offset, .. } => at + offset == partition,
        Dependency::Shuffle { .. } => true,
    })
}

/// What each partition of each dataset must hold, computed without a scheduler.
pub fn expected(datasets: &[crate::rig::Node]) -> Vec<Vec<Data>> {
    let mut all = Vec::<Vec<Data>>::new();
    for dataset in datasets {
        let partitions = (0..dataset.partitions).map(|partition| {
            let mut data = Data::new(dataset, partition);
            for dependency in &dataset.dependencies {
                let parent = &all[dependency.parent().id.0 as usize];
                inputs(dependency, partition).for_each(|at| data.absorb(&parent[at as usize]));
            }
            data
        });
        all.push(partitions.collect());
    }
    all
}
