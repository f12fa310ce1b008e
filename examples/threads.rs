//! The bus in a threaded program: four tills post sales, a ledger must see every one, and a slow
//! display may miss some.

use std::time::Duration;
use std::{io, thread};

use flintbus::{Bus, Listener, Overflow};

struct Sale {
    till: usize,
    cents: u64,
}

#[derive(Default)]
struct Ledger {
    takings: [u64; 4],
}

impl Listener<Sale> for Ledger {
    fn on_event(&mut self, sale: &Sale) {
        self.takings[sale.till] += sale.cents;
    }

    fn on_flush(&mut self) -> io::Result<()> {
        println!("takings so far: {:?}", self.takings);
        Ok(())
    }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let bus = Bus::<Sale>::builder().capacity(1024).build()?;
    let ledger = bus.listener("ledger").spawn(Ledger::default())?;
    bus.listener("display")
        .overflow(Overflow::DropOldest)
        .filter(|sale| sale.cents >= 990)
        .spawn(|_: &Sale| thread::sleep(Duration::from_millis(1)))?;
    bus.start()?;

    thread::scope(|scope| {
        for till in 0..4 {
            let bus = &bus;
            scope.spawn(move || {
                (0..250_000).try_for_each(|n| {
                    bus.post(Sale {
                        till,
                        cents: n % 1000,
                    })
                })
            });
        }
    });

    for listener in bus.stop().listeners {
        println!(
            "{}: {} delivered, {} dropped",
            listener.name, listener.delivered, listener.dropped
        );
    }
    let ledger = ledger
        .into_inner()
        .map_err(|_| "the ledger has not ended")?;
    println!("{} cents in all", ledger.takings.iter().sum::<u64>());
    Ok(())
}
