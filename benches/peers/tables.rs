//! The results, as Markdown tables and plots.

use std::time::Duration;

use plotters::prelude::*;

use crate::entrants::Entrant;
use crate::harness::contestant::Error;
use crate::harness::load::Load;
use crate::harness::plot::{COLOURS, FONT};
use crate::harness::round::Outcome;
use crate::harness::spread::Spread;

/// A library's best set-up for one load, in millions of events a second.
struct Cell {
    library: &'static str,
    setup: &'static str,
    rate: Spread,
    /// The median CPU time for each event, over all threads, in nanoseconds.
    cpu: f64,
}

/// A column for each load, and a row for each library. flintbus's is the first. Each column also has the
/// distance between the cores when it was measured.
#[derive(Default)]
pub struct Throughput(Vec<(String, Vec<Cell>)>, Vec<Duration>);

fn row(cells: impl IntoIterator<Item = String>) {
    println!("| {} |", Vec::from_iter(cells).join(" | "));
}

fn header(cells: Vec<String>) {
    let columns = cells.len();
    row(cells);
    println!("|{}", "---|".repeat(columns));
}

/// Three significant digits or so.
fn figure(value: f64) -> String {
    format!(
        "{value:.*}",
        (2.0 - value.log10().floor()).clamp(0.0, 3.0) as usize
    )
}

impl Throughput {
    pub fn add(&mut self, load: &Load, distance: Duration, results: &[(&Entrant, Vec<Outcome>)]) {
        let mut cells = Vec::<Cell>::new();
        for (entrant, outcomes) in results {
            let rate = Spread::of(
                outcomes
                    .iter()
                    .map(|outcome| outcome.events_per_second() / 1e6),
            );
            let cell = Cell {
                library: entrant.library,
                setup: entrant.setup,
                rate,
                cpu: Spread::of(outcomes.iter().map(Outcome::cpu_nanos_per_event)).median,
            };
            match cells.iter_mut().find(|best| best.library == cell.library) {
                Some(best) if best.rate.median < rate.median => *best = cell,
                Some(_) => {}
                None => cells.push(cell),
            }
        }
        self.1.push(distance);
        self.0.push((
            format!(
                "{load}{}",
                if load.has_more_threads_than_cores() {
                    "†"
                } else {
                    ""
                }
            ),
            cells,
        ));
    }

    fn ratios(&self, rival: impl Fn(&[Cell]) -> f64) -> (Vec<f64>, String) {
        let ratios: Vec<_> = self
            .0
            .iter()
            .map(|(_, cells)| cells[0].rate.median / rival(cells))
            .collect();
        let mean = (ratios.iter().map(|ratio| ratio.ln()).sum::<f64>() / ratios.len() as f64).exp();
        (ratios, format!("{}x", figure(mean)))
    }

    pub fn print(&self) {
        let names = self.0.iter().map(|(load, _)| load.clone());
        header(
            [String::new()]
                .into_iter()
                .chain(names)
                .chain(["flintbus is".to_owned()])
                .collect(),
        );
        for (index, first) in self.0[0].1.iter().enumerate() {
            let cells = self.0.iter().map(|(_, cells)| {
                let Cell { setup, rate, .. } = &cells[index];
                format!(
                    "{} ({}–{}) {setup}",
                    figure(rate.median),
                    figure(rate.low),
                    figure(rate.high)
                )
                .trim_end()
                .to_owned()
            });
            let mean = if index == 0 {
                String::new()
            } else {
                self.ratios(|cells| cells[index].rate.median).1
            };
            row([first.library.to_owned()]
                .into_iter()
                .chain(cells)
                .chain([mean]));
        }
        let (ratios, mean) = self.ratios(|cells| {
            cells[1..]
                .iter()
                .map(|cell| cell.rate.median)
                .fold(0.0, f64::max)
        });
        let ratios = ratios
            .into_iter()
            .map(|ratio| format!("{}x", figure(ratio)));
        row(["against the best of them".to_owned()]
            .into_iter()
            .chain(ratios)
            .chain([format!("**{mean}**")]));
        let cpu = self.0.iter().map(|(_, cells)| {
            let best = cells[1..]
                .iter()
                .max_by(|a, b| a.rate.median.total_cmp(&b.rate.median));
            // A peer in another process has no time here.
            let theirs = best.map(|best| best.cpu).filter(|&cpu| cpu > 0.0);
            let theirs = theirs.map_or("not measured".to_owned(), figure);
            format!("{} and {theirs}", figure(cells[0].cpu))
        });
        row(["CPU ns an event: flintbus and that one".to_owned()]
            .into_iter()
            .chain(cpu));
        let distances = self.1.iter().map(|distance| format!("{distance:?}"));
        row(["a cache line between the cores".to_owned()]
            .into_iter()
            .chain(distances));
    }

    /// Bars for the fastest libraries, grouped by load.
    pub fn plot(&self, title: &str) -> Result<String, Error> {
        let shown = self.0[0].1.len().min(COLOURS.len());
        let highest = self
            .0
            .iter()
            .flat_map(|(_, cells)| cells)
            .map(|cell| cell.rate.median)
            .fold(0.0, f64::max);
        let mut svg = String::new();
        {
            let area = SVGBackend::with_string(&mut svg, (860, 420)).into_drawing_area();
            area.fill(&WHITE)?;
            let mut chart = ChartBuilder::on(&area)
                .caption(title, (FONT, 20))
                .margin(20)
                .margin_right(160)
                .x_label_area_size(44)
                .y_label_area_size(56)
                .build_cartesian_2d(-0.5..self.0.len() as f64 - 0.5, 0.0..highest * 1.05)?;
            chart
                .configure_mesh()
                .disable_x_mesh()
                .light_line_style(TRANSPARENT)
                .label_style((FONT, 15))
                .x_labels(self.0.len())
                .x_label_formatter(&|x| {
                    self.0
                        .get(x.round() as usize)
                        .map(|(load, _)| load.clone())
                        .unwrap_or_default()
                })
                .y_label_formatter(&|rate| format!("{rate:.0}"))
                .x_desc("producers x listeners († more threads than cores)")
                .y_desc("million events a second")
                .draw()?;
            for (index, colour) in COLOURS.into_iter().enumerate().take(shown) {
                let width = 0.84 / shown as f64;
                chart.draw_series((0u8..).zip(&self.0).map(|(group, (_, cells))| {
                    let left = f64::from(group) - 0.42 + width * index as f64;
                    Rectangle::new(
                        [(left, 0.0), (left + width * 0.9, cells[index].rate.median)],
                        colour.filled(),
                    )
                }))?;
                let top = 60 + 24 * index as i32;
                area.draw(&Rectangle::new(
                    [(712, top), (724, top + 12)],
                    colour.filled(),
                ))?;
                area.draw(&Text::new(
                    self.0[0].1[index].library,
                    (730, top),
                    (FONT, 15),
                ))?;
            }
            area.present()?;
        }
        Ok(svg)
    }
}

pub fn print_latency_header() {
    header(
        [
            "events a second",
            "listeners",
            "",
            "median",
            "p99",
            "p99.9",
            "CPU, posts included",
        ]
        .map(String::from)
        .into(),
    );
}

/// Each figure is the median over the rounds.
pub fn print_latency(load: &Load, entrant: &Entrant, outcomes: &[Outcome]) {
    let percentile = |percentile| {
        let rounds = outcomes.iter().flat_map(|outcome| &outcome.latency);
        let nanos =
            Spread::of(rounds.map(|latency| latency.value_at_percentile(percentile) as f64)).median;
        format!("{} µs", figure(nanos / 1e3))
    };
    let cpu = format!(
        "{}%",
        figure(
            100.0
                * Spread::of(
                    outcomes
                        .iter()
                        .map(|round| round.share_of_a_core(round.cpu))
                )
                .median
        )
    );
    row([
        match (load.rate.unwrap_or_default(), load.burst) {
            (rate, 1) => rate.to_string(),
            (rate, burst) => format!("{rate} in bursts of {burst}"),
        },
        load.listeners.to_string(),
        entrant.library.to_owned(),
        percentile(50.0),
        percentile(99.0),
        percentile(99.9),
        cpu,
    ]);
}
