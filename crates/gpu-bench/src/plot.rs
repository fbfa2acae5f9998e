//! Plots the bandwidth of uploads and downloads against their size.

use std::path::Path;

use anyhow::Result;
use plotters::prelude::*;

use crate::report::size_name;
use crate::transfer::{DIRECTIONS, NAMES, Row};

const COLOURS: [RGBColor; 4] = [
    RGBColor(0x00, 0x72, 0xb2),
    RGBColor(0xd5, 0x5e, 0x00),
    RGBColor(0xe6, 0x9f, 0x00),
    RGBColor(0x99, 0x99, 0x99),
];

pub fn draw(path: &Path, sizes: &[usize], rows: &[Row]) -> Result<()> {
    let points = |contender: usize, direction: usize| {
        let shown = sizes.iter().zip(rows).filter(|(size, _)| **size >= 1 << 12);
        shown.map(move |(&size, row)| {
            ((size as f64).log2(), size as f64 / row[contender][direction].median() / 1e9)
        })
    };
    let highest = (0..2 * NAMES.len())
        .flat_map(|series| points(series / 2, series % 2))
        .fold(0.0, |most, (_, rate)| rate.max(most));
    let canvas = SVGBackend::new(path, (900, 340)).into_drawing_area();
    canvas.fill(&WHITE)?;
    for (direction, area) in canvas.split_evenly((1, 2)).iter().enumerate() {
        let mut chart = ChartBuilder::on(area)
            .caption(DIRECTIONS[direction], ("sans-serif", 20))
            .margin(10)
            .margin_right(24)
            .x_label_area_size(28)
            .y_label_area_size(48)
            .build_cartesian_2d(12.0..30.0, 0.0..highest * 1.05)?;
        chart
            .configure_mesh()
            .light_line_style(TRANSPARENT)
            .label_style(("sans-serif", 14))
            .x_labels(5)
            .x_label_formatter(&|power: &f64| size_name(1 << power.round() as u32))
            .y_label_formatter(&|rate| format!("{rate:.0}"))
            .y_desc("GB/s")
            .draw()?;
        for (contender, (name, colour)) in NAMES.into_iter().zip(COLOURS).enumerate() {
            let style = colour.stroke_width(if contender == 0 { 3 } else { 2 });
            chart
                .draw_series(LineSeries::new(points(contender, direction), style))?
                .label(name)
                .legend(move |(x, y)| PathElement::new([(x, y), (x + 20, y)], style));
        }
        chart
            .configure_series_labels()
            .position(SeriesLabelPosition::UpperLeft)
            .label_font(("sans-serif", 14))
            .background_style(WHITE)
            .draw()?;
    }
    Ok(canvas.present()?)
}
