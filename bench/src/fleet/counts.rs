//! Requests, counted by how they ended at the client's socket.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::{Add, RangeBounds};

use hyper::Response;
use serde::{Deserialize, Serialize};

use crate::net::Failure;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counts {
    pub statuses: BTreeMap<u16, u64>,
    pub transport_errors: BTreeMap<Failure, u64>,
}

impl Counts {
    pub fn record<B>(&mut self, outcome: &Result<Response<B>, Failure>) {
        *match outcome {
            Ok(response) => self.statuses.entry(response.status().as_u16()).or_default(),
            Err(failure) => self.transport_errors.entry(*failure).or_default(),
        } += 1;
    }

    pub fn status(&self, status: u16) -> u64 {
        self.statuses_in(status..=status)
    }

    pub fn statuses_in(&self, range: impl RangeBounds<u16>) -> u64 {
        self.statuses.range(range).map(|(_, count)| count).sum()
    }

    /// Requests that got no complete response.
    pub fn unanswered(&self) -> u64 {
        self.transport_errors.values().sum()
    }

    /// Requests that got no answer, or one that [is an error](Self::is_error).
    pub fn failed(&self) -> u64 {
        let errors = self.statuses.iter();
        let errors = errors.filter(|(status, _)| Self::is_error(**status));
        errors.map(|(_, count)| count).sum::<u64>() + self.unanswered()
    }

    /// A 307 recalls a runner, and a 409 tells it that another got the job. Neither is an error.
    pub fn is_error(status: u16) -> bool {
        !matches!(status, 200..300 | 307 | 409)
    }

    pub fn total(&self) -> u64 {
        self.statuses_in(..) + self.unanswered()
    }

    /// What has been counted since `earlier`, a past copy of these counts.
    pub fn since(&self, earlier: &Self) -> Self {
        Self {
            statuses: growth(&self.statuses, &earlier.statuses),
            transport_errors: growth(&self.transport_errors, &earlier.transport_errors),
        }
    }
}

fn growth<K: Ord + Copy>(now: &BTreeMap<K, u64>, before: &BTreeMap<K, u64>) -> BTreeMap<K, u64> {
    now.iter()
        .map(|(key, count)| (*key, count - before.get(key).unwrap_or(&0)))
        .filter(|&(_, count)| count > 0)
        .collect()
}

impl Add<&Self> for Counts {
    type Output = Self;

    fn add(mut self, other: &Self) -> Self {
        for (status, count) in &other.statuses {
            *self.statuses.entry(*status).or_default() += count;
        }
        for (failure, count) in &other.transport_errors {
            *self.transport_errors.entry(*failure).or_default() += count;
        }
        self
    }
}

/// For example `204: 950, 502: 48, connection closed: 2`.
impl fmt::Display for Counts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let statuses = self
            .statuses
            .iter()
            .map(|(status, count)| format!("{status}: {count}"));
        let errors = self
            .transport_errors
            .iter()
            .map(|(failure, count)| format!("{failure}: {count}"));
        let parts: Vec<_> = statuses.chain(errors).collect();
        f.write_str(&if parts.is_empty() {
            "none".to_owned()
        } else {
            parts.join(", ")
        })
    }
}
