//! How the snippets divide runners: between Paddock and Workhorse, and among several Paddocks.

use std::collections::BTreeSet;

use hyper::Method;
use paddock_bench::{
    Token,
    fleet::{POLL_PATH, poll_body},
    net::{Client, full},
    process::Process,
    wait::PATIENCE,
};

use crate::{
    balancers::start_paddock,
    instance::Ports,
    snippets::{Backends, Balancer, Front, under},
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
    poll_as(front, token_header, (0..RUNNERS).map(Token::numbered)).await;
}

async fn poll_as(front: &Front, token_header: Option<&str>, tokens: impl Iterator<Item = Token>) {
    let mut client = Client::new(front.addr().into(), PATIENCE);
    for token in tokens {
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

async fn a_weight_keeps_each_runner_on_one_side(kind: Balancer) {
    let (paddock, workhorse) = (Instance::start().await, Witness::start().await);
    let weighted = async |weight| {
        let backends = Backends {
            weight: Some(weight),
            ..Backends::new(&paddock.ports, workhorse.addr)
        };
        Front::start(kind, backends).await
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

async fn a_token_stays_on_one_paddock_until_that_one_is_gone(kind: Balancer) {
    let (first, second) = (Instance::start().await, Instance::start().await);
    let workhorse = Witness::start().await;
    let backends = Backends {
        second_paddock: Some(&second.ports),
        ..Backends::new(&first.ports, workhorse.addr)
    };
    let front = Front::start(kind, backends).await;
    assert_steady_share(&front, &first.puma).await;

    first.process.kill().await.unwrap();
    runners(&second.puma);
    poll_round(&front, Some("runner-token")).await;
    assert_eq!((second.puma.count(), workhorse.count()), (RUNNERS, 0));

    second.process.kill().await.unwrap();
    poll_round(&front, Some("runner-token")).await;
    assert_eq!(workhorse.count(), RUNNERS);
}

async fn only_the_named_runners_move_and_they_fall_back(kind: Balancer) {
    let (paddock, workhorse) = (Instance::start().await, Witness::start().await);
    let backends = Backends {
        // As GitLab shows one, as the runner's log does, and one that looks like a flag.
        named: &["-iAb_d12", "AbCd1234", "EfGh56789"],
        ..Backends::new(&paddock.ports, workhorse.addr)
    };
    let front = Front::start(kind, backends).await;
    let tokens = |starts: &[&str]| -> BTreeSet<String> {
        let prefixes = ["", "glrt-", "glrtr-", "glrt-t2_", "GR1348941", "acme-glrt-"];
        let with_each = |start| prefixes.map(|prefix| format!("{prefix}{start}restOfTheSecret.01"));
        starts.iter().flat_map(with_each).collect()
    };
    let named = tokens(backends.named);
    let others = tokens(&["AbCd1235", "abcd1234", "xAbCd1234", "EfGh56780"]);
    let everyone = || named.union(&others).map(|token| Token::from(&**token));

    poll_as(&front, Some("runner-token"), everyone()).await;
    assert_eq!(runners(&paddock.puma), named);
    assert_eq!(runners(&workhorse), others);

    poll_as(&front, None, everyone()).await;
    assert_eq!(runners(&workhorse), &named | &others);

    paddock.process.kill().await.unwrap();
    poll_as(&front, Some("runner-token"), everyone()).await;
    assert_eq!(runners(&workhorse), &named | &others);
}

under!([nginx, haproxy, traefik]: only_the_named_runners_move_and_they_fall_back);

// Traefik cannot hash a header.
under!([nginx, haproxy]:
    a_weight_keeps_each_runner_on_one_side,
    a_token_stays_on_one_paddock_until_that_one_is_gone,
);
