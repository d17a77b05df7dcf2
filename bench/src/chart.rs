//! Writes a set of measurements as CSV and as an SVG plot.

use std::path::Path;

use anyhow::Result;
use plotters::coord::Shift;
use plotters::prelude::*;

/// Okabe and Ito's colours, which stay apart for colour-blind readers.
const COLOURS: [RGBColor; 8] = [
    RGBColor(0, 114, 178),
    RGBColor(230, 159, 0),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(213, 94, 0),
    RGBColor(86, 180, 233),
    RGBColor(0, 0, 0),
    RGBColor(240, 228, 66),
];

/// A name and its points.
pub type Series = (String, Vec<(f64, f64)>);

type Canvas<'a> = DrawingArea<SVGBackend<'a>, Shift>;

#[derive(Clone, Copy, PartialEq)]
pub enum Scale {
    Linear,
    Log,
}

pub enum Axis {
    /// Drawn as bars. A point's `x` is an index into the names.
    Names(Vec<&'static str>),
    /// Drawn as lines.
    Numbers(Scale),
}

pub struct Chart {
    /// The name of the CSV and SVG files, without an extension.
    pub name: &'static str,
    pub title: &'static str,
    pub x: (&'static str, Axis),
    pub y: (&'static str, Scale),
    pub series: Vec<Series>,
}

impl Scale {
    /// Converts a value to its position on an axis with this scale.
    fn place(self, value: f64) -> f64 {
        if self == Self::Log { value.max(1.0).log10() } else { value }
    }

    fn label(self, place: f64) -> String {
        let value = if self == Self::Log { 10_f64.powf(place) } else { place };
        let units = [(1e9, " G"), (1e6, " M"), (1e3, " k")];
        let (size, suffix) =
            units.into_iter().find(|(size, _)| value >= size * 0.999).unwrap_or((1.0, ""));
        format!("{}{suffix}", (value / size * 100.0).round() / 100.0)
    }

    /// Returns the bounds of an axis that shows all `places`, and its number of labels.
    fn span(self, places: impl Iterator<Item = f64> + Clone) -> (std::ops::Range<f64>, usize) {
        let low = places.clone().fold(f64::MAX, f64::min);
        let high = places.fold(0.0, f64::max);
        match self {
            Self::Linear => (0.0..high * 1.1, 10),
            Self::Log => {
                ((low - 0.1).floor()..high.ceil(), (high.ceil() - (low - 0.1).floor()) as usize + 1)
            }
        }
    }
}

impl Chart {
    pub fn csv(&self) -> String {
        let mut text = format!("series,{},{}\n", self.x.0, self.y.0);
        for (name, points) in &self.series {
            for (x, y) in points {
                text += &match &self.x.1 {
                    Axis::Names(names) => format!("{name},{},{y}\n", names[*x as usize]),
                    Axis::Numbers(_) => format!("{name},{x},{y}\n"),
                };
            }
        }
        text
    }

    pub fn draw(&self, folder: &Path) -> Result<()> {
        let path = folder.join(self.name).with_extension("svg");
        let canvas = SVGBackend::new(&path, (1100, 380)).into_drawing_area();
        canvas.fill(&WHITE)?;
        let (plot, legend) = canvas.titled(self.title, ("sans-serif", 19))?.split_horizontally(990);
        self.draw_series(&plot)?;
        for ((name, _), (row, colour)) in self.series.iter().zip((1..).zip(COLOURS)) {
            legend.draw(&Rectangle::new([(0, row * 20), (10, row * 20 + 10)], colour.filled()))?;
            legend.draw(&Text::new(name.as_str(), (15, row * 20), ("sans-serif", 14)))?;
        }
        Ok(canvas.present()?)
    }

    fn draw_series(&self, canvas: &Canvas) -> Result<()> {
        let points = self.series.iter().flat_map(|(_, points)| points);
        let (ys, y_labels) = self.y.1.span(points.clone().map(|(_, y)| self.y.1.place(*y)));
        let (xs, x_labels) = match &self.x.1 {
            Axis::Names(names) => (-0.5..names.len() as f64 - 0.5, names.len()),
            Axis::Numbers(scale) => scale.span(points.map(|(x, _)| scale.place(*x))),
        };
        let mut chart = ChartBuilder::on(canvas)
            .margin(12)
            .x_label_area_size(42)
            .y_label_area_size(66)
            .build_cartesian_2d(xs, ys.clone())?;
        chart
            .configure_mesh()
            .disable_x_mesh()
            .max_light_lines(0)
            .label_style(("sans-serif", 14))
            .x_desc(self.x.0)
            .y_desc(self.y.0)
            .x_labels(x_labels)
            .y_labels(y_labels)
            .x_label_formatter(&|x| match &self.x.1 {
                Axis::Names(names) => names[x.round() as usize].into(),
                Axis::Numbers(scale) => scale.label(*x),
            })
            .y_label_formatter(&|y| self.y.1.label(*y))
            .draw()?;

        let width = 0.8 / self.series.len() as f64;
        for (index, ((_, points), colour)) in self.series.iter().zip(COLOURS).enumerate() {
            let points = points.iter().map(|(x, y)| (*x, self.y.1.place(*y)));
            if let Axis::Numbers(scale) = self.x.1 {
                let line = points.map(|(x, y)| (scale.place(x), y));
                chart.draw_series(
                    LineSeries::new(line, colour.filled().stroke_width(2)).point_size(3),
                )?;
            } else {
                chart.draw_series(points.map(|(x, y)| {
                    let left = x - 0.4 + index as f64 * width;
                    Rectangle::new([(left, ys.start), (left + width, y)], colour.filled())
                }))?;
            }
        }
        Ok(())
    }
}
