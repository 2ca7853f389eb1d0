//! A name with several addresses, of which some lead nowhere or to the wrong server.

use std::{net::SocketAddr, time::Duration};

use paddock_bench::{Token, net::Port, process::Redis};
use tokio::{
    io::copy_bidirectional,
    net::{TcpSocket, TcpStream},
    task::JoinSet,
    time::timeout,
};

use super::{
    findings::Findings,
    rig::{replicate, run},
    sentinel::{PASSWORD, Sentinel},
};
use crate::support::Names;

/// What lies behind one address.
#[derive(Clone, Copy)]
pub enum Way {
    Refuses,
    DropsPackets,
    NeverAnswers,
    To(SocketAddr),
}

/// Checks `config`, in which `NAME` has an address for each of `ways`, in their order.
async fn check(names: &Names, ways: &[Way], config: &str) -> Findings {
    let port = Port::reserve().unwrap();
    let (mut hosts, mut tasks) = (String::new(), JoinSet::new());
    for (host, way) in (2..).zip(ways) {
        let addr = SocketAddr::from(([127, 0, 0, host], port.addr().port()));
        hosts += &format!("{} redis.test\n", addr.ip());
        open(addr, *way, &mut tasks).await;
    }
    let name = format!("redis.test:{}", port.addr().port());
    names.set(&hosts);
    Findings::of_config(&config.replace("NAME", &name)).await
}

pub async fn open(addr: impl Into<SocketAddr>, way: Way, tasks: &mut JoinSet<()>) {
    let addr = addr.into();
    let listen = |backlog| {
        let socket = TcpSocket::new_v4().unwrap();
        socket.set_reuseaddr(true).unwrap();
        socket.bind(addr).unwrap();
        socket.listen(backlog).unwrap()
    };
    match way {
        Way::Refuses => {}
        Way::NeverAnswers => hold(listen(64), tasks),
        // The kernel drops each SYN once the queue is full.
        Way::DropsPackets => {
            hold(listen(1), tasks);
            while let Ok(queued) =
                timeout(Duration::from_millis(100), TcpStream::connect(addr)).await
            {
                hold(queued.unwrap(), tasks);
            }
        }
        Way::To(server) => {
            let listener = listen(64);
            tasks.spawn(async move {
                while let Ok((mut client, _)) = listener.accept().await {
                    let mut server = TcpStream::connect(server).await.unwrap();
                    tokio::spawn(async move { copy_bidirectional(&mut client, &mut server).await });
                }
            });
        }
    }
}

fn hold(socket: impl Send + 'static, tasks: &mut JoinSet<()>) {
    tasks.spawn(async move {
        let _open = socket;
        std::future::pending().await
    });
}

/// So long that only trying the addresses side by side gets past a silent one.
const PATIENT: &str = "redis = { url = 'redis://NAME', timeout = '1h' }";

#[tokio::test]
async fn an_address_that_leads_nowhere_hides_no_other() {
    Names::private(async |names| {
        let redis = Redis::start().await.unwrap();
        let locked = Redis::start_with(["--requirepass", "other"]).await.unwrap();
        let ways = [
            Way::DropsPackets,
            Way::Refuses,
            Way::NeverAnswers,
            Way::To(locked.addr()),
            Way::To(redis.addr()),
        ];
        check(&names, &ways, PATIENT).await.assert_connects();
    })
    .await;
}

#[tokio::test]
async fn when_none_leads_anywhere_each_is_named() {
    Names::private(async |names| {
        let config = "redis = { url = 'redis://NAME', timeout = '1s' }";
        let findings = check(&names, &[Way::DropsPackets, Way::Refuses], config).await;
        for words in ["(127.0.0.2:", "no answer in time", "(127.0.0.3:", "refused"] {
            findings.assert("failed", words);
        }
    })
    .await;
}

#[tokio::test]
async fn a_replica_serves_only_where_the_name_has_no_primary() {
    Names::private(async |names| {
        let (primary, replica) = (Redis::start().await.unwrap(), Redis::start().await.unwrap());
        run::<()>(
            &primary,
            &format!("SET {} a", Token::numbered(1).queue_key()),
        )
        .await;
        replicate(&replica, &primary).await;

        let findings = check(
            &names,
            &[Way::To(replica.addr()), Way::To(primary.addr())],
            PATIENT,
        )
        .await;
        findings.assert_connects();
        assert!(!findings.text.contains("warning"), "{}", findings.text);
        let findings = check(&names, &[Way::To(replica.addr()), Way::Refuses], PATIENT).await;
        findings.assert("warning", "this is a replica");
    })
    .await;
}

#[tokio::test]
async fn one_name_may_stand_for_all_the_sentinels() {
    Names::private(async |names| {
        let (dead, redis) = (Redis::start().await.unwrap(), Redis::start().await.unwrap());
        let (stale, sound) = (
            Sentinel::watching(&dead).await,
            Sentinel::watching(&redis).await,
        );
        dead.stop().await.unwrap();
        let ways = [
            Way::DropsPackets,
            Way::To(stale.port.addr()),
            Way::To(sound.port.addr()),
        ];
        let config = format!(
            "redis.timeout = '1h'\n\
         redis.sentinel = {{ master = 'gitlab', urls = ['redis://{PASSWORD}@NAME'] }}"
        );
        check(&names, &ways, &config).await.assert_connects();
    })
    .await;
}
