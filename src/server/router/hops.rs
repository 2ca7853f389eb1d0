//! The hops that a request has made, in the spellings that balancers use.

use std::net::{IpAddr, Ipv6Addr};

use hyper::{
    HeaderMap,
    header::{FORWARDED, HeaderName},
};

use crate::upstream::headers::members;

pub const FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
const REAL_IP: HeaderName = HeaderName::from_static("x-real-ip");
static NAMES: [HeaderName; 3] = [FORWARDED_FOR, REAL_IP, FORWARDED];

pub enum Hop {
    Ip(IpAddr),
    /// A Unix socket, which nginx writes as `unix:` and Go as `@`.
    Socket,
    Unreadable,
}

pub fn are_named(headers: &HeaderMap) -> bool {
    NAMES.iter().any(|name| headers.contains_key(name))
}

/// The hops that `peer` names, nearest first.
pub fn read(headers: &HeaderMap, peer: Option<IpAddr>) -> impl Iterator<Item = Hop> {
    // Balancers pass on the headers that they do not write, so the others may be a client's
    // own claim. They are read only where the client would otherwise count as loopback.
    let is_local = peer.is_none_or(|ip| ip.is_loopback());
    let name = NAMES
        .clone()
        .into_iter()
        .take(if is_local { 3 } else { 1 })
        .find(|name| headers.contains_key(name));
    let (is_present, is_standard) = (name.is_some(), name == Some(FORWARDED));
    let mut hops = members(headers, name.unwrap_or(FORWARDED_FOR))
        .map(|member| str::from_utf8(member).unwrap_or("unknown"))
        .map(move |member| if is_standard { node(member) } else { member })
        .flat_map(str::split_ascii_whitespace)
        .rev()
        .map(Hop::parse)
        .peekable();
    let is_blank = is_present && hops.peek().is_none();
    hops.chain(is_blank.then_some(Hop::Unreadable))
}

/// The `for` parameter of one element of `Forwarded` (RFC 7239, section 5.2).
fn node(element: &str) -> &str {
    element
        .split(';')
        .filter_map(|pair| pair.trim().split_once('='))
        .find(|(name, value)| name.eq_ignore_ascii_case("for") && !value.is_empty())
        .map_or("unknown", |(_, value)| value)
}

impl Hop {
    fn parse(text: &str) -> Self {
        let text = text.trim_matches('"');
        if text.starts_with("unix:") || text == "@" {
            return Self::Socket;
        }
        // Azure adds a port to an IPv6 address without brackets, so the whole is tried first.
        let without_port = || {
            let (host, port) = text.rsplit_once(':')?;
            port.parse::<u16>().ok().and(address(host))
        };
        address(text)
            .or_else(without_port)
            .map_or(Self::Unreadable, |ip| Self::Ip(ip.to_canonical()))
    }
}

fn address(host: &str) -> Option<IpAddr> {
    let bare = match host.strip_prefix('[') {
        Some(rest) => rest.strip_suffix(']')?,
        None => host,
    };
    match bare.split_once('%') {
        Some((ip, _zone)) => ip.parse::<Ipv6Addr>().ok().map(IpAddr::from),
        None => bare.parse().ok(),
    }
}
