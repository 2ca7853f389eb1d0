//! Three pods behind HAProxy, and the one command that answers each page.

use std::{num::NonZeroUsize, time::Duration};

use anyhow::Result;
use hyper::StatusCode;
use paddock_bench::{
    Token,
    fleet::{self, Fleet, Habits},
    gitlab::{ApiTokenFile, Registration, Tag},
    process::{Pod, Signal, paddock_binary},
    rig::{Layout, Plan, Proxy, Rig, Speed},
    wait::{self, PATIENCE},
};
use serde_json::{Value, json};
use tokio::{process::Command, time::sleep};

const SPEED: Speed = Speed::times(20);

/// What a command printed, and its exit status.
#[derive(Debug, Default)]
struct Screen {
    text: String,
    code: Option<i32>,
}

/// Runs commands as in a pod of the chart, which has no flag to give.
struct OnCall {
    peers: String,
}

impl OnCall {
    async fn run(&self, args: &[&str]) -> Screen {
        let mut command = Command::new(paddock_binary().unwrap());
        command.args(args).env("PADDOCK_ADMIN_PEERS", &self.peers);
        let output = command.output().await.unwrap();
        Screen {
            text: String::from_utf8([output.stdout, output.stderr].concat()).unwrap(),
            code: output.status.code(),
        }
    }

    async fn json(&self, args: &[&str]) -> Value {
        let screen = self.run(&[args, &["--json"]].concat()).await;
        screen.text.parse().expect(&screen.text)
    }

    /// Repeats the command until it says all of `words`.
    async fn sees(&self, args: &[&str], words: &[&str]) -> Screen {
        let mut screen = Screen::default();
        let has_come = wait::within(PATIENCE * 2, "the words", async || {
            sleep(Duration::from_millis(100)).await;
            screen = self.run(args).await;
            words.iter().all(|words| screen.text.contains(words))
        });
        assert!(has_come.await.is_ok(), "no {words:?} in:\n{}", screen.text);
        screen
    }
}

/// Processes with one worker for their `entries`, whose jobs outlast the test.
fn start(rig: &Rig, runners: &[usize], entries: usize) -> Fleet {
    let options = fleet::Options {
        check_interval: SPEED.check_interval(),
        job_duration: Duration::from_hours(1),
    };
    let habits = Habits {
        concurrent: 1,
        entries: NonZeroUsize::new(entries).unwrap(),
        ..Habits::default()
    };
    let tokens = runners.iter().copied().map(Token::numbered);
    Fleet::start_with(rig.pods.target(), tokens, options, habits)
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn one_command_answers_each_page() -> Result<()> {
    let api_token = ApiTokenFile::new()?;
    let rule = "rules = [{ token = '00000002', hold = true }]\n";
    let config = SPEED.paddock_config() + &api_token.setting() + rule;
    let plan = Plan {
        pods: 3,
        layout: Layout {
            sentinel: true,
            ..Layout::default()
        },
        ..Plan::of(
            Proxy::Paddock(Pod::launch(paddock_binary()?).config(config)),
            SPEED,
        )
    };
    // A set of two, a runner that is held, one that will die, a busy token, one never started, and
    // two that share a process.
    let registrations = [0, 0, 1, 2, 3, 4, 5, 6].map(|tag| Registration::from(Tag(tag)));
    let mut rig = plan.start_with(&registrations).await?;
    let pods = rig
        .pods
        .serving
        .iter()
        .map(|pod| pod.admin_addr().to_string());
    let on_call = OnCall {
        peers: pods.collect::<Vec<_>>().join(","),
    };
    for pod in &rig.pods.serving {
        let has_listed =
            async || pod.metrics().await.unwrap().sum("paddock_listing_up", &[]) == 1.0;
        wait::until("the listing", has_listed).await?;
    }
    let (_living, dying) = (start(&rig, &[0, 1, 2, 4, 4, 4], 1), start(&rig, &[3], 1));
    let _pair = start(&rig, &[6, 7], 2);

    on_call
        .sees(&["runners"], &["9 managers: 1 held, 8 idle"])
        .await;
    let first_redis = rig.backend.redis.addr();
    let in_use = format!("{first_redis} (primary) on 3 pods");
    let well = [
        "No problem found",
        &in_use,
        "1. hold: token 00000002",
        "instance [tag-0]",
    ];
    assert_eq!(on_call.sees(&["status"], &well).await.code, Some(0));
    dying.vanish();

    on_call
        .sees(
            &["runners", "#3"],
            &["held by rule 1", "Simulated runner 3"],
        )
        .await;
    on_call
        .sees(
            &["runners", "simulated runner 6"],
            &["no poll has come from it"],
        )
        .await;

    for _ in 0..5 {
        rig.gitlab().queue_job(Tag(0)).await;
    }
    rig.gitlab().queue_job(Tag(5)).await;
    let short = [
        "instance [tag-0] has no idle manager, and a backlog of up to",
        "for 3 jobs",
    ];
    let screen = on_call.sees(&["status"], &short).await;
    let mut sets = screen
        .text
        .lines()
        .skip_while(|line| !line.starts_with("SET"));
    let worst = sets.nth(1).unwrap();
    assert!(worst.starts_with("instance [tag-0]") && worst.ends_with("NO CAPACITY"));
    assert_eq!(screen.code, Some(1));
    on_call
        .sees(
            &["runners", "tag-0"],
            &["2 runners with 2 managers: 2 busy."],
        )
        .await;
    on_call
        .sees(&["runners", "--job", "1"], &["delivered", "busy for"])
        .await;
    on_call
        .sees(&["runners", "--job", "5"], &["If it is pending"])
        .await;

    rig.backend.endpoints[0].fail_with(StatusCode::INTERNAL_SERVER_ERROR);
    rig.gitlab().tick(&[Token::numbered(4)]).await?;
    on_call
        .sees(&["status"], &["Rails is failing: polls have got 500"])
        .await;
    let problems = &on_call.json(&["status"]).await["problems"];
    assert_eq!(problems[0]["kind"], "rails-failing");
    rig.backend.endpoints[0].recover();
    on_call.sees(&["status"], &["or has just recovered"]).await;

    let backend = &mut rig.backend;
    let sentinel = backend.sentinel.as_mut().unwrap();
    sentinel.fail_over(&mut backend.redis).await?;
    backend.gitlab.follow_redis(&backend.redis.url()).await?;
    let in_use = format!("{} (primary) on 3 pods", backend.redis.addr());
    let change = format!("It changed from {first_redis}");
    on_call
        .sees(&["status"], &[&in_use, &change, "The last gap"])
        .await;

    on_call
        .sees(
            &["runners", "tag-2"],
            &["1 silent", "It is dead or cut off"],
        )
        .await;
    on_call
        .sees(&["runners", "tag-6"], &["1 silent", "but busy as 00000006"])
        .await;
    let states = &on_call.json(&["runners"]).await["states"];
    assert_eq!(
        *states,
        json!({"held": 1, "idle": 3, "busy": 3, "silent": 2})
    );

    for (killed, pod) in (1..).zip(&rig.pods.serving) {
        pod.process().signal(Signal::KILL);
        pod.process().exited().await?;
        let screen = on_call.run(&["status"]).await;
        assert!(
            screen.text.contains(&pod.admin_addr().to_string()),
            "{screen:?}"
        );
        assert!(screen.text.contains("No answer"), "{screen:?}");
        assert_eq!(screen.code, Some(if killed < 3 { 1 } else { 3 }));
    }
    Ok(())
}
