//! The GraphQL query for one page of runners, and its answer.

use serde::Deserialize;
use serde_json::json;

use super::error::Error;

/// The most that GitLab gives.
pub const PAGE_LENGTH: usize = 100;
const COST_FACTORS: [&str; 2] = [
    "publicProjectsMinutesCostFactor",
    "privateProjectsMinutesCostFactor",
];

/// Only the Enterprise Edition has cost factors. The other refuses a query that names them.
#[derive(Clone, Copy, PartialEq)]
pub enum Edition {
    Enterprise,
    Community,
}

/// It has no filter. A runner that a rule holds goes offline, and its tags must stay known.
///
/// A group's `fullPath` would fail the whole query for some users with only `read_admin_cicd`.
pub fn query(edition: Edition, after: Option<&str>) -> String {
    let cost_factors = match edition {
        Edition::Enterprise => COST_FACTORS.join(" "),
        Edition::Community => String::new(),
    };
    let query = format!(
        "query PaddockRunners($after: String) {{ runners(first: {PAGE_LENGTH}, after: $after) {{ \
         count pageInfo {{ hasNextPage endCursor }} \
         nodes {{ id description shortSha runnerType paused runUntagged accessLevel tagList \
         groups {{ nodes {{ id fullName }} }} {cost_factors} }} }} }}"
    );
    json!({"query": query, "variables": {"after": after}}).to_string()
}

#[derive(Debug)]
pub struct Page {
    pub runners: Vec<Runner>,
    /// On all pages together.
    pub total: usize,
    /// The cursor of the next page, unless this is the last.
    pub next: Option<String>,
}

/// Whatever GitLab's schema lets be null is optional.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Runner {
    /// Such as `gid://gitlab/Ci::Runner/12`.
    pub id: Option<String>,
    pub description: Option<String>,
    pub short_sha: Option<String>,
    pub runner_type: String,
    pub paused: bool,
    pub run_untagged: bool,
    pub access_level: String,
    pub tag_list: Option<Vec<String>>,
    pub groups: Option<Groups>,
    pub public_projects_minutes_cost_factor: Option<f64>,
    pub private_projects_minutes_cost_factor: Option<f64>,
}

#[derive(Debug, Deserialize)]
pub struct Groups {
    pub nodes: Option<Vec<Option<Group>>>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Group {
    pub id: Option<String>,
    pub full_name: Option<String>,
}

/// Read apart from the data, which may have any shape beside an error.
#[derive(Deserialize)]
struct Complaints {
    errors: Option<Vec<Complaint>>,
}

#[derive(Deserialize)]
struct Complaint {
    message: String,
    extensions: Option<Extensions>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Extensions {
    code: Option<String>,
    field_name: Option<String>,
}

#[derive(Deserialize)]
struct Answer {
    data: Data,
}

#[derive(Deserialize)]
struct Data {
    runners: Option<Connection>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Connection {
    count: usize,
    page_info: PageInfo,
    nodes: Vec<Option<Runner>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct PageInfo {
    has_next_page: bool,
    end_cursor: Option<String>,
}

/// Takes the body of a 200. Data beside an error is not used, since any field may be missing.
pub fn parse(body: &[u8]) -> Result<Page, Error> {
    let malformed = |error: serde_json::Error| Error::Malformed(error.to_string());
    let Complaints { errors } = serde_json::from_slice(body).map_err(malformed)?;
    if let Some(complaint) = errors.into_iter().flatten().next() {
        return Err(complaint.into());
    }
    let Answer { data } = serde_json::from_slice(body).map_err(malformed)?;
    let connection = data.runners.ok_or(Error::NoRight)?;
    let next = match (
        connection.page_info.has_next_page,
        connection.page_info.end_cursor,
    ) {
        (false, _) => None,
        (true, Some(cursor)) => Some(cursor),
        (true, None) => return Err(Error::Malformed("its next page has no cursor".into())),
    };
    Ok(Page {
        runners: connection.nodes.into_iter().flatten().collect(),
        total: connection.count,
        next,
    })
}

impl From<Complaint> for Error {
    fn from(complaint: Complaint) -> Self {
        let unknown_field = (complaint.extensions)
            .filter(|it| it.code.as_deref() == Some("undefinedField"))
            .and_then(|it| it.field_name);
        if unknown_field.is_some_and(|field| COST_FACTORS.contains(&field.as_str())) {
            Self::NoCostFactors
        } else if complaint.message.contains("you don't have permission") {
            Self::NoRight
        } else {
            Self::Reported(complaint.message)
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, option, prelude::*, sample::Index};
    use serde_json::Value;

    use super::{super::sets::Sorter, *};

    fn page(tag_lists: &[Vec<String>], cursor: Option<&str>) -> Value {
        let runner = |tags| {
            json!({
                "shortSha": "AbCd1234", "runnerType": "GROUP_TYPE", "paused": false,
                "runUntagged": true, "accessLevel": "NOT_PROTECTED", "tagList": tags,
                "groups": {"nodes": [{"id": "gid://gitlab/Group/7", "fullName": "Acme"}]},
            })
        };
        json!({"data": {"runners": {
            "count": 500,
            "pageInfo": {"hasNextPage": cursor.is_some(), "endCursor": cursor.unwrap_or("last")},
            "nodes": tag_lists.iter().map(runner).collect::<Vec<_>>(),
        }}})
    }

    fn pointers(value: &Value, at: String) -> Vec<String> {
        let below: Vec<(String, &Value)> = match value {
            Value::Object(map) => map.iter().map(|(key, it)| (key.clone(), it)).collect(),
            Value::Array(list) => (0..).map(|n: u32| n.to_string()).zip(list).collect(),
            _ => Vec::new(),
        };
        let below = (below.into_iter()).flat_map(|(key, it)| pointers(it, format!("{at}/{key}")));
        below.chain([at.clone()]).collect()
    }

    fn tag_lists() -> impl Strategy<Value = Vec<Vec<String>>> {
        vec(vec("(?s).{0,6}", 0..3), 0..4)
    }

    proptest! {
        #![proptest_config(crate::seeded(256))]

        #[test]
        fn a_page_is_read_whole_or_not_at_all(
            tag_lists in tag_lists(), cursor in option::of("(?s).{0,8}"), cut: Index,
        ) {
            let mut answer = page(&tag_lists, cursor.as_deref());
            let body = answer.to_string().into_bytes();
            let read = parse(&body).unwrap();
            prop_assert_eq!((read.total, read.next), (500, cursor));
            let tags = read.runners.into_iter().filter_map(|runner| runner.tag_list);
            prop_assert_eq!(tags.collect::<Vec<_>>(), tag_lists);

            prop_assert!(parse(&body[..cut.index(body.len())]).is_err());
            answer["errors"] = json!([{"message": "Timeout on CiRunner.tagList"}]);
            prop_assert!(matches!(parse(answer.to_string().as_bytes()), Err(Error::Reported(_))));
        }

        #[test]
        fn a_wrong_value_anywhere_neither_ends_the_pages_early_nor_makes_a_set(
            tag_lists in tag_lists(), place: Index, wrong: Index,
        ) {
            let wrongs = [json!(null), json!(-1), json!(1e300), json!("?"), json!([]), json!({})];
            let mut answer = page(&tag_lists, Some("more"));
            let place = place.get(&pointers(&answer, String::new())).clone();
            *answer.pointer_mut(&place).unwrap() = wrong.get(&wrongs).clone();
            if let Ok(read) = parse(answer.to_string().as_bytes()) {
                prop_assert!(read.next.is_some());
                let mut sorter = Sorter::default();
                read.runners.into_iter().for_each(|runner| sorter.add(runner).unwrap());
                prop_assert!(sorter.finish().sets().is_empty());
            }
        }

        #[test]
        fn noise_is_no_page(body in vec(any::<u8>(), 0..64)) {
            prop_assert!(parse(&body).is_err());
        }
    }
}
