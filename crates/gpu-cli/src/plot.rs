//! Plots `bench`'s upload and download bandwidth against transfer size.

use anyhow::Result;
use plotters::prelude::*;

use crate::bench::{Report, Transfer, size_name};

type Rate = fn(&Transfer) -> f64;

const SERIES: [(&str, RGBColor, Rate); 2] = [
    ("upload", RGBColor(0x00, 0x72, 0xb2), |row| row.upload_gb_per_s),
    ("download", RGBColor(0xd5, 0x5e, 0x00), |row| row.download_gb_per_s),
];

/// Returns the plot as an SVG document.
pub fn draw(report: &Report) -> Result<String> {
    let rows = &report.transfers;
    let highest =
        rows.iter().flat_map(|row| SERIES.map(|(.., rate)| rate(row))).fold(0.0, f64::max);
    let mut svg = String::new();
    {
        let area = SVGBackend::with_string(&mut svg, (800, 450)).into_drawing_area();
        area.fill(&WHITE)?;
        let mut chart = ChartBuilder::on(&area)
            .caption(&report.device, ("sans-serif", 22))
            .margin(12)
            .margin_right(32)
            .x_label_area_size(44)
            .y_label_area_size(56)
            .build_cartesian_2d(0..rows.len().max(2) - 1, 0.0..highest * 1.1)?;
        chart
            .configure_mesh()
            .light_line_style(TRANSPARENT)
            .label_style(("sans-serif", 15))
            .x_labels(rows.len())
            .x_label_formatter(&|&index| {
                rows.get(index).map_or(String::new(), |row| size_name(row.bytes))
            })
            .x_desc("size of a copy from or to pageable host memory")
            .y_desc("GB/s")
            .draw()?;
        for (name, colour, rate) in SERIES {
            let style = colour.filled().stroke_width(2);
            let line = LineSeries::new(rows.iter().map(rate).enumerate(), style).point_size(3);
            chart
                .draw_series(line)?
                .label(name)
                .legend(move |(x, y)| PathElement::new([(x, y), (x + 20, y)], style));
        }
        let mut legend = chart.configure_series_labels();
        legend
            .position(SeriesLabelPosition::UpperLeft)
            .label_font(("sans-serif", 15))
            .background_style(WHITE)
            .draw()?;
        area.present()?;
    }
    Ok(svg)
}
