//! The simulated GitLab matches, ticks and lists runners as the real one does, and a real Paddock
//! makes sets of them.

use std::collections::HashSet;
use std::time::Duration;

use anyhow::Result;
use hyper::Method;
use paddock::MemoryStore;
use paddock_bench::fleet::{POLL_PATH, poll_body};
use paddock_bench::gitlab::{
    self, API_TOKEN, ApiTokenFile, Demand, Endpoint, GitLab, Group, Project, Registration, Scope,
    Store, Tag,
};
use paddock_bench::net::{Address, Client, full};
use paddock_bench::process::{Pod, paddock_binary};
use paddock_bench::rig::{Plan, Proxy, Speed};
use paddock_bench::wait::{PATIENCE, until};
use paddock_bench::{Token, runner_tokens};
use serde_json::{Value, json};

struct Site {
    gitlab: GitLab,
    puma: Endpoint,
}

impl Site {
    fn start(tick_time: Duration) -> Result<Self> {
        let options = gitlab::Options {
            tick_time,
            ..Default::default()
        };
        let gitlab = GitLab::new(Store::memory(MemoryStore::new()), options);
        let puma = gitlab.listen(&Address::ANY_PORT)?;
        Ok(Self { gitlab, puma })
    }

    async fn post(&self, path: &str, bearer: Option<&str>, body: String) -> Result<(u16, Value)> {
        let mut client = Client::new(self.puma.address().clone().into(), PATIENCE);
        let mut request = client.request(Method::POST, path);
        if let Some(token) = bearer {
            request = request.header("authorization", format!("Bearer {token}"));
        }
        let response = client.send(request.body(full(body))?).await?;
        let body = serde_json::from_slice(response.body()).unwrap_or_default();
        Ok((response.status().as_u16(), body))
    }

    async fn poll(&self, token: &Token) -> Result<u16> {
        Ok(self.post(POLL_PATH, None, poll_body(token, None)).await?.0)
    }

    async fn list(
        &self,
        bearer: Option<&str>,
        fields: &str,
        after: &Value,
    ) -> Result<(u16, Value)> {
        let query = format!(
            "query($after: String) {{ runners(first: 500, after: $after) {{ \
             count pageInfo {{ hasNextPage endCursor }} nodes {{ {fields} }} }} }}"
        );
        let body = json!({ "query": query, "variables": { "after": after } });
        self.post("/api/graphql", bearer, body.to_string()).await
    }

    async fn values(&self, runners: usize) -> Vec<String> {
        let mut values = Vec::new();
        for token in runner_tokens(runners) {
            values.push(self.gitlab.last_update(&token).await);
        }
        values
    }
}

fn with<T>(mut value: T, change: impl FnOnce(&mut T)) -> T {
    change(&mut value);
    value
}

#[tokio::test]
async fn a_job_ticks_and_is_offered_to_only_the_runners_that_match_it() -> Result<()> {
    let [a, b, c] = [1, 2, 3].map(Tag);
    let runner = |change: fn(&mut Registration)| with([a, b].into(), change);
    let job = |change: fn(&mut Demand)| with(a.into(), change);
    let plain = || runner(|_| {});
    let of_group = || runner(|it| it.scope = Scope::Group(Group(7)));
    let of_project = || runner(|it| it.scope = Scope::Project(Project::default()));
    let protected = || runner(|it| it.is_protected = true);
    for (runner, job, is_match) in [
        (plain(), b.into(), true),
        (plain(), [a, b].into(), true),
        (plain(), [a, c].into(), false),
        (plain(), [].into(), false),
        (runner(|it| it.runs_untagged = true), [].into(), true),
        (runner(|it| it.is_paused = true), a.into(), false),
        (plain(), job(|it| it.is_protected = true), true),
        (protected(), job(|it| it.is_protected = true), true),
        (protected(), a.into(), false),
        (of_group(), job(|it| it.project.group = Group(7)), true),
        (of_group(), a.into(), false),
        (of_project(), a.into(), true),
        (of_project(), job(|it| it.project.number = 1), false),
    ] {
        let (site, token) = (Site::start(Duration::ZERO)?, Token::numbered(0));
        let case = format!("{runner:?} {job:?}");
        site.gitlab.register([token.clone()], runner);
        let before = site.values(1).await;
        site.gitlab.queue_job(job).await;
        assert_eq!(site.values(1).await != before, is_match, "{case}");
        assert_eq!(site.poll(&token).await? == 201, is_match, "{case}");
    }
    Ok(())
}

#[tokio::test]
async fn an_edit_ticks_one_runner_and_changes_what_it_is_offered() -> Result<()> {
    let (site, token) = (Site::start(Duration::ZERO)?, Token::numbered(0));
    site.gitlab.register(runner_tokens(2), Tag(1));
    site.gitlab.queue_job(Tag(2)).await;
    let before = site.values(2).await;
    site.gitlab.edit(&token, |it| *it = Tag(2).into()).await?;
    let after = site.values(2).await;
    assert!(after[0] != before[0] && after[1] == before[1]);
    assert_eq!(site.poll(&token).await?, 201);

    site.gitlab.edit(&token, |it| it.is_paused = true).await?;
    assert_eq!(site.poll(&token).await?, 204);
    assert_eq!(site.gitlab.stats().queue_queries, 1);
    Ok(())
}

#[tokio::test]
async fn several_workers_tick_one_runner_at_a_time_in_changing_orders() -> Result<()> {
    const RUNNERS: usize = 50;
    let site = Site::start(Duration::from_hours(1))?;
    site.gitlab.register(runner_tokens(RUNNERS), Tag::default());
    let mut first_ticked = HashSet::new();
    for _ in 0..10 {
        let before = site.values(RUNNERS).await;
        site.gitlab.queue_job(Tag::default()).await;
        until("a tick", async || site.values(RUNNERS).await != before).await?;
        let after = site.values(RUNNERS).await;
        let ticked: Vec<_> = (0..RUNNERS).filter(|n| after[*n] != before[*n]).collect();
        assert_eq!(ticked.len(), 1);
        first_ticked.extend(ticked);
    }
    assert!(first_ticked.len() > 1);
    Ok(())
}

#[tokio::test]
async fn the_listing_is_paged_and_refuses_with_status_200_too() -> Result<()> {
    let (site, start) = (Site::start(Duration::ZERO)?, &Value::Null);
    site.gitlab.register(runner_tokens(101), Tag(4));
    let (_, first) = site.list(Some(API_TOKEN), "shortSha", start).await?;
    let first = &first["data"]["runners"];
    assert_eq!(first["nodes"][0], json!({ "shortSha": "00000100" }));
    assert_eq!(first["pageInfo"]["hasNextPage"], true);
    let cursor = &first["pageInfo"]["endCursor"];
    let (_, last) = site.list(Some(API_TOKEN), "tagList", cursor).await?;
    let last = &last["data"]["runners"];
    assert_eq!(last["nodes"], json!([{ "tagList": ["tag-4"] }]));
    assert_eq!(last["pageInfo"]["hasNextPage"], false);

    for (bearer, field, expected) in [
        (Some("another"), "paused", 401),
        (None, "paused", 200),
        (Some(API_TOKEN), "publicProjectsMinutesCostFactor", 200),
    ] {
        let (status, body) = site.list(bearer, field, start).await?;
        assert_eq!(status, expected);
        assert!(body["errors"].is_array() && body["data"]["runners"].is_null());
    }
    Ok(())
}

#[tokio::test]
async fn paddock_lists_a_fleet_with_a_token_each_and_shares_its_searches() -> Result<()> {
    const ALIKE: usize = 120;
    let alike = Registration::from([Tag(1), Tag(2)]);
    let mut runners = vec![alike.clone(); ALIKE];
    let of_group = with(alike.clone(), |it| it.scope = Scope::Group(Group(7)));
    let protected = with(alike, |it| it.is_protected = true);
    runners.extend([of_group.clone(), of_group, protected.clone(), protected]);
    runners.push([Tag(1), Tag(3)].into());

    let api_token = ApiTokenFile::new()?;
    let paddock = Pod::launch(paddock_binary()?).config(api_token.setting());
    // Only the runners are fast, so no search that was put off falls due.
    let mut plan = Plan::of(Proxy::Paddock(paddock), Speed::times(10));
    plan.layout.tick_time = Duration::from_millis(1);
    let rig = plan.start_with(&runners).await?;
    let sets = async || rig.pods.census.sum("paddock_listing_sets").await;
    until("three sets", async || sets().await == 3.0).await?;
    let tokens: Vec<_> = runner_tokens(runners.len()).collect();
    let _fleet = rig.parked_fleet(&tokens).await?;

    let (gitlab, before) = (rig.gitlab(), rig.gitlab().stats().queue_queries);
    for job in [Tag(1), Tag(2), Tag(3), Tag(1)] {
        let values = rig.backend.last_updates(&tokens[..ALIKE]).await;
        rig.time_in_queue(&[gitlab.queue_job(job).await]).await?;
        until("the job's last tick", async || {
            let now = rig.backend.last_updates(&tokens[..ALIKE]).await;
            job == Tag(3) || now.iter().zip(&values).all(|(now, then)| now != then)
        })
        .await?;
    }
    // A poll that was not spared parks only after its search.
    rig.wait_for_parked(tokens.len()).await?;
    let searches = gitlab.stats().queue_queries - before;
    assert!(searches < ALIKE as u64, "{searches} searches");
    Ok(())
}
