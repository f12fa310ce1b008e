//! However a map output's frames or index are edited, a job gives the right result or a fetch failure.

#![no_main]

use std::io::{self, Read};
use std::sync::{LazyLock, Mutex};

use flintbus::context::{Conf, Context, Result};
use flintbus::dataset::{Action, Plan};
use flintbus::env::ids::ShuffleId;
use flintbus::env::{MapOutputId, MapOutputWriter, ShuffleManager, SortShuffleManager};

/// At this offset, so many bytes are replaced by these.
type Edit = (u16, u8, Vec<u8>);

/// Made to the file just before it is first read.
static EDITS: Mutex<Vec<Edit>> = Mutex::new(Vec::new());

struct Editing(SortShuffleManager);

impl ShuffleManager for Editing {
    fn create(&self, output: MapOutputId, reducers: u32) -> io::Result<Box<dyn MapOutputWriter>> {
        self.0.create(output, reducers)
    }

    fn open(&self, output: MapOutputId, reducer: u32) -> io::Result<Box<dyn Read>> {
        let mut bytes = std::fs::read(self.0.path(output))?;
        for (offset, length, new) in EDITS.lock().unwrap().drain(..) {
            let start = usize::from(offset) % (bytes.len() + 1);
            bytes.splice(start..bytes.len().min(start + usize::from(length)), new);
        }
        std::fs::write(self.0.path(output), bytes)?;
        self.0.open(output, reducer)
    }

    fn remove(&self, shuffle: ShuffleId) -> io::Result<()> {
        self.0.remove(shuffle)
    }
}

fn records() -> impl Iterator<Item = String> {
    (0..20).map(|length| "x".repeat(length))
}

fn shuffle(plan: &Plan, (): ()) -> Result<Action<Vec<String>>> {
    Ok(plan.parallelize(records(), 1).repartition(3).collect())
}

static CONTEXT: LazyLock<Context> = LazyLock::new(|| {
    let mut conf = Conf::new("local", "fuzz").unwrap();
    for pair in [
        "spark.shuffle.manager=editing",
        "spark.stage.maxConsecutiveAttempts=1",
        "spark.ui.showConsoleProgress=false",
        concat!("spark.local.dir=", env!("CARGO_MANIFEST_DIR"), "/target"),
    ] {
        conf.set_pair(pair).unwrap();
    }
    let builder = Context::builder(conf).plan(shuffle);
    builder
        .shuffle_manager("editing", |dirs| {
            Editing(SortShuffleManager::new(dirs.to_vec()))
        })
        .start()
        .unwrap()
});

libfuzzer_sys::fuzz_target!(|edits: Vec<Edit>| {
    *EDITS.lock().unwrap() = edits;
    match CONTEXT.run(shuffle, ()) {
        Ok(mut read) => {
            read.sort();
            assert!(read.into_iter().eq(records()));
        }
        Err(error) => assert!(error.to_string().contains("cannot read block"), "{error}"),
    }
});
