//! The query `runners` of `/api/graphql`, as the Community Edition answers it.
//!
//! It reads the names in a query and not its grammar.

use std::io::Write;

use anyhow::Result;
use hyper::StatusCode;
use serde::Deserialize;
use serde_json::{Value, json};
use tempfile::NamedTempFile;
use tokio::time::sleep;

use super::{GitLab, Registration, Scope};
use crate::Token;

/// The one personal access token that may list the runners.
pub const API_TOKEN: &str = "glpat-simulated-api-token";

const LARGEST_PAGE: usize = 100;
/// A page keeps its thread for as long as this many searches.
const SEARCHES_PER_PAGE: u32 = 10;
const KNOWN_FIELDS: &str = "count pageInfo hasNextPage endCursor nodes id fullName \
    description shortSha runnerType paused runUntagged accessLevel tagList groups";
const NO_RIGHT: &str = "The resource that you are attempting to access does not exist \
    or you don't have permission to perform this action";

/// A file for Paddock's `gitlab.api_token_file`, which lasts until this is dropped.
pub struct ApiTokenFile(NamedTempFile);

impl ApiTokenFile {
    pub fn new() -> Result<Self> {
        let mut file = NamedTempFile::new()?;
        writeln!(file, "{API_TOKEN}")?;
        Ok(Self(file))
    }

    /// The line for Paddock's config file.
    pub fn setting(&self) -> String {
        // A JSON string is a TOML string too.
        let path = Value::from(self.0.path().to_string_lossy());
        format!("gitlab.api_token_file = {path}\n")
    }
}

#[derive(Deserialize)]
pub(super) struct Query {
    query: String,
    #[serde(default)]
    variables: Value,
}

impl Query {
    /// The page's size, and the names of the fields that it selects.
    fn read(&self) -> Option<(usize, Vec<&str>)> {
        let (arguments, selection) = self.query.split_once("runners(")?.1.split_once(')')?;
        let first = words(arguments).skip_while(|word| *word != "first").nth(1);
        let size = first.map_or(Some(LARGEST_PAGE), |first| first.parse().ok())?;
        Some((size.min(LARGEST_PAGE), words(selection).collect()))
    }
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric())
        .filter(|word| !word.is_empty())
}

fn error(message: &str) -> Value {
    json!({ "errors": [{ "message": message }] })
}

impl GitLab {
    pub(super) async fn graphql(&self, bearer: Option<&str>, query: &Query) -> (StatusCode, Value) {
        if bearer.is_some_and(|token| token != API_TOKEN) {
            return (StatusCode::UNAUTHORIZED, error("Invalid token"));
        }
        let Some((size, fields)) = query.read() else {
            return (StatusCode::OK, error("Only `runners` is simulated"));
        };
        let is_unknown = |field: &&&str| !words(KNOWN_FIELDS).any(|known| known == **field);
        let unknown = fields.iter().filter(is_unknown);
        let errors: Vec<_> = unknown.map(|field| undefined_field(field)).collect();
        let answer = if !errors.is_empty() {
            json!({ "errors": errors })
        } else if bearer.is_none() {
            json!({
                "errors": [{ "message": NO_RIGHT, "path": ["runners"] }],
                "data": { "runners": null },
            })
        } else {
            let page = self.page(size, query.variables["after"].as_str(), &fields);
            let latency = *self.0.query_latency.lock();
            sleep(latency * SEARCHES_PER_PAGE).await;
            page.unwrap_or_else(|| error("Please provide a valid cursor"))
        };
        (StatusCode::OK, answer)
    }

    /// Newest first.
    fn page(&self, size: usize, after: Option<&str>, fields: &[&str]) -> Option<Value> {
        let database = self.0.database.lock();
        let all = database.runners.all();
        let end = match after {
            Some(cursor) => cursor.strip_prefix("row-")?.parse().ok()?,
            None => all.len(),
        };
        let start = end.saturating_sub(size);
        let rows = all.get(start..end)?.iter().zip(start + 1..end + 1).rev();
        let nodes: Vec<_> = (rows.map(|(row, id)| node(id, &row.0, &row.1, fields))).collect();
        let cursor = (start < end).then(|| format!("row-{start}"));
        Some(json!({ "data": { "runners": {
            "count": all.len(),
            "pageInfo": { "hasNextPage": start > 0, "endCursor": cursor },
            "nodes": nodes,
        } } }))
    }
}

fn undefined_field(field: &str) -> Value {
    json!({
        "message": format!("Field '{field}' doesn't exist on type 'CiRunner'"),
        "extensions": { "code": "undefinedField", "typeName": "CiRunner", "fieldName": field },
    })
}

fn node(id: usize, token: &Token, runner: &Registration, fields: &[&str]) -> Value {
    let short = token.as_str().trim_start_matches("glrt-").chars().take(8);
    let (kind, groups) = match runner.scope {
        Scope::Instance => ("INSTANCE_TYPE", Value::Null),
        Scope::Project(_) => ("PROJECT_TYPE", Value::Null),
        Scope::Group(group) => {
            let id = format!("gid://gitlab/Group/{}", group.0);
            let group = json!({ "id": id, "fullName": format!("Group {}", group.0) });
            ("GROUP_TYPE", json!({ "nodes": [group] }))
        }
    };
    let mut tags: Vec<_> = runner.tags.iter().map(ToString::to_string).collect();
    fastrand::shuffle(&mut tags);
    let mut node = json!({
        "id": format!("gid://gitlab/Ci::Runner/{id}"),
        "description": format!("Simulated runner {id}"),
        "shortSha": short.collect::<String>(),
        "runnerType": kind,
        "paused": runner.is_paused,
        "runUntagged": runner.runs_untagged,
        "accessLevel": if runner.is_protected { "REF_PROTECTED" } else { "NOT_PROTECTED" },
        "tagList": tags,
        "groups": groups,
    });
    if let Some(node) = node.as_object_mut() {
        node.retain(|field, _| fields.contains(&field.as_str()));
    }
    node
}
