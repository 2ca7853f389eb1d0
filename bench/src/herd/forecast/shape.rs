//! The shape of a user's fleet, and the part of it that is run.

use std::fmt;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::builder::RangedU64ValueParser;

use crate::report::{count_of, number};

/// What one set may need. No smaller part of a fleet behaves as the whole does.
const LARGEST_SET: Cost = Cost {
    managers: 5_000.0,
    ticks: 5_000.0,
    jobs: 100.0,
};
/// What several sets may need together.
const AMPLE: Cost = Cost {
    managers: 600.0,
    ticks: 1_000.0,
    jobs: 50.0,
};
const AMPLE_JOBS: f64 = 80.0;
const FEWEST_JOBS: f64 = 10.0;

#[derive(Clone, Copy, Debug, clap::Args)]
#[group(id = "fleet")]
#[command(next_help_heading = "Your fleet")]
pub struct Args {
    /// Measure a fleet with this many runner tokens, in place of the scenarios
    #[arg(long, value_name = "N", value_parser = count(), requires = "jobs_per_second",
        conflicts_with_all = ["only", "mode", "runners", "seconds", "runner_bin"])]
    tokens: Option<usize>,
    /// The gitlab-runner processes that poll with each token
    #[arg(long, value_name = "N", value_parser = count(), default_value_t = 1, requires = "tokens")]
    managers: usize,
    /// How many kinds of runner there are. GitLab offers the same jobs to the tokens of one set
    #[arg(long, value_name = "N", value_parser = count(), default_value_t = 1, requires = "tokens")]
    sets: usize,
    /// The new jobs of the whole fleet, such as 0.5
    #[arg(long, value_name = "RATE", value_parser = rate, requires = "tokens", allow_negative_numbers = true)]
    jobs_per_second: Option<f64>,
    /// How the balancer gives polls to the pods
    #[arg(long, value_enum, default_value_t, requires = "tokens")]
    pub balancing: Balancing,
    /// Wait for the searches that are put off, and then count for this many minutes
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..=60), requires = "tokens")]
    pub steady_minutes: Option<u64>,
}

fn count() -> RangedU64ValueParser<usize> {
    (1..=10_000_000).into()
}

fn rate(text: &str) -> Result<f64> {
    let rate = text.parse().ok();
    let rate = rate.filter(|rate: &f64| rate.is_normal() && *rate > 0.0);
    rate.ok_or_else(|| anyhow::anyhow!("expected a number above 0, such as 2 or 0.5"))
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Balancing {
    /// By the runner's token, as in the chart and the shipped snippets
    #[default]
    Hashed,
    /// To each pod in turn
    RoundRobin,
}

impl fmt::Display for Balancing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Hashed => "hashed by token",
            Self::RoundRobin => "round robin",
        })
    }
}

impl Args {
    pub fn shape(&self) -> Option<Shape> {
        Some(Shape {
            tokens: self.tokens?,
            managers_per_token: self.managers,
            sets: self.sets,
            jobs_per_second: self.jobs_per_second?,
        })
    }
}

/// The tokens and the jobs are shared evenly among the sets.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Shape {
    pub tokens: usize,
    pub managers_per_token: usize,
    pub sets: usize,
    pub jobs_per_second: f64,
}

/// The ticks and the jobs are those of a second.
struct Cost {
    managers: f64,
    ticks: f64,
    jobs: f64,
}

impl Shape {
    pub fn managers(&self) -> usize {
        self.tokens * self.managers_per_token
    }

    pub fn jobs_per_second_of_a_set(&self) -> f64 {
        self.jobs_per_second / self.sets as f64
    }

    /// The same sets in the number that suits a count of length `counted`: fewer if the machine
    /// could not carry them all, and more if their jobs would be too few to judge by.
    pub fn sample(&self, counted: Duration) -> Result<Self> {
        let set = self.cost_of_a_set()?;
        let jobs = set.jobs * counted.as_secs_f64();
        let wanted = (AMPLE_JOBS / jobs).ceil().max(self.sets as f64);
        let sets = wanted
            .min(AMPLE.managers / set.managers)
            .min(AMPLE.ticks / set.ticks)
            .min(AMPLE.jobs / set.jobs)
            .floor()
            .max(1.0);
        ensure!(
            sets * jobs >= FEWEST_JOBS,
            "a set gets {} jobs an hour, too few to measure in {}: count for longer with \
             --steady-minutes. A set that gets less than one a minute saves few searches",
            number(set.jobs * 3600.0),
            humantime::format_duration(counted)
        );
        Ok(Self {
            tokens: (sets * self.tokens as f64 / self.sets as f64).round() as usize,
            sets: sets as usize,
            jobs_per_second: sets * set.jobs,
            ..*self
        })
    }

    fn cost_of_a_set(&self) -> Result<Cost> {
        ensure!(
            self.sets <= self.tokens,
            "--sets must be at most --tokens, since each set needs a token"
        );
        let (tokens, jobs) = (
            self.tokens as f64 / self.sets as f64,
            self.jobs_per_second_of_a_set(),
        );
        let cost = Cost {
            managers: tokens * self.managers_per_token as f64,
            ticks: tokens * jobs,
            jobs,
        };
        for (need, most, what, flags) in [
            (
                cost.managers,
                LARGEST_SET.managers,
                "managers (--managers is for each token)",
                "--tokens or --managers",
            ),
            (
                cost.jobs,
                LARGEST_SET.jobs,
                "jobs a second",
                "--jobs-per-second",
            ),
            (
                cost.ticks,
                LARGEST_SET.ticks,
                "ticks a second, one for each of its tokens and jobs",
                "--tokens or --jobs-per-second",
            ),
        ] {
            ensure!(
                need <= most,
                "each set would have {} {what}, and one machine can simulate {}: \
                 lower {flags}, or raise --sets",
                number(need),
                number(most)
            );
        }
        Ok(cost)
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} on {} in {}, with {} a second",
            count_of(self.managers() as f64, "manager"),
            count_of(self.tokens as f64, "token"),
            count_of(self.sets as f64, "set"),
            count_of(self.jobs_per_second, "job"),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const COUNTED: Duration = Duration::from_secs(40);

    fn shape(tokens: usize, managers_per_token: usize, sets: usize, jobs: f64) -> Shape {
        Shape {
            tokens,
            managers_per_token,
            sets,
            jobs_per_second: jobs,
        }
    }

    #[test]
    fn a_sample_has_as_many_sets_as_fit_and_are_needed() {
        let sample = |shape: Shape| shape.sample(COUNTED).unwrap();
        assert_eq!(sample(shape(200, 1, 1, 2.0)), shape(200, 1, 1, 2.0));
        assert_eq!(sample(shape(50_000, 2, 500, 500.0)), shape(300, 2, 3, 3.0));
        assert_eq!(sample(shape(5, 1, 1, 0.125)), shape(80, 1, 16, 2.0));
    }

    #[test]
    fn any_shape_is_refused_or_its_sample_has_like_sets_within_the_limits() {
        let (mut rng, mut accepted) = (fastrand::Rng::with_seed(5), 0);
        for _ in 0..5_000 {
            let mut count = || 10_f64.powf(7.0 * rng.f64().powi(2)) as usize;
            let (tokens, managers, sets) = (count(), count(), count());
            let jobs = 10_f64.powi(rng.choice([-300, -3, -1, 0, 1, 3, 300]).unwrap());
            let whole = shape(tokens, managers, sets, jobs);
            let Ok(sample) = whole.sample(COUNTED) else {
                continue;
            };
            accepted += 1;
            assert!((1..=sample.tokens).contains(&sample.sets), "{whole}");
            assert!(sample.managers() <= 10_000, "{whole}");
            assert!(sample.jobs_per_second <= LARGEST_SET.jobs, "{whole}");
            let rates = sample.jobs_per_second_of_a_set() / whole.jobs_per_second_of_a_set();
            assert!((rates - 1.0).abs() < 1e-9, "{whole}");
        }
        assert!(accepted > 100, "{accepted}");
    }
}
