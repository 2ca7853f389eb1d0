//! What is asked for, and which runners and managers that names.

use std::{collections::BTreeSet, net::IpAddr};

use url::form_urlencoded;

use super::{
    name::{RunnerName, ShortToken, SystemId, without_prefix},
    profile::{Profile, Profiles},
};

/// Text with no prefix is taken for a token's start only from this length, which few share.
const SHORTEST_START: usize = 3;

#[derive(Clone, Debug, PartialEq)]
pub enum Query {
    /// The runners that cost the most searches.
    Busiest,
    /// What follows a token's prefix, and no more of it than GitLab shows.
    Token(String),
    Address(IpAddr),
    /// Every manager with one of these system ids.
    Machines(BTreeSet<SystemId>),
    /// A token's start, a system id, or GitLab's id, tags or description.
    Text(String),
    Job(u64),
}

/// A query, with the runners that it names in GitLab's list.
pub struct Selection<'a> {
    pub query: &'a Query,
    pub listed: BTreeSet<ShortToken>,
}

impl Query {
    /// Cuts a token down to what GitLab shows, so that a whole one is neither sent nor printed.
    pub fn runner(text: &str) -> Result<Self, &'static str> {
        let text = text.trim();
        // The runner's log has `runner=AbCdEfGhI`, and GitLab's pages have `#12 (AbCdEfGh)`.
        let text = text.strip_prefix("runner=").unwrap_or(text);
        let in_brackets = (text.strip_prefix('#'))
            .and_then(|rest| rest.split_once(" (")?.1.split_once(')'))
            .map(|(short, _)| short);
        let text = in_brackets.unwrap_or(text);
        let secret = without_prefix(text);
        let start = || secret.chars().take(8).collect();
        if text.is_empty() {
            Err("name a runner, or leave it out for the busiest")
        } else if secret.is_empty() {
            Err(
                "that is only a token's prefix; give the short token from GitLab's page of the runner",
            )
        } else if let Ok(address) = text.parse::<IpAddr>() {
            Ok(Self::Address(address.to_canonical()))
        } else if secret != text {
            Ok(Self::Token(start()))
        } else if may_be_old_token(text) {
            Ok(Self::Text(start()))
        } else {
            Ok(Self::Text(text.into()))
        }
    }

    /// Reads what [`Self::to_pairs`] wrote.
    pub fn from_pairs(pairs: &[(String, String)]) -> Option<Self> {
        let machine = |(name, id): &(String, String)| {
            (name == "system_id").then(|| SystemId::new(id.chars()))
        };
        match pairs {
            [] => Some(Self::Busiest),
            [(name, text)] if name == "runner" => Self::runner(text).ok(),
            [(name, id)] if name == "job" => id.parse().ok().map(Self::Job),
            _ => pairs
                .iter()
                .map(machine)
                .collect::<Option<_>>()
                .map(Self::Machines),
        }
    }

    /// For a URL.
    pub fn to_pairs(&self) -> String {
        let mut pairs = form_urlencoded::Serializer::new(String::new());
        match self {
            Self::Busiest => &mut pairs,
            Self::Token(start) => pairs.append_pair("runner", &format!("glrt-{start}")),
            Self::Address(address) => pairs.append_pair("runner", &address.to_string()),
            Self::Machines(ids) => {
                pairs.extend_pairs(ids.iter().filter_map(|id| Some(("system_id", id.text()?))))
            }
            Self::Text(text) => pairs.append_pair("runner", text),
            Self::Job(id) => pairs.append_pair("job", &id.to_string()),
        }
        .finish()
    }

    /// A part of a description counts only if the text is no runner's id, tags or whole description.
    pub fn select(&self, profiles: &Profiles) -> Selection<'_> {
        let those = |is_named: &dyn Fn(&Profile) -> bool| -> BTreeSet<ShortToken> {
            let named = profiles.all().iter().filter(|profile| is_named(profile));
            named.map(|profile| profile.runner).collect()
        };
        let mut listed = BTreeSet::new();
        if let Self::Text(text) = self {
            let id = text.strip_prefix('#').unwrap_or(text).parse::<u64>().ok();
            let (tags, lower) = (text.split(',').map(str::trim), text.to_lowercase());
            listed = those(&|it| {
                id.is_some() && it.id == id
                    || tags
                        .clone()
                        .all(|tag| it.tags.0.iter().any(|has| has == tag))
                    || it.description.eq_ignore_ascii_case(text)
            });
            if listed.is_empty() {
                listed = those(&|it| it.description.to_lowercase().contains(&lower));
            }
        }
        listed.extend(those(&|it| self.is_start_of(it.runner)));
        Selection {
            query: self,
            listed,
        }
    }

    /// A runner's own log shows one character more than GitLab does, or an older one fewer.
    fn is_start_of(&self, runner: ShortToken) -> bool {
        let start = match self {
            Self::Token(start) => start,
            Self::Text(text) if text.len() >= SHORTEST_START => text.get(..8).unwrap_or(text),
            _ => return false,
        };
        runner.text().is_some_and(|short| short.starts_with(start))
    }
}

/// Tokens from before GitLab 16 have 20 random characters and no prefix.
fn may_be_old_token(text: &str) -> bool {
    let has = |kind: fn(&u8) -> bool| text.bytes().any(|byte| kind(&byte));
    let is_of_a_token = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
    (text.len() == 20 || text.len() >= 50)
        && text.bytes().all(is_of_a_token)
        && has(u8::is_ascii_uppercase)
        && has(u8::is_ascii_lowercase)
}

impl Selection<'_> {
    /// A job's query names no manager by itself.
    pub fn has(&self, name: RunnerName, client: Option<IpAddr>) -> bool {
        match self.query {
            Query::Busiest => true,
            Query::Address(address) => client == Some(*address),
            Query::Machines(ids) => ids.contains(&name.system_id),
            Query::Text(text) if name.system_id.text() == Some(text) => true,
            query => self.listed.contains(&name.runner) || query.is_start_of(name.runner),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_token_is_found_however_it_was_printed() {
        let name = RunnerName::new("glrt-t1_ShaRed-1AndTheRestIsSecret", "s_0123456789ab");
        let finds = |typed| {
            let query = Query::runner(typed).unwrap();
            query.select(&Profiles::default()).has(name, None)
        };
        for typed in [
            "glrt-Sha",
            "glrtr-Sh",
            "t1_ShaRed",
            "ShaRed-1",
            "runner=ShaRed-1A",
            "#12 (ShaRed-1) a description",
            "GR1348941ShaRed-1",
            " acme-glrt-t1_ShaRed-1AndTheRestIsSecret\r\n",
            "s_0123456789ab",
        ] {
            assert!(finds(typed), "{typed}");
        }
        for typed in ["glrt-sha", "Sh", "ShaRed-2", "s_0123456789ac", "10.0.0.1"] {
            assert!(!finds(typed), "{typed}");
        }
        assert!(Query::runner("glrt-t1_").unwrap_err().contains("prefix"));
    }

    #[test]
    fn a_listed_runner_is_found_by_its_id_its_tags_or_its_description() {
        let profile = |(runner, id, description, tags): (&str, u64, &str, &str)| Profile {
            runner: ShortToken::new(runner.chars()),
            id: Some(id),
            description: description.into(),
            tags: Vec::from_iter(tags.split(' ').map(String::from)).into(),
            paused: false,
        };
        let profiles = Profiles::from_iter(
            [
                ("A", 1, "docker-runner-prod-01", "docker linux"),
                ("B", 12, "Büro GPU box 1", "docker gpu"),
                ("C", 13, "GitLab-Runner-Mac-07", "mac"),
            ]
            .map(profile),
        );
        for (typed, expected) in [
            ("1", "A"),
            ("#12", "B"),
            ("docker", "AB"),
            ("gpu, docker", "B"),
            ("gpu,linux", ""),
            ("docker-runner-prod-01", "A"),
            ("GitLab-Runner-Mac-07", "C"),
            ("RUNNER", "AC"),
            ("BÜRO gpu", "B"),
        ] {
            let query = Query::runner(typed).unwrap();
            let listed = query.select(&profiles).listed;
            let found: String = listed.iter().filter_map(ShortToken::text).collect();
            assert_eq!(found, expected, "{typed}");
        }
    }

    fn sent(query: &Query) -> Option<Query> {
        let text = query.to_pairs();
        let pairs: Vec<_> = form_urlencoded::parse(text.as_bytes())
            .into_owned()
            .collect();
        Query::from_pairs(&pairs)
    }

    proptest! {
        #![proptest_config(crate::seeded(256))]

        #[test]
        fn no_whole_token_is_sent(token in "(glrt-|a-glrt-t2_|GR1348941|)Ab[A-Za-z0-9]{6}SECRET[a-z]{6}") {
            prop_assert!(!Query::runner(&token).unwrap().to_pairs().contains("SECR"));
        }

        #[test]
        fn a_pod_reads_the_query_that_was_typed(typed in "(glrt-|#|::|10.0.0.)?[ -~é]{0,12}") {
            if let Ok(query) = Query::runner(&typed) {
                let read = sent(&query);
                prop_assert_eq!(read.map(|it| it.to_pairs()), Some(query.to_pairs()));
            }
        }
    }
}
