//! What happens to each site, and which alerts that must raise.

use std::{ffi::OsString, fs, path::Path, process::Command, time::Duration};

use hyper::StatusCode;
use paddock_bench::{
    Token,
    gitlab::{API_TOKEN, Tag},
    process::Signal,
};
use tokio::net::TcpStream;

use super::{
    prometheus::Prometheus,
    site::{Plan, Site, TAG},
};
use crate::stdout_of;

/// The jobs that are left in the queue of the site `full`.
pub const BACKLOG: usize = 5;

#[derive(Clone, Copy)]
pub enum Event {
    Nothing,
    Jobs,
    SomeJobsStart,
    JobsOnceIdle,
    RollingRestart,
    OnePipeline,
    HoldEveryone,
    MoreJobsThanManagers,
    RailsFails,
    PumaDies,
    RedisDies,
    PodsDie(usize),
    PodIsDeleted,
    UnknownTokens,
    BadSettings,
    ManyConnections,
}

pub struct Drill {
    pub name: &'static str,
    pub plan: Plan,
    pub event: Event,
    /// Without the prefix that all names have.
    pub raises: &'static [&'static str],
    /// Those that are true of the site too, at some moments.
    pub may_raise: &'static [&'static str],
}

fn drill(name: &'static str, plan: Plan, event: Event, raises: &'static [&'static str]) -> Drill {
    Drill {
        name,
        plan,
        event,
        raises,
        may_raise: &[],
    }
}

impl Drill {
    fn or_also(self, may_raise: &'static [&'static str]) -> Self {
        Self { may_raise, ..self }
    }
}

fn plan(change: impl FnOnce(&mut Plan)) -> Plan {
    let mut plan = Plan::default();
    change(&mut plan);
    plan
}

fn api_token(files: &Path, token: &str) -> String {
    fs::write(files.join(token), token).unwrap();
    format!("gitlab.api_token_file = {:?}\n", files.join(token))
}

/// Between them, these give each panel of the dashboard something to draw. `files` is a directory
/// for those that settings name.
pub fn of_jobs(files: &Path) -> Vec<Drill> {
    use Event::*;
    const WAIT: &[&str] = &["JobsWaitWhileIdle"];
    let healthy = plan(|it| {
        (it.pods, it.tokens, it.managers_each) = (3, 3, 4);
        it.settings = api_token(files, API_TOKEN) + "drain.delay = '200ms'\n";
    });
    let hidden = || plan(|it| (it.managers_each, it.hides_agent) = (6, true));
    let lone = plan(|it| (it.tokens, it.managers_each, it.hides_agent) = (6, 1, true));
    let full = plan(|it| {
        it.pods = 3;
        (it.habits.concurrent, it.job_duration) = (1, Duration::from_hours(1));
    });
    let lagging = |seconds| {
        plan(|it| (it.managers_each, it.gitlab.replica_lag) = (12, Duration::from_secs(seconds)))
    };
    let neglected = plan(|it| {
        (it.tokens, it.flags) = (0, short_lived_certificate(files));
        it.settings = api_token(files, "expired");
    });
    let neglect = &[
        "ReloadFailed",
        "ListingFails",
        "CertificateExpiring",
        "NoPolls",
    ];
    vec![
        drill("healthy", healthy, RollingRestart, &[]),
        // Sharing could save nothing in these two, whatever their balancer did.
        drill("lone-runners", lone, SomeJobsStart, &[]),
        drill("one-pipeline", hidden(), OnePipeline, &[]),
        drill("held", hidden(), HoldEveryone, &[]),
        drill("full", full, MoreJobsThanManagers, &[]),
        drill("agent-is-hidden", hidden(), Jobs, &["SharingSavesNothing"]),
        drill("replica-is-stuck", lagging(3600), JobsOnceIdle, WAIT),
        drill("replica-lags", lagging(7), SomeJobsStart, WAIT),
        drill("rails-fails", Plan::default(), RailsFails, &["RailsErrors"]).or_also(WAIT),
        drill("puma-dies", Plan::default(), PumaDies, &["PollsFailing"]).or_also(WAIT),
        drill("neglected", neglected, BadSettings, neglect),
    ]
}

pub fn of_servers() -> Vec<Drill> {
    use Event::*;
    let pods = |count| plan(|it| it.pods = count);
    let astray = plan(|it| it.has_wrong_redis = true);
    let doubled = plan(|it| it.has_parking_upstream = true);
    let crowded = plan(|it| {
        it.tokens = 0;
        it.settings = "limits.connections = 20\ntimeouts.header = '5m'\n".into();
    });
    let slow = plan(|it| {
        (it.tokens, it.managers_each) = (16, 1);
        it.gitlab.query_latency = Duration::from_millis(500);
        it.settings = "gate = { concurrency = 1, wait = '2s' }\n".into();
    });
    let impatient = |hand_back: bool| {
        plan(|it| {
            it.habits.hang_up_within = Some(Duration::from_millis(500));
            it.gitlab.query_latency = Duration::from_secs(1);
            it.settings = format!("poll.hand_back = {hand_back}\n");
        })
    };
    vec![
        drill("two-of-five-die", pods(5), PodsDie(2), &["PodsLost"]),
        drill("pod-is-deleted", pods(3), PodIsDeleted, &["PodsLost"]),
        drill("all-die", pods(1), PodsDie(1), &["Down"]),
        // GitLab has lost that Redis too.
        drill("redis-dies", pods(1), RedisDies, &["RedisAway"])
            .or_also(&["RailsErrors", "NoPolls"]),
        drill("wrong-redis", astray, Nothing, &["WrongRedis"]),
        drill("upstream-parks", doubled, Jobs, &["UpstreamParksPolls"]),
        drill(
            "crowded",
            crowded,
            ManyConnections,
            &["NearConnectionLimit", "NoPolls"],
        ),
        drill("puma-is-slow", slow, Jobs, &["Shedding", "PumaSaturated"]),
        drill(
            "unknown-tokens",
            pods(1),
            UnknownTokens,
            &["RunnersRefused"],
        ),
        drill(
            "jobs-are-stuck",
            impatient(false),
            Jobs,
            &["UndeliveredJobs"],
        ),
        // A job counts as undelivered a moment before it counts as handed back.
        drill("jobs-go-back", impatient(true), Jobs, &["JobsHandedBack"])
            .or_also(&["UndeliveredJobs"]),
    ]
}

/// The flags that serve one.
fn short_lived_certificate(files: &Path) -> Vec<OsString> {
    let (cert, key) = (files.join("tls.crt"), files.join("tls.key"));
    stdout_of(
        Command::new("openssl")
            .args([
                "req",
                "-config",
                "/dev/null",
                "-x509",
                "-nodes",
                "-days",
                "2",
            ])
            .args(["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"])
            .args([
                "-subj",
                "/CN=paddock",
                "-addext",
                "subjectAltName=DNS:paddock",
            ])
            .args(["-out".as_ref(), cert.as_os_str()])
            .args(["-keyout".as_ref(), key.as_os_str()]),
    );
    vec![
        "--tls-cert".into(),
        cert.into(),
        "--tls-key".into(),
        key.into(),
    ]
}

impl Event {
    /// For a site that must stay quiet, returns once Prometheus has seen what might have misled it.
    pub async fn happen(self, site: &mut Site, prometheus: &Prometheus) {
        let here = format!("namespace={:?}", site.name);
        let has_idle = format!("sum(paddock_set_idle_managers{{{here}}}) > 0");
        let has_long_backlog =
            format!("min(min_over_time(paddock_set_backlog{{{here}}}[14s])) > 0");
        match self {
            Self::Nothing => {}
            Self::Jobs => site.feed(),
            Self::JobsOnceIdle => {
                prometheus.until(&has_idle).await;
                site.feed();
            }
            Self::SomeJobsStart => {
                prometheus.until(&has_idle).await;
                site.feed();
                let have_started = format!("sum(paddock_set_jobs_total{{{here}}}) >= 8");
                prometheus.until(&have_started).await;
            }
            Self::RollingRestart => {
                site.feed();
                roll(site, prometheus).await;
                let is_saving = format!("sum(paddock_searches_spared_total{{{here}}}) > 0");
                prometheus.until(&is_saving).await;
            }
            Self::OnePipeline => {
                prometheus.until(&has_idle).await;
                for _ in 0..3 {
                    site.gitlab.queue_job(TAG).await;
                }
                let are_taken = format!("sum(paddock_set_jobs_total{{{here}}}) == 3");
                prometheus.until(&are_taken).await;
            }
            Self::HoldEveryone => {
                prometheus.until(&has_idle).await;
                site.add_settings("rules = [{ hold = true }]\n");
                let is_held = format!("paddock_config_reloads_total{{{here}, result='ok'}} > 0");
                prometheus.until(&is_held).await;
                site.feed();
                prometheus.until(&has_long_backlog).await;
            }
            Self::MoreJobsThanManagers => {
                prometheus.until(&has_idle).await;
                // One by one, since a job that is ticked during a search may be counted twice.
                for busy in 1..=site.fleets[0].managers().len() {
                    site.gitlab.queue_job(TAG).await;
                    let is_taken = format!("sum(paddock_set_jobs_total{{{here}}}) == {busy}");
                    prometheus.until(&is_taken).await;
                }
                for _ in 0..BACKLOG {
                    site.gitlab.queue_job(TAG).await;
                }
                // Another set's idle managers are no help to these jobs.
                site.gitlab.register([Token::numbered(1)], Tag(1));
                site.add_runners(vec![Token::numbered(1); 2]);
                let set = has_long_backlog.replace('}', ", set='00000000'}");
                prometheus.until(&set).await;
            }
            Self::RailsFails => {
                let puma = site.puma.as_ref().unwrap();
                puma.fail_with(StatusCode::INTERNAL_SERVER_ERROR);
                site.feed();
            }
            Self::PumaDies => {
                site.puma.take().unwrap().crash().await;
                site.feed();
            }
            Self::RedisDies => site.redis.stop().await.unwrap(),
            Self::PodsDie(count) => {
                for _ in 0..count {
                    site.withdraw_pod().await;
                }
            }
            Self::PodIsDeleted => {
                let pod = site.withdraw_pod().await;
                prometheus.set_targets(site.name, &site.targets());
                // It outlives its target, so that no scrape of it ever fails.
                prometheus.until(&format!("count(up{{{here}}}) == 2")).await;
                drop(pod);
            }
            Self::UnknownTokens => site.add_runners((100..130).map(Token::numbered)),
            Self::BadSettings => site.add_settings("no_such_setting = 1\n"),
            Self::ManyConnections => {
                for _ in 0..18 {
                    let connection = TcpStream::connect(site.pods[0].addr()).await;
                    site.connections.push(connection.unwrap());
                }
            }
        }
    }
}

/// As the chart's Deployment does it: a pod is stopped once its successor has been up for a while.
async fn roll(site: &mut Site, prometheus: &Prometheus) {
    for _ in 0..site.pods.len() {
        let successor = site.add_pod().await.admin_addr();
        prometheus.set_targets(site.name, &site.targets());
        let is_scraped = format!(
            "up{{namespace={:?}, instance='{successor}'}} == 1",
            site.name
        );
        prometheus.until(&is_scraped).await;

        let old = site.withdraw_pod().await;
        old.process().signal(Signal::TERM);
        assert!(old.process().exited().await.unwrap().success());
        prometheus.set_targets(site.name, &site.targets());
    }
}
