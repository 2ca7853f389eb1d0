//! The PROXY protocol header, v1 or v2, by which a TCP balancer names the real client.

use std::{io, net::SocketAddr};

use ppp::{PartialResult, v1, v2};
use tokio::io::AsyncReadExt;

use crate::net::Socket;

/// Far more than the extensions of any balancer need.
const LONGEST: usize = 4096;

#[derive(Debug, PartialEq)]
enum Parsed {
    /// `source` is `None` when the balancer speaks for itself, as in a health check.
    Header {
        length: usize,
        source: Option<SocketAddr>,
    },
    Incomplete,
    Invalid,
}

/// Whether `bytes` start a header, even once hyper has skipped its leading line breaks.
pub fn begins(bytes: &[u8]) -> bool {
    let binary = v2::PROTOCOL_PREFIX.trim_ascii_start();
    bytes.starts_with(b"PROXY ") || bytes.trim_ascii_start().starts_with(binary)
}

/// Passes over a header if there is one, and says whether there was. A network balancer sends one
/// with its health checks, and the kubelet, on the same port, does not.
pub async fn skip(socket: &mut Socket) -> io::Result<bool> {
    let mut start = [0; v2::PROTOCOL_PREFIX.len()];
    let peeked = socket.peek(&mut start).await?;
    match parse(&start[..peeked]) {
        Parsed::Invalid => Ok(false),
        _ => read(socket).await.map(|_| true),
    }
}

/// Consumes the header and not a byte more, since TLS or HTTP starts right after it.
pub async fn read(socket: &mut Socket) -> io::Result<Option<SocketAddr>> {
    let mut buffer = vec![0; LONGEST];
    let mut consumed = 0;
    while consumed < LONGEST {
        let seen = match socket.peek(&mut buffer[consumed..]).await? {
            0 => return Err(io::ErrorKind::UnexpectedEof.into()),
            peeked => consumed + peeked,
        };
        match parse(&buffer[..seen]) {
            Parsed::Header { length, source } => {
                socket
                    .read_exact(&mut buffer[consumed..length.max(consumed)])
                    .await?;
                return Ok(source);
            }
            Parsed::Incomplete => {
                consumed += socket.read_exact(&mut buffer[consumed..seen]).await?
            }
            Parsed::Invalid => break,
        }
    }
    Err(io::Error::new(
        io::ErrorKind::InvalidData,
        "the connection starts with no valid PROXY header",
    ))
}

fn parse(bytes: &[u8]) -> Parsed {
    let may_start_with = |prefix: &[u8]| bytes.iter().zip(prefix).all(|(a, b)| a == b);
    if may_start_with(b"PROXY ") {
        parse_v1(bytes)
    } else {
        parse_v2(bytes)
    }
}

fn parse_v1(bytes: &[u8]) -> Parsed {
    const LONGEST_LINE: usize = 107;
    // Only a whole line is judged, since half an address does not parse.
    let Some(end) = bytes
        .iter()
        .take(LONGEST_LINE)
        .position(|byte| *byte == b'\n')
    else {
        return if bytes.len() < LONGEST_LINE {
            Parsed::Incomplete
        } else {
            Parsed::Invalid
        };
    };
    let source = match v1::Header::try_from(&bytes[..=end]).map(|header| header.addresses) {
        Ok(v1::Addresses::Tcp4(ends)) => Some((ends.source_address, ends.source_port).into()),
        Ok(v1::Addresses::Tcp6(ends)) => Some((ends.source_address, ends.source_port).into()),
        Ok(v1::Addresses::Unknown) => None,
        Err(_) => return Parsed::Invalid,
    };
    Parsed::Header {
        length: end + 1,
        source,
    }
}

fn parse_v2(bytes: &[u8]) -> Parsed {
    let header = match v2::Header::try_from(bytes) {
        Ok(header) => header,
        Err(error) if error.is_incomplete() => return Parsed::Incomplete,
        Err(_) => return Parsed::Invalid,
    };
    let source = match (header.command, header.addresses) {
        (v2::Command::Proxy, v2::Addresses::IPv4(ends)) => {
            Some((ends.source_address, ends.source_port).into())
        }
        (v2::Command::Proxy, v2::Addresses::IPv6(ends)) => {
            Some((ends.source_address, ends.source_port).into())
        }
        _ => None,
    };
    Parsed::Header {
        length: header.len(),
        source,
    }
}

/// However the bytes are split into packets, the verdict is the same.
#[cfg(any(test, fuzzing))]
pub fn fuzz(bytes: &[u8]) {
    let whole = parse(bytes);
    let mut parts = (1..=bytes.len()).map(|length| (length, parse(&bytes[..length])));
    if let Some((seen, first)) = parts.find(|(_, parsed)| *parsed != Parsed::Incomplete) {
        assert_eq!(first, whole);
        assert!(!matches!(first, Parsed::Header { length, .. } if length != seen));
    }
}

#[cfg(test)]
mod tests {
    use std::net::IpAddr;

    use proptest::prelude::*;

    use super::*;

    fn header(source: SocketAddr, is_binary: bool) -> Vec<u8> {
        if is_binary {
            let command = v2::Version::Two | v2::Command::Proxy;
            v2::Builder::with_addresses(command, v2::Protocol::Stream, (source, source))
                .build()
                .unwrap()
        } else {
            v1::Addresses::from((source, source)).to_string().into()
        }
    }

    #[test]
    fn a_request_without_a_header_is_refused_at_once() {
        assert_eq!(parse(b"POST / HTTP/1.1\r\n"), Parsed::Invalid);
        assert_eq!(
            parse(b"PROXY UNKNOWN\r\nGET"),
            Parsed::Header {
                length: 15,
                source: None
            }
        );
    }

    proptest! {
        #![proptest_config(crate::seeded(128))]

        #[test]
        fn a_header_is_incomplete_until_its_last_byte(ip: IpAddr, port: u16, is_binary: bool, rest: Vec<u8>) {
            let source = SocketAddr::new(ip, port);
            let header = header(source, is_binary);
            for cut in 1..header.len() {
                prop_assert_eq!(parse(&header[..cut]), Parsed::Incomplete);
            }
            let whole = Parsed::Header { length: header.len(), source: Some(source) };
            prop_assert_eq!(parse(&[header, rest].concat()), whole);
        }

        #[test]
        fn a_damaged_header_never_claims_bytes_that_are_not_there(is_binary: bool, at: prop::sample::Index, byte: u8) {
            let mut header = header("[::1]:1".parse().unwrap(), is_binary);
            *at.get_mut(&mut header) = byte;
            if let Parsed::Header { length, .. } = parse(&header) {
                prop_assert!(length <= header.len());
            }
        }
    }
}
