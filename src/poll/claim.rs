//! What a poll's body says about its runner.

use std::borrow::Cow;

use serde::Deserialize;
use serde_json::value::RawValue;

use crate::{
    telemetry::{Reason, RunnerName},
    watch::{Revision, Token},
};

#[derive(Debug, PartialEq)]
pub enum Claim {
    Complete {
        token: Token,
        seen: Revision,
    },
    /// Too little to compare with Redis, so GitLab gets to judge the poll.
    Incomplete {
        token: Option<Token>,
        reason: Reason,
    },
}

impl Claim {
    pub const UNREADABLE: Self = Self::Incomplete {
        token: None,
        reason: Reason::NotJson,
    };

    /// Anything doubtful, such as a repeated key, makes a body unreadable.
    pub fn parse(body: &[u8]) -> (Self, Option<RunnerName>) {
        #[derive(Deserialize)]
        struct Fields<'a> {
            #[serde(borrow)]
            token: Option<Cow<'a, str>>,
            last_update: Option<String>,
            /// Only for show, so no type of value is wrong here.
            system_id: Option<&'a RawValue>,
        }

        // serde would also fill the fields from an array.
        let is_object = body.trim_ascii_start().starts_with(b"{");
        let (true, Ok(fields)) = (is_object, serde_json::from_slice::<Fields>(body)) else {
            return (Self::UNREADABLE, None);
        };
        let token = fields.token.filter(|token| !token.is_empty());
        let system_id = fields.system_id.map_or("", |id| id.get().trim_matches('"'));
        let name = token
            .as_ref()
            .map(|token| RunnerName::new(token, system_id));
        let seen = fields.last_update.filter(|seen| !seen.is_empty());
        let claim = match (token.map(|token| Token::new(&token)), seen) {
            (Some(token), Some(seen)) => Self::Complete {
                token,
                seen: seen.into(),
            },
            (token, _) => Self::Incomplete {
                token,
                reason: Reason::MissingValues,
            },
        };
        (claim, name)
    }

    pub fn seen(&self) -> Option<&Revision> {
        match self {
            Self::Complete { seen, .. } => Some(seen),
            Self::Incomplete { .. } => None,
        }
    }

    pub fn token(&self) -> Option<&Token> {
        match self {
            Self::Complete { token, .. } => Some(token),
            Self::Incomplete { token, .. } => token.as_ref(),
        }
    }
}

/// A poll parks only on the values that a full reading of its JSON gives, as GitLab's would.
#[cfg(any(test, fuzzing))]
pub fn fuzz(body: &[u8]) {
    let read = serde_json::from_slice::<serde_json::Value>(body);
    if let (Claim::Complete { token, seen }, Ok(json)) = (Claim::parse(body).0, read) {
        assert_eq!(Some(token), json["token"].as_str().map(Token::new));
        assert_eq!(Some(seen), json["last_update"].as_str().map(Revision::from));
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    fn flaw(body: &str) -> Option<Reason> {
        match Claim::parse(body.as_bytes()).0 {
            Claim::Complete { .. } => None,
            Claim::Incomplete { reason, .. } => Some(reason),
        }
    }

    #[test]
    fn only_an_object_with_both_strings_is_complete() {
        assert_eq!(flaw(r#" {"token":"t","last_update":"v"}"#), None);
        assert_eq!(
            flaw(r#"{"token":"t","last_update":"v","system_id":7}"#),
            None
        );
        for body in [
            r#"{"token":"t"}"#,
            r#"{"token":"","last_update":"v"}"#,
            r#"{"token":null}"#,
        ] {
            assert_eq!(flaw(body), Some(Reason::MissingValues), "{body}");
        }
        let deep = format!(r#"{{"info":{}"#, "[".repeat(30_000));
        for body in [
            "",
            r#"["t","v"]"#,
            r#"{"token":1}"#,
            r#"{"token":"a","token":"b"}"#,
            &deep,
        ] {
            assert_eq!(flaw(body), Some(Reason::NotJson), "{body:.40}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded(256))]

        #[test]
        fn the_values_come_from_the_top_level_alone(token in "(?s).{1,9}", seen in "(?s).{1,9}", cut: prop::sample::Index) {
            let body = json!({"info": {"token": "decoy"}, "token": token, "last_update": seen});
            let body = body.to_string().into_bytes();
            let expected = Claim::Complete { token: Token::new(&token), seen: seen.into() };
            prop_assert_eq!(Claim::parse(&body).0, expected);
            prop_assert_eq!(Claim::parse(&body[..cut.index(body.len())]).0, Claim::UNREADABLE);
        }
    }
}
