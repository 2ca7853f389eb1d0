//! `[[rules]]`: an operator's say in which runner gets a job.

use std::{fmt, net::IpAddr, time::Duration};

use serde::Deserialize;

use super::{
    Config,
    values::{Network, positive_duration},
};
use crate::telemetry::runners::{RunnerName, ShortToken, SystemId, without_prefix};

/// Rules are numbered in a byte.
pub const MOST_RULES: usize = 255;
/// GitLab takes a runner that has not asked for two hours for offline.
const LONGEST_DELAY: Duration = Duration::from_mins(30);

#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "Written")]
pub struct Rule {
    pub tag: Option<String>,
    token: Option<ShortToken>,
    system_id: Option<SystemId>,
    address: Option<Network>,
    pub restraint: Restraint,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Restraint {
    Delay(Duration),
    Hold,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Written {
    tag: Option<String>,
    token: Option<String>,
    system_id: Option<String>,
    address: Option<Network>,
    delay: Option<Delay>,
    #[serde(default)]
    hold: bool,
}

#[derive(Deserialize)]
struct Delay(#[serde(deserialize_with = "positive_duration")] Duration);

impl TryFrom<Written> for Rule {
    type Error = &'static str;

    fn try_from(written: Written) -> Result<Self, Self::Error> {
        let restraint = match (written.delay, written.hold) {
            (Some(Delay(delay)), false) if delay <= LONGEST_DELAY => Restraint::Delay(delay),
            (Some(_), false) => {
                return Err("a delay may be 30m at most; for longer, use hold = true");
            }
            (None, true) => Restraint::Hold,
            _ => return Err(r#"a rule needs either a delay, such as "10s", or hold = true"#),
        };
        let tag = written.tag.map(|tag| tag.trim().to_owned());
        if tag
            .as_ref()
            .is_some_and(|tag| tag.is_empty() || tag.contains(','))
        {
            return Err("tag must be one of the runner's tags; for several, write a rule for each");
        }
        Ok(Self {
            tag,
            token: written.token.as_deref().map(short_token).transpose()?,
            system_id: written.system_id.as_deref().map(system_id).transpose()?,
            address: written.address,
            restraint,
        })
    }
}

/// A runner's own log shows one character more than GitLab does.
fn short_token(text: &str) -> Result<ShortToken, &'static str> {
    let text = without_prefix(text.trim());
    match text.len() {
        8 | 9 if text.bytes().all(|byte| byte.is_ascii_graphic()) => {
            Ok(ShortToken::new(text.chars()))
        }
        _ => Err(
            "token must be the 8 characters that `paddock runners` shows, and not the whole token",
        ),
    }
}

fn system_id(text: &str) -> Result<SystemId, &'static str> {
    let id = SystemId::new(text.trim().chars());
    let is_whole = id.text() == Some(text.trim()) && text.contains('_');
    is_whole
        .then_some(id)
        .ok_or("system_id must be as `paddock runners` shows it, such as \"s_0123456789ab\"")
}

/// Such as `hold: tag cloud, address 10.0.0.0/8`.
impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.restraint {
            Restraint::Delay(delay) => write!(f, "delay {}: ", humantime::format_duration(delay))?,
            Restraint::Hold => f.write_str("hold: ")?,
        }
        let address = self.address.map(|network| network.0.to_string());
        let conditions = [
            ("tag", self.tag.as_deref()),
            ("token", self.token.as_ref().and_then(ShortToken::text)),
            (
                "system_id",
                self.system_id.as_ref().and_then(SystemId::text),
            ),
            ("address", address.as_deref()),
        ];
        let conditions = conditions.map(|(key, value)| Some(format!("{key} {}", value?)));
        match conditions.into_iter().flatten().collect::<Vec<_>>() {
            none if none.is_empty() => f.write_str("everyone"),
            conditions => f.write_str(&conditions.join(", ")),
        }
    }
}

impl Rule {
    /// Every condition that it has must hold.
    pub fn matches(&self, name: RunnerName, tags: &[String], client: Option<IpAddr>) -> bool {
        self.tag.as_ref().is_none_or(|tag| tags.contains(tag))
            && self.token.is_none_or(|token| token == name.runner)
            && self.system_id.is_none_or(|id| id == name.system_id)
            && self
                .address
                .is_none_or(|network| client.is_some_and(|ip| network.0.contains(&ip)))
    }

    /// Whether this matches every poll that `other` does.
    pub(super) fn shadows(&self, other: &Self) -> bool {
        let has_address = |ours: Network| {
            other
                .address
                .is_some_and(|theirs| ours.0.contains(&theirs.0))
        };
        (self.tag.is_none() || self.tag == other.tag)
            && (self.token.is_none() || self.token == other.token)
            && (self.system_id.is_none() || self.system_id == other.system_id)
            && self.address.is_none_or(has_address)
    }

    fn may_overlap(&self, other: &Self) -> bool {
        let differ = |ours: Option<Network>, theirs: Option<Network>| {
            let pair = ours.zip(theirs);
            pair.is_some_and(|(a, b)| !a.0.contains(&b.0) && !b.0.contains(&a.0))
        };
        self.token.zip(other.token).is_none_or(|(a, b)| a == b)
            && (self.system_id.zip(other.system_id)).is_none_or(|(a, b)| a == b)
            && !differ(self.address, other.address)
    }
}

impl Config {
    /// Holds that an earlier delay lets some runners escape. That may be meant, but seldom is.
    pub fn doubts_about_rules(&self) -> impl Iterator<Item = String> {
        let holds =
            (self.rules.iter().enumerate()).filter(|(_, it)| it.restraint == Restraint::Hold);
        holds.filter_map(|(index, hold)| {
            let is_exception = |it: &Rule| it.restraint != Restraint::Hold && it.may_overlap(hold);
            let (hold, delay) = (
                index + 1,
                self.rules[..index].iter().position(is_exception)? + 1,
            );
            Some(format!(
                "rule {hold} does not hold the runners that also match rule {delay}, since the \
                 first rule that matches applies; to hold them too, move it first"
            ))
        })
    }
}

#[cfg(test)]
mod tests {
    use crate::{Config, telemetry::RunnerName};

    #[test]
    fn a_rule_matches_when_all_its_conditions_hold() {
        let name = RunnerName::new("glrt-AbCdEfGhIjKlMnOpQrSt", "s_0123456789ab");
        for (conditions, is_match) in [
            ("", true),
            ("tag = 'cloud',", true),
            ("tag = 'Cloud',", false),
            ("token = 'AbCdEfGh',", true),
            ("token = ' glrt-AbCdEfGhI',", true),
            ("token = 'AbCdEfGh', system_id = 's_ba9876543210',", false),
            (
                "system_id = 's_0123456789ab', address = '10.0.0.0/8',",
                true,
            ),
            ("address = '10.0.0.2',", false),
        ] {
            let text =
                format!("gitlab.api_token_file = 't'\nrules = [{{ {conditions} hold = true }}]");
            let rule = &Config::from_toml(&text).unwrap().rules[0];
            let client = Some([10, 0, 0, 1].into());
            assert_eq!(
                rule.matches(name, &["cloud".into()], client),
                is_match,
                "{conditions}"
            );
        }
    }

    #[test]
    fn a_hold_after_a_delay_that_may_match_the_same_poll_is_doubted() {
        let doubts = |rules: &str| {
            let config = Config::from_toml(&format!("rules = [{rules}]")).unwrap();
            config.doubts_about_rules().count()
        };
        let delay = "{ token = 'AbCdEfGh', delay = '1s' }";
        assert_eq!(doubts(&format!("{delay}, {{ hold = true }}")), 1);
        let other = "{ token = 'IjKlMnOp', hold = true }";
        assert_eq!(doubts(&format!("{delay}, {other}")), 0);
    }

    #[test]
    fn a_rule_that_could_never_match_or_do_anything_is_refused_with_the_cure() {
        for (rules, cure) in [
            ("{ tag = 'cloud', hold = true }", "gitlab.api_token_file"),
            ("{ tag = '', hold = true }", "one of the runner's tags"),
            (
                "{ token = 'glrt-AbCdEfGhIjKlMnOpQrSt', hold = true }",
                "8 characters",
            ),
            ("{ system_id = '', hold = true }", "s_0123456789ab"),
            (
                "{ system_id = '0123456789ab', hold = true }",
                "s_0123456789ab",
            ),
            ("{ token = 'AbCdEfGh' }", "either a delay"),
            ("{ delay = '1s', hold = true }", "either a delay"),
            ("{ delay = '1h' }", "30m at most"),
            (
                "{ delay = '1s' }, { token = 'AbCdEfGh', hold = true }",
                "before rule 1",
            ),
        ] {
            let refusal = Config::from_toml(&format!("rules = [{rules}]"))
                .unwrap_err()
                .to_string();
            assert!(
                refusal.contains(cure) && !refusal.contains("IjKl"),
                "{refusal}"
            );
        }
    }
}
