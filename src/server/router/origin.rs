//! Who sent a request, as far as that can be believed, and telling the upstream.

use std::{
    fmt::Write,
    net::{IpAddr, Ipv4Addr, SocketAddr},
};

use hyper::{
    HeaderMap,
    header::{HeaderName, HeaderValue},
};

use super::hops::{self, FORWARDED_FOR, Hop};
use crate::{
    config::Network,
    upstream::headers::{names_origin, remove_where},
};

const FORWARDED_PROTO: HeaderName = HeaderName::from_static("x-forwarded-proto");
const REQUEST_ID: HeaderName = HeaderName::from_static("x-request-id");
const LONGEST_ID: usize = 128;

/// Stands for a client that has no address. Left out, it would be taken for the next hop,
/// which is often loopback.
const UNKNOWN_CLIENT: IpAddr = IpAddr::V4(Ipv4Addr::UNSPECIFIED);

/// The other end of a connection.
#[derive(Clone, Copy)]
pub struct Peer {
    /// `None` on a Unix socket. It must not become 127.0.0.1, which GitLab's allowlists let in.
    ip: Option<IpAddr>,
    port: u16,
    is_tls: bool,
    pub is_trusted: bool,
    /// Past the connection limit.
    pub is_refused: bool,
}

pub struct Trust(Vec<Network>);

pub struct Origin {
    pub client: Option<IpAddr>,
    /// Zero unless the client is the peer itself.
    pub port: u16,
    /// The peer, if it names a client of its own and is not believed.
    pub disbelieved: Option<IpAddr>,
    /// The client and each hop after it, without the peer. The nearest is first.
    hops: Vec<IpAddr>,
    proto: HeaderValue,
    id: HeaderValue,
}

/// Which addresses the upstream is given.
#[derive(Clone, Copy, PartialEq)]
pub enum Listing {
    /// For Rails, which takes the last address that its own settings do not trust.
    Client,
    /// For Workhorse, which finds the client in the list as it would without Paddock.
    Hops,
}

impl Trust {
    pub fn new(networks: &[Network]) -> Self {
        Self(networks.into())
    }

    fn includes(&self, ip: IpAddr) -> bool {
        ip.is_loopback() || self.0.iter().any(|network| network.0.contains(&ip))
    }

    pub fn peer(&self, addr: Option<SocketAddr>, is_tls: bool, is_refused: bool) -> Peer {
        let (ip, port) = (
            addr.map(|addr| addr.ip().to_canonical()),
            addr.map_or(0, |addr| addr.port()),
        );
        Peer {
            ip,
            port,
            is_tls,
            is_trusted: ip.is_none_or(|ip| self.includes(ip)),
            is_refused,
        }
    }

    /// A connection outlives a reload, so its peer is judged anew for each request.
    pub fn review(&self, peer: &Peer) -> Peer {
        let is_trusted = peer.ip.is_none_or(|ip| self.includes(ip));
        Peer {
            is_trusted,
            ..*peer
        }
    }

    pub fn identify(&self, headers: &HeaderMap, peer: &Peer) -> Origin {
        // From the right, up to the first address that is not trusted: that is the client.
        // What stands to its left is the client's own claim, and is not passed on.
        let mut hops = Vec::new();
        if peer.is_trusted {
            let mut named = hops::read(headers, peer.ip).peekable();
            while let Some(hop) = named.next() {
                let ip = match hop {
                    Hop::Ip(ip) => ip,
                    Hop::Socket if named.peek().is_some() => continue,
                    Hop::Socket | Hop::Unreadable => UNKNOWN_CLIENT,
                };
                hops.push(ip);
                if ip == UNKNOWN_CLIENT || !self.includes(ip) {
                    break;
                }
            }
        }
        let believed = |name| headers.get(name).filter(|_| peer.is_trusted);
        let own_proto = HeaderValue::from_static(if peer.is_tls { "https" } else { "http" });
        Origin {
            client: hops.last().copied().or(peer.ip),
            port: if hops.is_empty() { peer.port } else { 0 },
            disbelieved: (peer.ip).filter(|_| !peer.is_trusted && hops::are_named(headers)),
            hops,
            proto: believed(FORWARDED_PROTO).cloned().unwrap_or(own_proto),
            id: believed(REQUEST_ID)
                .filter(|id| is_plain(id))
                .cloned()
                .unwrap_or_else(new_id),
        }
    }
}

impl Origin {
    pub fn id(&self) -> &str {
        self.id.to_str().unwrap_or_default()
    }

    pub fn write_to(self, headers: &mut HeaderMap, peer: &Peer, listing: Listing) {
        remove_where(headers, |_, name| {
            // No balancer spells these with underscores, but Rack would read them as the real ones.
            let is_false = names_origin(name) && (!peer.is_trusted || name.contains('_'));
            let is_rival = matches!(name, "forwarded" | "x-real-ip" | "client-ip");
            is_false || (is_rival && listing == Listing::Client)
        });
        let listed = match listing {
            Listing::Client => list(self.client.into_iter()),
            Listing::Hops => list(self.hops.into_iter().rev().chain(peer.ip)),
        };
        match listed {
            Some(listed) => headers.insert(FORWARDED_FOR, listed),
            None => headers.remove(FORWARDED_FOR),
        };
        headers.insert(FORWARDED_PROTO, self.proto);
        headers.insert(REQUEST_ID, self.id);
    }
}

fn list(hops: impl Iterator<Item = IpAddr>) -> Option<HeaderValue> {
    let mut text = String::with_capacity(48);
    for ip in hops {
        if !text.is_empty() {
            text.push_str(", ");
        }
        match ip {
            // `Display` takes five times as long.
            IpAddr::V4(ip) => {
                for octet in ip.octets() {
                    text.push_str(itoa::Buffer::new().format(octet));
                    text.push('.');
                }
                text.pop();
            }
            IpAddr::V6(ip) => write!(text, "{ip}").ok()?,
        }
    }
    Some(text).filter(|text| !text.is_empty())?.try_into().ok()
}

fn is_plain(id: &HeaderValue) -> bool {
    let is_allowed = |byte: &u8| byte.is_ascii_alphanumeric() || b"-_.:=".contains(byte);
    (1..=LONGEST_ID).contains(&id.len()) && id.as_bytes().iter().all(is_allowed)
}

fn new_id() -> HeaderValue {
    let digit = |bits: u8| b"0123456789abcdef"[usize::from(bits & 15)];
    let bytes = fastrand::u128(..).to_le_bytes();
    let id = bytes.map(|byte| [digit(byte >> 4), digit(byte)]);
    HeaderValue::from_bytes(id.as_flattened()).expect("hexadecimal digits are a valid header value")
}

/// Takes header lines from a balancer on loopback. Whatever they claim, the upstream is told only
/// addresses, and the one that the balancer appended outweighs all before it.
#[cfg(any(test, fuzzing))]
pub fn fuzz(lines: &[u8]) {
    let field = |line: &[u8]| {
        let (name, value) = line.split_at(line.iter().position(|byte| *byte == b':')?);
        let name = HeaderName::from_bytes(name).ok()?;
        Some((name, HeaderValue::from_bytes(&value[1..]).ok()?))
    };
    let sent: HeaderMap = lines
        .split(|byte| *byte == b'\n')
        .filter_map(field)
        .collect();
    let trust = Trust::new(&[]);
    let peer = trust.peer(Some((Ipv4Addr::LOCALHOST, 1).into()), false, false);

    let (origin, mut passed) = (trust.identify(&sent, &peer), sent.clone());
    let client = origin.client;
    origin.write_to(&mut passed, &peer, Listing::Hops);
    let chain = passed[FORWARDED_FOR].to_str().unwrap().split(", ");
    let chain: Vec<IpAddr> = chain.map(|hop| hop.parse().unwrap()).collect();
    assert_eq!(chain.first().copied(), client);
    assert!(chain[1..].iter().all(IpAddr::is_loopback));
    assert!(is_plain(&passed[REQUEST_ID]));

    let mut appended = sent;
    let claim = appended.remove(FORWARDED_FOR);
    let line = [
        claim.as_ref().map_or(&[][..], AsRef::as_ref),
        b", 192.0.2.1",
    ]
    .concat();
    appended.insert(FORWARDED_FOR, line.try_into().unwrap());
    let client = trust.identify(&appended, &peer).client;
    assert_eq!(client, Some([192, 0, 2, 1].into()));
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn forwarded(peer: Option<&str>, sent: &[(&'static str, &str)]) -> (Option<IpAddr>, HeaderMap) {
        let trust = Trust::new(&["10.0.0.0/8".to_owned().try_into().unwrap()]);
        let peer = trust.peer(peer.map(|addr| addr.parse().unwrap()), false, false);
        let mut headers: HeaderMap = sent
            .iter()
            .map(|(name, value)| (HeaderName::from_static(name), value.parse().unwrap()))
            .collect();
        let origin = trust.identify(&headers, &peer);
        let client = origin.client;
        origin.write_to(&mut headers, &peer, Listing::Hops);
        (client, headers)
    }

    #[test]
    fn nothing_is_believed_from_a_stranger() {
        let sent = [
            "x-forwarded-for",
            "x-forwarded-proto",
            "x-real-ip",
            "x-request-id",
            "x_forwarded_host",
        ];
        let (client, headers) = forwarded(
            Some("[::ffff:192.0.2.1]:5"),
            &sent.map(|name| (name, "10.0.0.1")),
        );
        assert_eq!(client, "192.0.2.1".parse().ok());
        assert_eq!(headers.len(), 3);
        assert_eq!(headers["x-forwarded-for"], "192.0.2.1");
        assert_eq!(headers["x-forwarded-proto"], "http");
        assert_eq!(headers["x-request-id"].len(), 32);
    }

    #[test]
    fn a_unix_peer_is_not_passed_off_as_loopback() {
        assert!(!forwarded(None, &[]).1.contains_key("x-forwarded-for"));
        assert_eq!(
            forwarded(None, &[("x-forwarded-for", "192.0.2.1")]).1["x-forwarded-for"],
            "192.0.2.1"
        );
    }

    fn chain_from_loopback(sent: &[(&'static str, &str)]) -> HeaderValue {
        forwarded(Some("127.0.0.1:5"), sent).1["x-forwarded-for"].clone()
    }

    #[test]
    fn every_spelling_of_a_hop_is_read_and_none_becomes_loopback() {
        for (sent, believed) in [
            ("198.51.100.7, 127.0.0.1, unix:", "198.51.100.7, 127.0.0.1"),
            ("198.51.100.7, unix:/run/a.sock, @", "198.51.100.7"),
            ("198.51.100.7:51234,,10.0.0.2,", "198.51.100.7, 10.0.0.2"),
            ("198.51.100.7 10.0.0.2", "198.51.100.7, 10.0.0.2"),
            ("\"198.51.100.7\"", "198.51.100.7"),
            ("::ffff:198.51.100.7", "198.51.100.7"),
            ("::ffff:198.51.100.7:443", "198.51.100.7"),
            ("[2001:DB8::7]", "2001:db8::7"),
            ("[2001:db8::7]:443", "2001:db8::7"),
            ("2001:db8::7:51234", "2001:db8::7"),
            ("fe80::7%eth0", "fe80::7"),
            ("[fe80::7%eth0]:443", "fe80::7"),
            ("unix:", "0.0.0.0"),
            ("unknown, 127.0.0.1", "0.0.0.0, 127.0.0.1"),
            ("127.0.0.1, _hidden", "0.0.0.0"),
            ("127.0.0.1, runner.example.com", "0.0.0.0"),
            ("127.0.0.1, -", "0.0.0.0"),
            ("127.0.0.1%x", "0.0.0.0"),
            ("", "0.0.0.0"),
        ] {
            let chain = chain_from_loopback(&[("x-forwarded-for", sent)]);
            assert_eq!(chain, format!("{believed}, 127.0.0.1"), "{sent}");
        }
    }

    #[test]
    fn a_local_balancer_may_name_the_client_in_another_header() {
        let standard = "for=127.0.0.1, proto=https;For=\"[2001:db8::7]:443\"";
        for (sent, believed) in [
            (("x-real-ip", "198.51.100.7"), "198.51.100.7"),
            (("forwarded", standard), "2001:db8::7"),
            (("forwarded", "for=127.0.0.1, proto=https"), "0.0.0.0"),
        ] {
            let chain = chain_from_loopback(&[sent]);
            assert_eq!(chain, format!("{believed}, 127.0.0.1"));
            let both = [sent, ("x-forwarded-for", "192.0.2.1")];
            assert_eq!(chain_from_loopback(&both), "192.0.2.1, 127.0.0.1");
            let (client, _) = forwarded(Some("10.0.0.1:5"), &[sent]);
            assert_eq!(client, "10.0.0.1".parse().ok());
        }
    }

    proptest! {
        #![proptest_config(crate::seeded(128))]

        #[test]
        fn no_text_makes_a_client_loopback_unless_it_says_so(hops in "(unix:|[ -02-~]){0,12}") {
            let (client, _) = forwarded(Some("127.0.0.1:5"), &[("x-forwarded-for", &hops)]);
            prop_assert!(client.is_some_and(|ip| !ip.is_loopback()));
        }

        #[test]
        fn the_client_is_the_rightmost_stranger_whatever_it_claims(claim in "[ -~]{0,24}") {
            let sent = [("x-forwarded-for", &*claim), ("x-forwarded-for", "192.0.2.1:443, 10.0.0.2")];
            let (client, headers) = forwarded(Some("10.0.0.1:5"), &sent);
            prop_assert_eq!(client, "192.0.2.1".parse().ok());
            let chain: Vec<_> = headers.get_all("x-forwarded-for").iter().collect();
            prop_assert_eq!(chain, ["192.0.2.1, 10.0.0.2, 10.0.0.1"]);
        }
    }
}
