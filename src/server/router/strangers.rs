//! Names the balancers that `trusted_proxies` leaves out. GitLab takes such a balancer's address
//! for that of every runner behind it, and fails the jobs of groups with an IP allow-list.

use std::{net::IpAddr, time::Duration};

use parking_lot::Mutex;
use tokio::time::Instant;
use tracing::warn;

/// In each period a peer is named once, and only so many are named.
const PERIOD: Duration = Duration::from_secs(3600);
const MOST_NAMED: usize = 64;

#[derive(Default)]
pub struct Strangers(Mutex<Vec<(IpAddr, Instant)>>);

impl Strangers {
    /// For an untrusted peer whose poll says that it came from another client.
    pub fn report(&self, peer: IpAddr) {
        if self.is_news(peer) {
            warn!(
                %peer,
                "a peer that is not in trusted_proxies forwards polls, so GitLab sees its address \
                 for every runner behind it; if it is your balancer, add it to trusted_proxies \
                 (Workhorse's trusted_cidrs_for_x_forwarded_for)",
            );
        }
    }

    fn is_news(&self, peer: IpAddr) -> bool {
        let (mut named, now) = (self.0.lock(), Instant::now());
        named.retain(|(_, at)| now < *at + PERIOD);
        let is_news = named.len() < MOST_NAMED && named.iter().all(|(ip, _)| *ip != peer);
        if is_news {
            named.push((peer, now));
        }
        is_news
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_peer_is_named_once_in_a_period_and_a_crowd_only_in_part() {
        let strangers = Strangers::default();
        let peers = || (0..=255).flat_map(|host| [IpAddr::from([192, 0, 2, host]); 2]);
        for _ in 0..2 {
            let named: Vec<_> = peers().filter(|peer| strangers.is_news(*peer)).collect();
            assert!(named.into_iter().eq(peers().step_by(2).take(MOST_NAMED)));
            tokio::time::advance(PERIOD).await;
        }
    }
}
