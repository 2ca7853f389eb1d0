//! What GitLab's pages call each runner.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::name::ShortToken;

#[derive(Clone, Debug, Deserialize, Serialize, PartialEq, Eq, PartialOrd, Ord)]
pub struct Profile {
    pub runner: ShortToken,
    pub id: Option<u64>,
    pub description: Box<str>,
    pub tags: Tags,
    pub paused: bool,
}

/// Runners with the same tags share them.
#[derive(Clone, Debug, Deserialize, Serialize, PartialEq, Eq, PartialOrd, Ord)]
#[serde(from = "Vec<String>", into = "Vec<String>")]
pub struct Tags(pub Arc<[String]>);

impl From<Vec<String>> for Tags {
    fn from(tags: Vec<String>) -> Self {
        Self(tags.into())
    }
}

impl From<Tags> for Vec<String> {
    fn from(tags: Tags) -> Self {
        tags.0.to_vec()
    }
}

/// In the order of their short tokens, which two runners may share.
#[derive(Debug, Default)]
pub struct Profiles(Vec<Profile>);

impl Profiles {
    pub fn all(&self) -> &[Profile] {
        &self.0
    }

    pub fn of(&self, runner: ShortToken) -> &[Profile] {
        let from = &self.0[self.0.partition_point(|it| it.runner < runner)..];
        &from[..from.partition_point(|it| it.runner == runner)]
    }
}

impl FromIterator<Profile> for Profiles {
    fn from_iter<I: IntoIterator<Item = Profile>>(profiles: I) -> Self {
        let mut profiles = Vec::from_iter(profiles);
        profiles.sort_unstable();
        Self(profiles)
    }
}
