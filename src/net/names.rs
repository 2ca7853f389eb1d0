//! Looking names up, for as long as the system's resolver takes.
//!
//! A lookup cannot be cancelled, and the resolver has limits of its own: with a silent name server
//! it answers after 5 s or more. So none is set here. Whoever wants a name that is being looked up
//! waits for that lookup, which keeps them from piling up.

use std::{
    collections::BTreeMap,
    io,
    net::{IpAddr, SocketAddr, ToSocketAddrs},
    sync::Arc,
    thread,
};

use futures_util::{FutureExt, future::Shared};
use indexmap::IndexSet;
use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::config::Address;

/// One for the process, as the resolver is. It holds the hosts that settings and Sentinels name.
static HOSTS: Mutex<BTreeMap<String, Host>> = Mutex::new(BTreeMap::new());

type Answer = Result<Vec<String>, Arc<io::Error>>;
type Lookup = Shared<oneshot::Receiver<Answer>>;

#[derive(Default)]
struct Host {
    lookup: Option<Lookup>,
    last_answer: Option<Vec<String>>,
}

/// The addresses of `name`, in the resolver's order. An address stands for itself.
pub async fn look_up(name: &Address) -> io::Result<Vec<Address>> {
    match name {
        Address::Tcp { host, port } if host.parse::<IpAddr>().is_err() => {
            let answer = join_lookup(host)?.await.map_err(io::Error::other)?;
            Ok(with_port(answer.map_err(io::Error::other)?, *port))
        }
        address => Ok(vec![address.clone()]),
    }
}

/// What the last lookup of `name` to succeed found, whether or not anyone waited for it.
pub fn last_answer(name: &Address) -> Option<Vec<Address>> {
    let Address::Tcp { host, port } = name else {
        return None;
    };
    let ips = HOSTS.lock().get(host)?.last_answer.clone()?;
    Some(with_port(ips, *port))
}

fn join_lookup(name: &str) -> io::Result<Lookup> {
    let mut hosts = HOSTS.lock();
    let host = hosts.entry(name.into()).or_default();
    if let Some(lookup) = &host.lookup {
        return Ok(lookup.clone());
    }
    let (name, (answered, lookup)) = (name.to_owned(), oneshot::channel());
    // Not one of the runtime's threads, since its shutdown waits for those.
    thread::Builder::new()
        .name("lookup".into())
        .spawn(move || {
            let answer = ask_resolver(&name);
            let mut hosts = HOSTS.lock();
            let host = hosts.entry(name).or_default();
            host.lookup = None;
            host.last_answer = answer.clone().ok().or(host.last_answer.take());
            let _ = answered.send(answer);
        })?;
    Ok(host.lookup.insert(lookup.shared()).clone())
}

fn ask_resolver(host: &str) -> Answer {
    let ip = |addr| match addr {
        SocketAddr::V6(v6) if v6.scope_id() != 0 => format!("{}%{}", v6.ip(), v6.scope_id()),
        _ => addr.ip().to_string(),
    };
    let distinct: IndexSet<_> = (host, 0).to_socket_addrs()?.map(ip).collect();
    Ok(distinct.into_iter().collect())
}

fn with_port(ips: Vec<String>, port: u16) -> Vec<Address> {
    let address = |host| Address::Tcp { host, port };
    ips.into_iter().map(address).collect()
}
