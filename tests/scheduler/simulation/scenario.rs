//! What a seed decides before a run begins.

use std::collections::BTreeSet;
use std::time::Duration;

use fastrand::Rng;
use flintbus::env::ids::{DatasetId, ShuffleId};
use flintbus::scheduler::*;

use crate::rig::{Node, dataset, in_memory, job, narrow, wide};

pub const HOSTS: [&str; 3] = ["h0", "h1", "h2"];

pub struct Scenario {
    pub config: SchedulerConfig,
    /// By id.
    pub datasets: Vec<Node>,
    /// By shuffle id, the dataset that it shuffles.
    pub shuffled: Vec<Node>,
    pub nondeterministic: BTreeSet<ShuffleId>,
    pub jobs: Vec<Job<u32>>,
    /// How many of 100 attempts fail by themselves.
    pub task_failures: u32,
    /// How many executors, hosts, files and caches are lost, and jobs cancelled.
    pub disasters: u32,
}

impl Scenario {
    pub fn new(rng: &mut Rng) -> Self {
        let calm = rng.u32(..10) == 0;
        let mut scenario = Self {
            config: config(rng),
            datasets: Vec::new(),
            shuffled: Vec::new(),
            nondeterministic: BTreeSet::new(),
            jobs: Vec::new(),
            task_failures: if calm {
                0
            } else {
                [0, 3, 10, 25][rng.usize(..4)]
            },
            disasters: if calm { 0 } else { rng.u32(..8) },
        };
        for _ in 0..rng.u32(1..10) {
            scenario.add_dataset(rng);
        }
        if rng.bool() {
            let shuffles = (0..scenario.shuffled.len() as u32).map(ShuffleId);
            scenario.nondeterministic = shuffles.filter(|_| rng.bool()).collect();
        }
        for id in 0..rng.u32(1..5) {
            let pool = ["a", "b", "other"][rng.usize(..3)];
            let mut job = job(id, &scenario.pick(rng), &[("spark.scheduler.pool", pool)]);
            if rng.u32(..5) == 0 {
                job.partitions = Some((0..job.dataset.partitions).filter(|_| rng.bool()).collect());
            }
            scenario.jobs.push(job);
        }
        scenario
    }

    /// Mostly a recent dataset, which makes lineages deep.
    fn pick(&self, rng: &mut Rng) -> Node {
        let count = self.datasets.len();
        self.datasets[rng
            .usize(..count)
            .max(rng.usize(..count))
            .max(rng.usize(..count))]
        .clone()
    }

    fn shuffle(&mut self, rng: &mut Rng) -> Dependency {
        self.shuffled.push(self.pick(rng));
        wide(
            &self.shuffled[self.shuffled.len() - 1],
            self.shuffled.len() as u32 - 1,
        )
    }

    fn add_dataset(&mut self, rng: &mut Rng) {
        let width = rng.u32(1..7);
        let mut node = match if self.datasets.is_empty() {
            0
        } else {
            rng.u32(..10)
        } {
            0 => {
                let mut source = dataset(width - u32::from(rng.u32(..20) == 0), Vec::new());
                let hosts = |_| Vec::from_iter(HOSTS.get(rng.usize(..5)).map(|it| (*it).into()));
                source.preferred_hosts = (0..source.partitions).map(hosts).collect();
                source
            }
            1 | 2 => {
                let parent = self.pick(rng);
                dataset(parent.partitions, vec![narrow(&parent, 0)])
            }
            3 => {
                let (a, b) = (self.pick(rng), self.pick(rng));
                let parents = vec![narrow(&a, 0), narrow(&b, a.partitions)];
                dataset((a.partitions + b.partitions).min(12), parents)
            }
            4 | 5 => dataset(width, vec![self.shuffle(rng), self.shuffle(rng)]),
            _ => dataset(width, vec![self.shuffle(rng)]),
        };
        node.id = DatasetId(self.datasets.len() as u32);
        node.storage = in_memory().filter(|_| rng.u32(..5) == 0);
        self.datasets.push(node.into());
    }
}

fn config(rng: &mut Rng) -> SchedulerConfig {
    let wait = Duration::from_millis([0, 50, 3000][rng.usize(..3)]);
    let racks = [("h0", "r0"), ("h1", "r0"), ("h2", "r1")].map(|(h, r)| (h.into(), r.into()));
    SchedulerConfig {
        mode: if rng.bool() {
            SchedulingMode::Fair
        } else {
            SchedulingMode::Fifo
        },
        pools: vec![
            Pool {
                min_share: 2,
                ..Pool::named("a")
            },
            Pool {
                weight: 3,
                mode: SchedulingMode::Fair,
                ..Pool::named("b")
            },
        ],
        max_task_failures: rng.u32(2..6),
        shuffle_service: rng.u32(..3) == 0,
        fetch_failure_loses_host: rng.bool(),
        heartbeat_timeout: Some(Duration::from_secs(3)),
        locality: (rng.u32(..4) > 0).then(|| LocalityConfig {
            process_wait: wait,
            node_wait: wait,
            rack_wait: wait,
            reduce_locality: rng.bool(),
            racks: racks.into_iter().filter(|_| rng.bool()).collect(),
        }),
        speculation: rng.bool().then(|| SpeculationConfig {
            quantile: 0.5,
            multiplier: 1.5,
            duration_threshold: rng.bool().then_some(Duration::from_millis(300)),
            ..SpeculationConfig::default()
        }),
        exclusion: (rng.u32(..3) == 0).then(|| ExclusionConfig {
            timeout: Duration::from_secs(5),
            unschedulable_timeout: Duration::from_secs(2),
            ..ExclusionConfig::default()
        }),
        ..SchedulerConfig::default()
    }
}
