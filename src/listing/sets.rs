//! Sorts runners into sets, by everything on which GitLab's search for a job depends.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::Arc,
};

use tokio::time::Instant;

use super::{error::Error, page::Runner};
use crate::{
    poll::{Listed, Roster},
    telemetry::runners::{Profile, Profiles, ShortToken, Tags},
};

/// For all different tag lists and names of sets together.
const MOST_TEXT_MIB: usize = 16;
/// What a string takes beyond its text, and a runner beyond its strings.
const STRING_BYTES: usize = 48;
const RUNNER_BYTES: usize = 128;
/// In characters. GitLab allows 1,024, and only `paddock runners` has a use for them.
const LONGEST_DESCRIPTION: usize = 255;
/// A runner's cost factors for public and private projects, unless someone has changed them.
const USUAL_COST: (f64, f64) = (0.0, 1.0);

/// All of GitLab's runners, at one time.
#[derive(Default)]
pub struct Listing {
    runners: HashMap<ShortToken, Listed>,
    text_bytes: usize,
    pub profiles: Arc<Profiles>,
    pub total: usize,
    /// The runners that stay alone because another has the same short token.
    pub ambiguous: usize,
    /// The group runners that stay alone because the token's user cannot see their group.
    pub of_hidden_groups: usize,
}

impl Listing {
    pub fn roster(&self, complete_at: Option<Instant>) -> Roster {
        Roster {
            runners: self.runners.clone(),
            complete_at,
        }
    }

    pub fn has_tag(&self, tag: &str) -> bool {
        self.runners
            .values()
            .any(|it| it.tags.iter().any(|has| has == tag))
    }

    /// Leaves every runner alone. The rest stays, so that rules and labels outlast a GitLab that is down.
    pub fn dissolve_sets(&mut self) {
        (self.runners.values_mut()).for_each(|listed| listed.shares = false);
    }

    /// The number of runners in each set, by its name.
    pub fn sets(&self) -> BTreeMap<Arc<str>, usize> {
        let mut sizes = BTreeMap::new();
        let sharing = self.runners.values().filter(|it| it.shares);
        for set in sharing.filter_map(|it| it.set.clone()) {
            *sizes.entry(set).or_default() += 1;
        }
        sizes
    }

    /// An estimate of the memory that it takes, with one roster.
    pub fn bytes(&self) -> usize {
        let profiles = self.profiles.all().iter();
        let profiles = profiles.map(|it| size_of::<Profile>() + it.description.len());
        self.text_bytes + self.runners.len() * RUNNER_BYTES + profiles.sum::<usize>()
    }
}

/// A listing in the making. It keeps each name and each list of tags once.
#[derive(Default)]
pub struct Sorter {
    listing: Listing,
    profiles: Vec<Profile>,
    names: HashSet<Arc<str>>,
    tag_lists: HashSet<Arc<[String]>>,
    ambiguous: HashSet<ShortToken>,
}

impl Sorter {
    pub fn add(&mut self, mut runner: Runner) -> Result<(), Error> {
        self.listing.total += 1;
        // Some versions of GitLab give nine characters.
        let token = ShortToken::new(runner.short_sha.as_deref().unwrap_or_default().chars());
        if token.text().is_none() {
            return Ok(());
        }
        if let Some(tags) = &mut runner.tag_list {
            tags.sort_unstable();
            tags.dedup();
        }
        if runner.runner_type == "GROUP_TYPE" && group_of(&runner).is_none() {
            self.listing.of_hidden_groups += 1;
        }
        let mut name = set_name(&runner);
        let mut tags = runner.tag_list.unwrap_or_default();
        let description = runner.description.unwrap_or_default();
        let profile = Profile {
            runner: token,
            id: runner.id.as_deref().and_then(number_in),
            description: description.chars().take(LONGEST_DESCRIPTION).collect(),
            tags: Tags(self.keep_tags(tags.clone())),
            paused: runner.paused,
        };
        self.profiles.push(profile);
        // A poll may be from either, so a rule may rest only on the tags that both have.
        if let Some(other) = self.listing.runners.get(&token) {
            tags.retain(|tag| other.tags.contains(tag));
            name = None;
            self.listing.ambiguous += 1 + usize::from(self.ambiguous.insert(token));
        }
        let listed = Listed {
            shares: name.is_some(),
            set: name.map(|name| self.keep_name(&name)),
            tags: self.keep_tags(tags),
        };
        self.listing.runners.insert(token, listed);
        if self.listing.text_bytes > MOST_TEXT_MIB << 20 {
            return Err(Error::ManyTags(MOST_TEXT_MIB));
        }
        Ok(())
    }

    pub fn total(&self) -> usize {
        self.listing.total
    }

    pub fn finish(mut self) -> Listing {
        self.listing.profiles = Arc::new(self.profiles.into_iter().collect());
        let sizes = self.listing.sets();
        for listed in self.listing.runners.values_mut() {
            listed.shares = listed.set.as_ref().is_some_and(|set| sizes[set] > 1);
        }
        self.listing
    }

    fn keep_name(&mut self, name: &str) -> Arc<str> {
        self.names.get(name).cloned().unwrap_or_else(|| {
            self.listing.text_bytes += STRING_BYTES + name.len();
            let name = Arc::<str>::from(name);
            self.names.insert(name.clone());
            name
        })
    }

    fn keep_tags(&mut self, tags: Vec<String>) -> Arc<[String]> {
        self.tag_lists.get(&*tags).cloned().unwrap_or_else(|| {
            let bytes = tags.iter().map(|tag| STRING_BYTES + tag.len());
            self.listing.text_bytes += STRING_BYTES + bytes.sum::<usize>();
            let tags = Arc::<[String]>::from(tags);
            self.tag_lists.insert(tags.clone());
            tags
        })
    }
}

/// Such as `group 7 (Acme / ML) [docker, gpu] protected`. Two runners have the same name only if
/// GitLab offers them the same jobs. `None` if that cannot be told.
fn set_name(runner: &Runner) -> Option<String> {
    if runner.paused {
        return None;
    }
    let is_instance = runner.runner_type == "INSTANCE_TYPE";
    let scope = match runner.runner_type.as_str() {
        "GROUP_TYPE" => group_of(runner)?,
        _ => is_instance.then(|| "instance".into())?,
    };
    let tags: Vec<String> = runner
        .tag_list
        .as_ref()?
        .iter()
        .map(|it| word(it))
        .collect();
    let mut name = format!("{scope} [{}]", tags.join(", "));
    if runner.run_untagged {
        name += " untagged";
    }
    match runner.access_level.as_str() {
        "NOT_PROTECTED" => {}
        "REF_PROTECTED" => name += " protected",
        _ => return None,
    }
    // They decide whether an instance runner is offered projects that are out of compute minutes.
    let public = (runner.public_projects_minutes_cost_factor).unwrap_or(USUAL_COST.0);
    let private = (runner.private_projects_minutes_cost_factor).unwrap_or(USUAL_COST.1);
    if is_instance && (public, private) != USUAL_COST {
        name += &format!(" cost {public:?}/{private:?}");
    }
    Some(name)
}

/// With the group's number, since two groups can have the same name.
fn group_of(runner: &Runner) -> Option<String> {
    let [Some(group)] = runner.groups.as_ref()?.nodes.as_deref()? else {
        return None;
    };
    let number = number_in(group.id.as_ref()?)?;
    let name = group.full_name.as_deref().unwrap_or_default();
    Some(format!("group {number} ({})", name.escape_debug()))
}

fn number_in(global_id: &str) -> Option<u64> {
    global_id.rsplit('/').next()?.parse().ok()
}

/// Quotes a tag that could be read as two, or that could move a terminal's cursor.
fn word(tag: &str) -> String {
    let is_plain = |c: char| c.is_alphanumeric() || "-_.:/+=@".contains(c);
    if !tag.is_empty() && tag.chars().all(is_plain) {
        tag.into()
    } else {
        format!("{tag:?}")
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::{collection::vec, prelude::*};
    use serde_json::{Value, json};

    use super::*;
    use crate::telemetry::RunnerName;

    /// An instance runner with these changes.
    fn runner(short_sha: &str, changes: &Value) -> Runner {
        let mut fields = json!({
            "shortSha": short_sha, "runnerType": "INSTANCE_TYPE", "paused": false,
            "runUntagged": false, "accessLevel": "NOT_PROTECTED", "tagList": ["linux", "docker"],
        });
        let changes = changes.as_object().unwrap().clone();
        fields.as_object_mut().unwrap().extend(changes);
        serde_json::from_value(fields).unwrap()
    }

    fn listing(runners: &[(&str, &Value)]) -> Listing {
        let mut sorter = Sorter::default();
        for (short_sha, changes) in runners {
            sorter.add(runner(short_sha, changes)).unwrap();
        }
        sorter.finish()
    }

    fn shared_set(one: &Value, other: &Value) -> Option<String> {
        let sets = listing(&[("a", one), ("b", other)]).sets();
        sets.into_keys().next().map(|name| name.to_string())
    }

    fn in_group(id: Value) -> Value {
        let nodes = json!([{"id": id, "fullName": "Acme / ML"}]);
        json!({"runnerType": "GROUP_TYPE", "groups": {"nodes": nodes}})
    }

    #[test]
    fn each_thing_that_a_search_depends_on_makes_a_set_of_its_own() {
        let kinds = [
            (json!({}), "instance [docker, linux]"),
            (json!({"tagList": ["Docker"]}), "instance [Docker]"),
            (json!({"tagList": ["docker"]}), "instance [docker]"),
            (
                json!({"tagList": [], "runUntagged": true}),
                "instance [] untagged",
            ),
            (
                json!({"accessLevel": "REF_PROTECTED"}),
                "instance [docker, linux] protected",
            ),
            (
                json!({"publicProjectsMinutesCostFactor": 0.5}),
                "instance [docker, linux] cost 0.5/1.0",
            ),
            (
                json!({"privateProjectsMinutesCostFactor": 0}),
                "instance [docker, linux] cost 0.0/0.0",
            ),
            (
                in_group("gid://gitlab/Group/7".into()),
                "group 7 (Acme / ML) [docker, linux]",
            ),
            (
                in_group("gid://gitlab/Group/8".into()),
                "group 8 (Acme / ML) [docker, linux]",
            ),
        ];
        for (one, name) in &kinds {
            for (other, _) in &kinds {
                let expected = (one == other).then_some(*name);
                assert_eq!(shared_set(one, other).as_deref(), expected, "{other}");
            }
        }
    }

    #[test]
    fn a_runner_whose_jobs_cannot_be_told_stays_alone() {
        for kind in [
            json!({"runnerType": "PROJECT_TYPE"}),
            json!({"runnerType": "ORGANIZATION_TYPE"}),
            json!({"accessLevel": "SOMETHING_NEW"}),
            json!({"paused": true}),
            json!({"tagList": null}),
            json!({"runnerType": "GROUP_TYPE", "groups": {"nodes": []}}),
            in_group(Value::Null),
        ] {
            assert_eq!(shared_set(&kind, &kind), None, "{kind}");
        }
        let hidden = listing(&[("a", &in_group(Value::Null))]);
        assert_eq!(hidden.of_hidden_groups, 1);
    }

    #[test]
    fn runners_with_one_short_token_stay_alone_with_the_tags_that_all_have() {
        let (usual, other) = (json!({}), json!({"tagList": ["linux", "gpu"]}));
        let listing = listing(&[("a", &usual), ("a", &other), ("a", &usual), ("b", &usual)]);
        assert_eq!((listing.total, listing.ambiguous), (4, 3));
        assert!(listing.sets().is_empty());
        let shared = &listing.roster(None).runners[&ShortToken::new(['a'])];
        assert_eq!(*shared.tags, ["linux"]);
    }

    #[test]
    fn a_poll_finds_its_runner_whose_tags_outlast_its_set() {
        let usual = json!({});
        let mut listing = listing(&[("AbCd-f_h", &usual), ("12345678", &usual)]);
        let token = RunnerName::new(
            "glrt-AbCd-f_hIJKLMNOPQRSTUm86MQp0OjEKdToxCw.01.121abcdef",
            "",
        );
        let find = |listing: &Listing| listing.roster(None).runners.remove(&token.runner).unwrap();
        assert!(find(&listing).shares);
        listing.dissolve_sets();
        assert!(!find(&listing).shares && find(&listing).set.is_some());
        assert_eq!(*find(&listing).tags, ["docker", "linux"]);
    }

    #[test]
    fn tags_count_towards_their_limit_once() {
        let long = "x".repeat(1 << 20);
        let add = |sorter: &mut Sorter, number: usize, tag: String| {
            let mut runner = runner(&number.to_string(), &json!({"paused": true}));
            runner.tag_list = Some(vec![tag]);
            sorter.add(runner)
        };
        let sorter = &mut Sorter::default();
        (0..20).for_each(|number| add(sorter, number, long.clone()).unwrap());
        let distinct = (20..40).try_for_each(|n| add(sorter, n, format!("{n}{long}")));
        assert!(matches!(distinct, Err(Error::ManyTags(16))));
    }

    proptest! {
        #![proptest_config(crate::seeded(256))]

        #[test]
        fn only_the_same_tags_make_the_same_name(one in vec("[ab, \"\\]\n]{0,3}", 0..3), cut in 0..3_usize) {
            let reversed: Vec<_> = one.iter().rev().cloned().collect();
            let joined = vec![one.join(", ")];
            let shortened = one.iter().skip(cut).cloned().collect();
            for other in [reversed, joined, shortened] {
                let name = shared_set(&json!({"tagList": one}), &json!({"tagList": other}));
                let is_same = BTreeSet::from_iter(&one) == BTreeSet::from_iter(&other);
                prop_assert_eq!(name.is_some(), is_same);
                prop_assert!(!name.unwrap_or_default().contains(char::is_control));
            }
        }
    }
}
