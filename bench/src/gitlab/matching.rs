//! Which runners are offered which jobs.

use std::collections::BTreeSet;
use std::fmt;

/// One of the tags of a runner or a job. By itself, it stands for a runner or job with no other.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Tag(pub usize);

/// Its name in GitLab's API, and so in a rule.
impl fmt::Display for Tag {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "tag-{}", self.0)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Group(pub usize);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Project {
    pub group: Group,
    pub number: usize,
}

/// Whose jobs a runner takes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Scope {
    #[default]
    Instance,
    Group(Group),
    Project(Project),
}

/// A runner's settings in GitLab.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Registration {
    pub scope: Scope,
    pub tags: BTreeSet<Tag>,
    pub runs_untagged: bool,
    /// It takes only the jobs of protected branches and tags.
    pub is_protected: bool,
    pub is_paused: bool,
}

/// What a job asks of its runner.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Demand {
    pub project: Project,
    /// The runner must have them all.
    pub tags: BTreeSet<Tag>,
    /// It is for a protected branch or tag.
    pub is_protected: bool,
}

impl Registration {
    pub fn takes(&self, job: &Demand) -> bool {
        let is_in_scope = match self.scope {
            Scope::Instance => true,
            Scope::Group(group) => group == job.project.group,
            Scope::Project(project) => project == job.project,
        };
        is_in_scope
            && !self.is_paused
            && (job.is_protected || !self.is_protected)
            && (self.runs_untagged || !job.tags.is_empty())
            && job.tags.is_subset(&self.tags)
    }
}

impl<const N: usize> From<[Tag; N]> for Registration {
    fn from(tags: [Tag; N]) -> Self {
        Self {
            tags: tags.into(),
            ..Default::default()
        }
    }
}

impl From<Tag> for Registration {
    fn from(tag: Tag) -> Self {
        [tag].into()
    }
}

impl<const N: usize> From<[Tag; N]> for Demand {
    fn from(tags: [Tag; N]) -> Self {
        Self {
            tags: tags.into(),
            ..Default::default()
        }
    }
}

impl From<Tag> for Demand {
    fn from(tag: Tag) -> Self {
        [tag].into()
    }
}
