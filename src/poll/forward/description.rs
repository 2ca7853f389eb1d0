//! What Paddock reads in the body of a 201.

use std::{collections::HashMap, fmt, num::NonZeroU64, time::Duration};

use serde::{
    Deserialize, Deserializer,
    de::{IgnoredAny, MapAccess, Visitor},
};
use serde_json::Value;

use crate::poll::scheduler::Finding;

/// What a job means for the runner's other polls. Older GitLabs send none of these fields.
pub fn finding(description: &[u8]) -> Finding {
    #[derive(Default, Deserialize)]
    struct Fields {
        #[serde(default)]
        job_info: Value,
        suspend_options: Option<HashMap<String, Value>>,
    }

    let fields: Fields = serde_json::from_slice(description).unwrap_or_default();
    let is_set = |value: &Value| !value.is_null() && *value != false && *value != "";
    let queue_size = fields.job_info["queue_size"].as_u64();
    let waited = fields.job_info["time_in_queue_seconds"].as_u64();
    Finding::Job {
        waited: waited.map(Duration::from_secs),
        backlog: queue_size.map(|size| size.saturating_sub(1)),
        pins_manager: fields
            .suspend_options
            .iter()
            .flatten()
            .any(|(_, value)| is_set(value)),
    }
}

/// The top-level `id` and `token` of a job's description.
#[derive(Default)]
pub struct Identity {
    pub id: Option<NonZeroU64>,
    pub token: Option<String>,
}

impl Identity {
    pub fn is_whole(&self) -> bool {
        self.id.is_some() && self.token.is_some()
    }

    /// Stops once it has both, so that it also reads a description that was cut short.
    pub fn read(description: &[u8]) -> Self {
        // Digits at the very end are a number that was cut, and would name another job.
        let digits = description.iter().rev().take_while(|b| b.is_ascii_digit());
        let description = &description[..description.len() - digits.count()];
        let mut identity = Self::default();
        let _ = serde_json::Deserializer::from_slice(description).deserialize_map(&mut identity);
        identity
    }
}

impl<'de> Visitor<'de> for &mut Identity {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a job")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<(), A::Error> {
        while !self.is_whole() {
            match fields.next_key::<String>()?.as_deref() {
                Some("id") if self.id.is_none() => self.id = Some(fields.next_value()?),
                Some("token") if self.token.is_none() => self.token = Some(fields.next_value()?),
                Some(_) => drop(fields.next_value::<IgnoredAny>()?),
                None => break,
            }
        }
        Ok(())
    }
}

/// A description that is cut short may name no job, but never another.
#[cfg(any(test, fuzzing))]
pub fn fuzz(description: &[u8]) {
    let whole = Identity::read(description);
    for length in 0..description.len() {
        let cut = Identity::read(&description[..length]);
        assert!(cut.id.is_none() || cut.id == whole.id);
        assert!(cut.token.is_none() || cut.token == whole.token);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_job_tells_of_its_backlog_and_of_whether_it_may_be_suspended() {
        for (description, backlog, pins_manager) in [
            (r#"{"id":1}"#, None, false),
            (
                r#"{"job_info":{"queue_size":7},"suspend_options":null}"#,
                Some(6),
                false,
            ),
            (
                r#"{"suspend_options":{"suspend_on_success":false}}"#,
                None,
                false,
            ),
            (
                r#"{"job_info":7,"suspend_options":{"suspend_on_failure":true}}"#,
                None,
                true,
            ),
            ("<html>", None, false),
        ] {
            let expected = Finding::Job {
                waited: None,
                backlog,
                pins_manager,
            };
            assert_eq!(finding(description.as_bytes()), expected, "{description}");
        }
    }

    #[test]
    fn the_id_and_token_are_the_top_level_ones_even_in_a_cut_description() {
        let read = |text: &str| {
            let Identity { id, token } = Identity::read(text.as_bytes());
            (id.map(NonZeroU64::get), token)
        };
        let nested = r#"{"job_info":{"id":1,"token":"no"},"#;
        let cut = read(&format!(r#"{nested}"id":42,"token":"se"#));
        assert_eq!(cut, (Some(42), None));
        let whole = read(&format!(r#"{nested}"token":"secret","id":42,"st"#));
        assert_eq!(whole, (Some(42), Some("secret".into())));
        assert_eq!(read(r#"{"job_info":{"id":1}}"#), (None, None));
        assert_eq!(read("<html>"), (None, None));
        assert_eq!(read(r#"{"id":4"#), (None, None));
        assert_eq!(read(r#"{"id":42,"id":43}"#), (Some(42), None));
    }
}
