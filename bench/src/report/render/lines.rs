//! Line charts as SVG.

use std::path::Path;

use anyhow::{Context, Result};
use plotters::coord::Shift;
use plotters::prelude::*;

use crate::report::number;

const PANEL_SIZE: (u32, u32) = (520, 400);
const FONT: &str = "sans-serif";
/// Okabe and Ito's colours, which colour-blind readers can tell apart.
const COLOURS: [RGBColor; 4] = [
    RGBColor(0, 114, 178),
    RGBColor(0, 158, 115),
    RGBColor(213, 94, 0),
    RGBColor(204, 121, 167),
];
/// Keeps the lines clear of the legend.
const HEADROOM: f64 = 1.5;

pub struct Panel {
    pub title: String,
    pub x_label: &'static str,
    pub y_label: &'static str,
    pub lines: Vec<Line>,
}

pub struct Line {
    pub name: String,
    pub points: Vec<(f64, f64)>,
}

/// Draws the panels side by side.
pub fn plot(path: &Path, panels: &[Panel]) -> Result<()> {
    let size = (PANEL_SIZE.0 * panels.len() as u32, PANEL_SIZE.1);
    let page = SVGBackend::new(path, size).into_drawing_area();
    page.fill(&WHITE)?;
    for (panel, area) in panels.iter().zip(page.split_evenly((1, panels.len()))) {
        panel.draw(&area)?;
    }
    page.present()
        .with_context(|| format!("cannot write {}", path.display()))
}

impl Panel {
    fn draw(&self, area: &DrawingArea<SVGBackend<'_>, Shift>) -> Result<()> {
        let points = self.lines.iter().flat_map(|line| &line.points);
        let (right, top) = points.fold((1.0, 1e-3), |(right, top), (x, y)| {
            (x.max(right), y.max(top))
        });
        let mut chart = ChartBuilder::on(area)
            .caption(&self.title, (FONT, 20))
            .margin(16)
            .x_label_area_size(40)
            .y_label_area_size(56)
            .build_cartesian_2d(0.0..right, 0.0..top * HEADROOM)?;
        chart
            .configure_mesh()
            .max_light_lines(0)
            .bold_line_style(BLACK.mix(0.1))
            .label_style((FONT, 15))
            .x_label_formatter(&|x| number(*x))
            .y_label_formatter(&|y| number(*y))
            .x_desc(self.x_label)
            .y_desc(self.y_label)
            .draw()?;
        for (line, colour) in self.lines.iter().zip(COLOURS.iter().cycle()) {
            let stroke = colour.stroke_width(2);
            chart
                .draw_series(LineSeries::new(line.points.clone(), stroke))?
                .label(&line.name)
                .legend(move |(x, y)| PathElement::new([(x, y), (x + 20, y)], stroke));
        }
        let mut legend = chart.configure_series_labels();
        legend.position(SeriesLabelPosition::UpperLeft);
        Ok(legend.label_font((FONT, 15)).draw()?)
    }
}
