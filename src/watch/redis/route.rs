//! Trying every way that may lead to Redis, so that a dead or wrong one hides no other.

use std::{fmt, io, pin::pin, time::Duration};

use futures_util::{StreamExt, stream::FuturesUnordered};
use tokio::{
    select,
    time::{Instant, sleep, timeout},
};
use tracing::warn;

use crate::{config::Address, net::names, telemetry::Throttle, watch::Fault};

/// How long an attempt has to itself before the next one joins it (RFC 8305, section 5).
const HEAD_START: Duration = Duration::from_millis(250);
/// Some name servers, such as Consul, give a few of a name's addresses at a time. So one that is
/// missing is asked for this often, for as long as the answers come within [`CONFIRMATION`].
const MOST_LOOKUPS: usize = 8;
const CONFIRMATION: Duration = Duration::from_secs(1);

/// One address of a server's name. All connections of a link go to the same one.
#[derive(Clone)]
pub struct Route {
    /// As configured, which is what a certificate must name.
    pub name: Address,
    pub address: Address,
}

impl fmt::Display for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.name == self.address {
            self.name.fmt(f)
        } else {
            write!(f, "{} ({})", self.name, self.address)
        }
    }
}

impl Route {
    /// Resolves when the name has other addresses, and not this one. A failed lookup is no sign
    /// of that.
    pub async fn moved(self, interval: Duration) -> Fault {
        let complaints = Throttle::default();
        loop {
            sleep(interval).await;
            match self.elsewhere(|| names::look_up(&self.name)).await {
                Ok(None) => {}
                Ok(Some(found)) => {
                    return Fault::Moved {
                        name: self.name,
                        from: self.address,
                        to: found,
                    };
                }
                Err(error) => {
                    if let Some(suppressed) = complaints.admit("resolve") {
                        let address = &self.name;
                        warn!(%address, %error, suppressed, "cannot resolve; keeping the last answer");
                    }
                }
            }
        }
    }

    /// Where the name leads now, unless that is still here.
    async fn elsewhere<F>(&self, look_up: impl Fn() -> F) -> io::Result<Option<Vec<Address>>>
    where
        F: Future<Output = io::Result<Vec<Address>>>,
    {
        let (started, mut found) = (Instant::now(), Vec::new());
        for _ in 0..MOST_LOOKUPS {
            found = look_up().await?;
            if found.contains(&self.address) {
                return Ok(None);
            }
            if started.elapsed() >= CONFIRMATION {
                break;
            }
        }
        Ok(Some(found))
    }
}

/// The last answer stands in for a lookup that fails or is slow, so that DNS adds nothing to an
/// outage. If it is out of date, the route is soon found to have [moved](Route::moved).
pub async fn resolve(name: &Address) -> Result<Vec<Route>, Fault> {
    let mut lookup = pin!(names::look_up(name));
    let prompt = timeout(HEAD_START, &mut lookup).await;
    let addresses = match (prompt, names::last_answer(name)) {
        (Ok(Ok(found)), _) | (_, Some(found)) => Ok(found),
        (Ok(Err(error)), None) => Err(error),
        (Err(_), None) => lookup.await,
    };
    let addresses = addresses.map_err(|error| Fault::Unreachable {
        address: name.to_string(),
        error,
    })?;
    let route = |address| Route {
        name: name.clone(),
        address,
    };
    Ok(addresses.into_iter().map(route).collect())
}

/// The first of `attempts` to succeed. Each starts when one fails, or after [`HEAD_START`].
pub async fn first<T>(
    mut waiting: Vec<impl Future<Output = Result<T, Fault>>>,
) -> Result<T, Fault> {
    waiting.reverse();
    let mut running = FuturesUnordered::new();
    let mut faults = Vec::new();
    loop {
        running.extend(waiting.pop());
        select! {
            biased;
            ended = running.next() => match ended {
                Some(Ok(found)) => return Ok(found),
                Some(Err(fault)) => faults.push(fault),
                None => return Err(Fault::Several(faults)),
            },
            () = sleep(HEAD_START), if !waiting.is_empty() => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    fn node(number: u16) -> Address {
        Address::Tcp {
            host: format!("192.0.2.{number}"),
            port: 6379,
        }
    }

    fn route_to(number: u16) -> Route {
        Route {
            name: node(number),
            address: node(number),
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_name_that_gives_its_addresses_in_turns_has_not_moved() {
        let turn = Cell::new(0);
        let look_up = || async { Ok(vec![node(turn.replace(turn.get() + 1) % 4)]) };
        assert_eq!(route_to(3).elsewhere(look_up).await.unwrap(), None);
        assert!(route_to(9).elsewhere(look_up).await.unwrap().is_some());
    }

    #[tokio::test(start_paused = true)]
    async fn a_slow_lookup_is_believed_the_first_time() {
        let (started, delay) = (Instant::now(), Duration::from_secs(5));
        let look_up = || async {
            sleep(delay).await;
            Ok(vec![node(2)])
        };
        let found = route_to(1).elsewhere(look_up).await.unwrap();
        assert_eq!((found, started.elapsed()), (Some(vec![node(2)]), delay));
    }

    async fn attempt(seconds: u64, outcome: Result<u8, Fault>) -> Result<u8, Fault> {
        sleep(Duration::from_secs(seconds)).await;
        outcome
    }

    #[tokio::test(start_paused = true)]
    async fn a_silent_attempt_costs_a_head_start_and_a_failed_one_nothing() {
        let started = Instant::now();
        let attempts = vec![
            attempt(60, Ok(1)),
            attempt(0, Err(Fault::Closed)),
            attempt(0, Ok(3)),
        ];
        assert_eq!(first(attempts).await.unwrap(), 3);
        assert_eq!(started.elapsed(), HEAD_START);
    }

    #[tokio::test(start_paused = true)]
    async fn a_slow_attempt_outlasts_the_failures_after_it() {
        let attempts = vec![attempt(1, Ok(1)), attempt(0, Err(Fault::Closed))];
        assert_eq!(first(attempts).await.unwrap(), 1);
    }

    #[tokio::test(start_paused = true)]
    async fn when_all_fail_each_is_named_and_the_one_that_answered_is_counted() {
        let attempts = vec![
            attempt(0, Err(Fault::Auth("wrong".into()).at("a:1"))),
            attempt(2, Err(Fault::Timeout.at("b:1"))),
        ];
        let fault = first(attempts).await.unwrap_err();
        assert_eq!(fault.cause(), "auth");
        let message = fault.to_string();
        assert!(message.contains("a:1: the login") && message.contains("b:1: no answer"));
    }
}
