//! SVG plots.

use std::time::Duration;

use hdrhistogram::Histogram;
use plotters::prelude::*;

use super::contestant::Error;

pub const FONT: &str = "sans-serif";
/// Told apart with any colour vision. The first is flintbus's.
pub const COLOURS: [RGBColor; 7] = [
    RGBColor(213, 94, 0),
    RGBColor(0, 114, 178),
    RGBColor(0, 158, 115),
    RGBColor(86, 180, 233),
    RGBColor(204, 121, 167),
    RGBColor(230, 159, 0),
    RGBColor(110, 110, 110),
];

/// Latency against percentile, both stretched so that the tail shows.
pub fn latency(title: &str, series: &[(&str, &Histogram<u64>)]) -> Result<String, Error> {
    let histograms = || series.iter().map(|(_, histogram)| histogram);
    let lowest = histograms()
        .map(|histogram| histogram.min())
        .min()
        .unwrap_or(0)
        .max(10) as f64;
    let highest = histograms()
        .map(|histogram| histogram.max())
        .max()
        .unwrap_or(0) as f64;
    let nines = histograms()
        .map(|histogram| histogram.len().max(10).ilog10())
        .min()
        .unwrap_or(1);
    let mut svg = String::new();
    {
        let area = SVGBackend::with_string(&mut svg, (860, 420)).into_drawing_area();
        area.fill(&WHITE)?;
        let mut chart = ChartBuilder::on(&area)
            .caption(title, (FONT, 20))
            .margin(24)
            .x_label_area_size(44)
            .y_label_area_size(64)
            .build_cartesian_2d(
                0.0..f64::from(nines),
                (lowest * 0.8..highest.max(lowest) * 1.5).log_scale(),
            )?;
        chart
            .configure_mesh()
            .light_line_style(TRANSPARENT)
            .label_style((FONT, 15))
            .x_desc("percentile")
            .x_labels(nines as usize + 1)
            .x_label_formatter(&|nines| {
                format!(
                    "{:.*}%",
                    (nines - 2.0).max(0.0) as usize,
                    100.0 * quantile(*nines)
                )
            })
            .y_label_formatter(&|nanos| format!("{:?}", Duration::from_nanos(*nanos as u64)))
            .draw()?;
        for ((name, histogram), colour) in series.iter().zip(COLOURS) {
            let steps = (0..=nines * 25).map(|step| f64::from(step) / 25.0);
            let points =
                steps.map(|nines| (nines, histogram.value_at_quantile(quantile(nines)) as f64));
            let style = colour.stroke_width(2);
            let line = chart.draw_series(LineSeries::new(points, style))?;
            line.label(*name)
                .legend(move |(x, y)| PathElement::new([(x, y), (x + 20, y)], style));
        }
        let mut legend = chart.configure_series_labels();
        legend
            .position(SeriesLabelPosition::LowerRight)
            .label_font((FONT, 15))
            .background_style(WHITE)
            .draw()?;
        area.present()?;
    }
    Ok(svg)
}

fn quantile(nines: f64) -> f64 {
    1.0 - 0.1f64.powf(nines)
}
