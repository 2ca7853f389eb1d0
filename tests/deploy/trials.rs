//! How the snippets divide runners: between Paddock and Workhorse, and among several Paddocks.

use std::collections::BTreeSet;

use hyper::Method;
use paddock_bench::{
    Token,
    fleet::{POLL_PATH, poll_body},
    net::{Client, full},
    process::{BalancerKind, Process},
    wait::PATIENCE,
};

use crate::{
    balancers::start_paddock,
    instance::Ports,
    snippets::{Backends, Front, under_both},
    witness::Witness,
};

const RUNNERS: usize = 100;
/// Names the runner to the witness, whether or not the balancer can tell.
const RUNNER: &str = "x-runner";

/// A Paddock with a Puma of its own, so that a test can tell which one a poll went through.
struct Instance {
    ports: Ports,
    puma: Witness,
    process: Process,
}

impl Instance {
    async fn start() -> Self {
        let (ports, puma) = (Ports::reserve(), Witness::start().await);
        let process = start_paddock(&ports, &puma, &[]).await;
        Self {
            ports,
            puma,
            process,
        }
    }
}

/// Each runner polls once, with its token in `token_header` if there is one.
async fn poll_round(front: &Front, token_header: Option<&str>) {
    let mut client = Client::new(front.addr().into(), PATIENCE);
    for token in (0..RUNNERS).map(Token::numbered) {
        let mut request = client
            .request(Method::POST, POLL_PATH)
            .header("content-type", "application/json")
            .header(RUNNER, token.as_str());
        if let Some(name) = token_header {
            request = request.header(name, token.as_str());
        }
        let request = request.body(full(poll_body(&token, None))).unwrap();
        assert_eq!(client.send(request).await.unwrap().status(), 204);
    }
}

/// The runners that `witness` has seen since it was last asked.
fn runners(witness: &Witness) -> BTreeSet<String> {
    let seen = std::mem::take(&mut *witness.seen.lock());
    seen.iter()
        .map(|headers| headers[RUNNER].to_str().unwrap().into())
        .collect()
}

/// Requires `witness` to get a fair part of the runners, and the same part by either header.
async fn assert_steady_share(front: &Front, witness: &Witness) -> BTreeSet<String> {
    poll_round(front, Some("runner-token")).await;
    let share = runners(witness);
    assert!((10..90).contains(&share.len()), "{}", share.len());
    poll_round(front, Some("private-token")).await;
    assert_eq!(runners(witness), share);

    poll_round(front, None).await;
    let tokenless = runners(witness).len();
    assert!((1..RUNNERS).contains(&tokenless), "{tokenless}");
    share
}

async fn a_weight_keeps_each_runner_on_one_side(kind: BalancerKind) {
    let (paddock, workhorse) = (Instance::start().await, Witness::start().await);
    let weighted = async |weight| {
        let backends = Backends {
            paddock: &paddock.ports,
            second_paddock: None,
            workhorse: workhorse.addr,
            weight: Some(weight),
        };
        Front::before(kind, backends).await
    };

    let quarter = assert_steady_share(&weighted(25).await, &paddock.puma).await;
    let most = assert_steady_share(&weighted(70).await, &paddock.puma).await;
    assert!(quarter.len() < RUNNERS / 2 && most.len() > RUNNERS / 2);
    assert!(
        quarter.is_subset(&most),
        "a higher weight took runners back"
    );

    runners(&workhorse);
    poll_round(&weighted(0).await, Some("runner-token")).await;
    assert_eq!((paddock.puma.count(), workhorse.count()), (0, RUNNERS));
}

async fn a_token_stays_on_one_paddock_until_that_one_is_gone(kind: BalancerKind) {
    let (first, second) = (Instance::start().await, Instance::start().await);
    let workhorse = Witness::start().await;
    let backends = Backends {
        paddock: &first.ports,
        second_paddock: Some(&second.ports),
        workhorse: workhorse.addr,
        weight: None,
    };
    let front = Front::before(kind, backends).await;
    assert_steady_share(&front, &first.puma).await;

    first.process.kill().await.unwrap();
    runners(&second.puma);
    poll_round(&front, Some("runner-token")).await;
    assert_eq!((second.puma.count(), workhorse.count()), (RUNNERS, 0));

    second.process.kill().await.unwrap();
    poll_round(&front, Some("runner-token")).await;
    assert_eq!(workhorse.count(), RUNNERS);
}

under_both!(
    a_weight_keeps_each_runner_on_one_side,
    a_token_stays_on_one_paddock_until_that_one_is_gone,
);
