//! Accounting for a job between GitLab's 201 and the runner's socket.

use std::{fmt, sync::Arc};

use bytes::Bytes;
use hyper::header::HeaderValue;
use serde::{
    Deserializer,
    de::{IgnoredAny, MapAccess, Visitor},
};
use tracing::error;

use crate::{
    lifecycle::InFlight,
    telemetry::{Metrics, log::ESSENTIAL},
};

/// A job that GitLab has assigned. Dropped in any way but [`Job::delivered`], it is reported.
pub struct Job {
    /// `None` once delivered.
    description: Option<Bytes>,
    request_id: Option<HeaderValue>,
    metrics: Arc<Metrics>,
    /// Keeps the process from exiting before the report is made.
    _in_flight: InFlight,
}

impl Job {
    pub(super) fn new(
        description: Bytes,
        request_id: Option<HeaderValue>,
        metrics: Arc<Metrics>,
        in_flight: InFlight,
    ) -> Self {
        Self {
            description: Some(description),
            request_id,
            metrics,
            _in_flight: in_flight,
        }
    }

    /// The whole answer was written. That is as much as can be known: it does not prove receipt.
    pub fn delivered(mut self) {
        self.description = None;
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        let Some(description) = &self.description else {
            return;
        };
        self.metrics.poll.undelivered_jobs.inc();
        error!(
            target: ESSENTIAL,
            job_id = job_id(description),
            correlation_id = self.request_id.as_ref().and_then(|id| id.to_str().ok()),
            "a job was assigned but not delivered to its runner; retry it, or it stays running \
             until GitLab times it out",
        );
    }
}

/// Stops at the `id`, so that it also reads a description that was cut short.
fn job_id(description: &[u8]) -> Option<u64> {
    struct FindId<'a>(&'a mut Option<u64>);

    impl<'de> Visitor<'de> for FindId<'_> {
        type Value = ();

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("a job")
        }

        fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<(), A::Error> {
            while fields.next_key::<String>()?.is_some_and(|key| key != "id") {
                fields.next_value::<IgnoredAny>()?;
            }
            *self.0 = Some(fields.next_value()?);
            Ok(())
        }
    }

    let mut id = None;
    let _ = serde_json::Deserializer::from_slice(description).deserialize_map(FindId(&mut id));
    id
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_id_is_the_top_level_one_even_in_a_cut_description() {
        assert_eq!(
            job_id(br#"{"job_info":{"id":1},"id":42,"token":"se"#),
            Some(42)
        );
        assert_eq!(job_id(br#"{"job_info":{"id":1}}"#), None);
        assert_eq!(job_id(b"<html>"), None);
    }
}
