//! The table of a scenario, which sets each row's searches against the baseline's.

use std::time::Duration;

use super::args::{Args, Subject};
use crate::report::{Readings, percentile};
use crate::rig::Speed;

/// What one row's run came to.
pub struct Measured {
    pub searches: u64,
    pub figures: Vec<(&'static str, f64)>,
}

pub struct Comparison {
    readings: Readings,
    ratio: &'static str,
}

impl Comparison {
    pub fn new(args: &Args, title: impl Into<String>, subject_heading: &'static str) -> Self {
        Self {
            readings: Readings::new(title, subject_heading),
            ratio: match args.baseline() {
                Subject::Workhorse(_) => "÷ Workhorse's",
                _ => "÷ the model's",
            },
        }
    }

    /// Adds rows that had the same load. The last of them is the baseline.
    pub fn add(&mut self, rows: Vec<(String, Measured)>) {
        let baseline = rows.last().map_or(0, |(_, row)| row.searches);
        for (name, row) in rows {
            let searches = row.searches as f64;
            self.readings.record(&name, &[("Searches", searches)]);
            if baseline > 0 {
                self.readings
                    .record(&name, &[(self.ratio, searches / baseline as f64)]);
            }
            self.readings.record(&name, &row.figures);
        }
    }

    pub fn with(mut self, rows: Vec<(String, Measured)>) -> Readings {
        self.add(rows);
        self.finish()
    }

    pub fn finish(self) -> Readings {
        self.readings
    }
}

/// Takes the measure of the row called `name`, and names it in any error.
pub async fn row(
    name: impl ToString,
    measure: impl Future<Output = anyhow::Result<Measured>>,
) -> anyhow::Result<(String, Measured)> {
    let name = name.to_string();
    match measure.await {
        Ok(measured) => Ok((name, measured)),
        Err(error) => Err(error.context(name)),
    }
}

/// The figures for how long jobs were queued.
pub fn pick_up(waits: &[Duration], speed: Speed) -> Vec<(&'static str, f64)> {
    let millis: Vec<_> = waits.iter().map(|wait| speed.true_millis(*wait)).collect();
    let at = |percent| percentile(&millis, percent).unwrap_or_default();
    vec![
        ("Jobs", waits.len() as f64),
        ("Median wait, ms", at(50.0)),
        ("Longest, ms", at(100.0)),
    ]
}
