//! The memory and descriptors of the pod that lives through the whole run.

use std::convert::Infallible;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::time::interval;

use crate::measure::Usage;
use crate::process::Pod;
use crate::report::{Readings, percentile};

const PERIOD: Duration = Duration::from_secs(1);
const PARTS: usize = 6;
/// A shorter run is mostly the warming of caches and pools.
const SAMPLES_TO_JUDGE: usize = 600;
const MOST_GROWTH: f64 = 1.25;

#[derive(Default)]
pub struct Footprint {
    resident_mib: Vec<f64>,
    descriptors: Vec<f64>,
}

impl Footprint {
    /// Ends only if the pod does.
    pub async fn watch(&mut self, pod: &Pod) -> Result<Infallible> {
        let (usage, mut samples) = (Usage::of(pod.process()), interval(PERIOD));
        loop {
            samples.tick().await;
            let died = || format!("the long-lived pod died:\n{}", pod.process().log_tail());
            self.resident_mib
                .push(usage.resident_mib().with_context(died)?);
            self.descriptors
                .push(usage.descriptors().with_context(died)? as f64);
        }
    }

    fn series(&self) -> [(&'static str, &[f64]); 2] {
        [
            ("Resident MiB", &self.resident_mib),
            ("Descriptors", &self.descriptors),
        ]
    }

    pub fn readings(&self) -> Readings {
        let mut readings = Readings::new("The long-lived pod", "Seconds");
        for (figure, samples) in self.series() {
            let length = samples.len().div_ceil(PARTS).max(1);
            for (index, sample) in samples.iter().enumerate() {
                let from = index - index % length;
                let to = (from + length).min(samples.len());
                readings.record(format!("{from} to {to}"), &[(figure, *sample)]);
            }
        }
        readings
    }

    /// Sets the last part of the run against the second.
    pub fn problems(&self) -> Vec<String> {
        let growth = |(figure, samples): (&str, &[f64])| {
            let length = samples.len() / PARTS;
            let median = |part: usize| percentile(&samples[part * length..][..length], 50.0);
            let (early, late) = (median(1)?, median(PARTS - 1)?);
            (samples.len() >= SAMPLES_TO_JUDGE && late > early * MOST_GROWTH)
                .then(|| format!("the long-lived pod grew from {early:.0} to {late:.0} ({figure})"))
        };
        self.series().into_iter().filter_map(growth).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn steady_growth_is_a_problem_and_early_growth_is_not() {
        let footprint = Footprint {
            resident_mib: (0..600).map(|second| f64::from(second.min(90))).collect(),
            descriptors: (0..600).map(f64::from).collect(),
        };
        let problems = footprint.problems();
        assert!(
            matches!(&problems[..], [only] if only.contains("Descriptors")),
            "{problems:?}"
        );
    }
}
