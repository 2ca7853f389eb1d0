//! Addresses to listen on and to connect to.

use std::{fmt, path::PathBuf, str::FromStr};

use serde::{Deserialize, Deserializer, de::Error};
use url::{Host, Url};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Address {
    /// `host` is a name or an IP address, without brackets.
    Tcp {
        host: String,
        port: u16,
    },
    Unix(PathBuf),
}

impl Address {
    /// Reads `unix:/path` and `unix:///path`.
    pub(super) fn unix(text: &str) -> Option<Self> {
        let path = text.strip_prefix("unix:")?;
        let path = path.strip_prefix("//").unwrap_or(path);
        (!path.is_empty()).then(|| Self::Unix(path.into()))
    }

    pub(super) fn of_url(url: &Url, default_port: u16) -> Option<Self> {
        let host = match url.host()? {
            Host::Ipv6(ip) => ip.to_string(),
            host => host.to_string(),
        };
        Some(Self::Tcp {
            host,
            port: url.port().unwrap_or(default_port),
        })
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp { host, port } if host.contains(':') => write!(f, "[{host}]:{port}"),
            Self::Tcp { host, port } => write!(f, "{host}:{port}"),
            Self::Unix(path) => write!(f, "unix:{}", path.display()),
        }
    }
}

#[derive(Clone, Debug, Deserialize, PartialEq, Eq)]
#[serde(try_from = "String")]
pub enum ListenAddr {
    Bind(Address),
    /// The inherited sockets with this `FileDescriptorName`, or all that are left.
    Systemd(Option<String>),
}

impl FromStr for ListenAddr {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text == "systemd" {
            return Ok(Self::Systemd(None));
        }
        if let Some(name) = text.strip_prefix("systemd:") {
            return Ok(Self::Systemd(Some(name.into())));
        }
        match Address::unix(text).or_else(|| host_and_port(text)) {
            Some(address) => Ok(Self::Bind(address)),
            None => Err(format!(
                "{text:?} is not an address to listen on; write host:port, [::]:port, \
                 unix:/path, systemd or systemd:NAME"
            )),
        }
    }
}

fn host_and_port(text: &str) -> Option<Address> {
    let (host, port) = text.rsplit_once(':')?;
    let host = match host {
        "" => "::".into(),
        host => match Host::parse(host).ok()? {
            Host::Ipv6(ip) => ip.to_string(),
            host => host.to_string(),
        },
    };
    Some(Address::Tcp {
        host,
        port: port.parse().ok()?,
    })
}

impl TryFrom<String> for ListenAddr {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl fmt::Display for ListenAddr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bind(address) => address.fmt(f),
            Self::Systemd(None) => f.write_str("systemd"),
            Self::Systemd(Some(name)) => write!(f, "systemd:{name}"),
        }
    }
}

/// The admin listeners behind one name or address.
#[derive(Clone, Debug, Deserialize, PartialEq, Eq)]
#[serde(try_from = "String")]
pub struct AdminAddr(pub Service);

impl FromStr for AdminAddr {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim();
        let has_port = (text.rsplit_once(':')).is_some_and(|(_, port)| port.parse::<u16>().is_ok());
        let url = match text {
            _ if text.contains("://") || text.starts_with("unix:") => text.into(),
            _ if has_port => format!("http://{text}"),
            _ => format!("http://{text}:9292"),
        };
        let service = Service::from_upstream_url(&url);
        (service.map(Self)).map_err(|_| "write host:port, unix:/path or https://host:port")
    }
}

impl TryFrom<String> for AdminAddr {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

/// Something that Paddock connects to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Service {
    pub address: Address,
    pub tls: bool,
}

impl Service {
    /// The errors do not quote the URL, which may hold a password.
    pub fn from_upstream_url(text: &str) -> Result<Self, String> {
        const ACCEPTED: &str = "write http://host:port, https://host:port or unix:/path";
        if text.is_empty() {
            return Err(format!("the URL is empty; leave it out, or {ACCEPTED}"));
        }
        if let Some(address) = Address::unix(text) {
            return Ok(Self {
                address,
                tls: false,
            });
        }
        let url = Url::parse(text).map_err(|error| format!("bad URL ({error}); {ACCEPTED}"))?;
        let (tls, default_port) = match url.scheme() {
            "http" => (false, 80),
            "https" => (true, 443),
            _ => return Err(format!("the URL has no known scheme; {ACCEPTED}")),
        };
        if !url.username().is_empty() || url.password().is_some() {
            return Err(format!(
                "the URL holds credentials, which are never sent; {ACCEPTED}"
            ));
        }
        if url.path() != "/" || url.query().is_some() || url.fragment().is_some() {
            return Err(format!(
                "the URL has a path or a query, but targets are forwarded untouched; {ACCEPTED}, \
                 and set relative_url_root if GitLab is served under a path"
            ));
        }
        let address = Address::of_url(&url, default_port).ok_or(ACCEPTED)?;
        Ok(Self { address, tls })
    }
}

pub(super) fn upstream_urls<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<Service>, D::Error> {
    Vec::<String>::deserialize(input)
        .map_err(|_| Error::custom(r#"must be a list, like ["http://host:port"]"#))?
        .iter()
        .map(|url| Service::from_upstream_url(url).map_err(Error::custom))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn listen_addresses_read_back_as_written() {
        for text in [
            "127.0.0.1:80",
            "[::1]:0",
            "localhost:8282",
            "unix:/a.sock",
            "systemd:web",
        ] {
            assert_eq!(text.parse::<ListenAddr>().unwrap().to_string(), text);
        }
        assert_eq!(":80".parse::<ListenAddr>().unwrap().to_string(), "[::]:80");
    }

    #[test]
    fn a_url_or_a_bare_port_is_no_listen_address() {
        for text in [
            "8282",
            "http://localhost:80",
            "::1:80",
            "localhost:99999",
            "unix:",
        ] {
            assert!(text.parse::<ListenAddr>().is_err(), "{text}");
        }
    }

    #[test]
    fn upstream_urls_take_the_port_of_their_scheme() {
        let read = |url| Service::from_upstream_url(url).map(|s| (s.address.to_string(), s.tls));
        assert_eq!(read("http://puma/"), Ok(("puma:80".into(), false)));
        assert_eq!(read("HTTPS://[::1]"), Ok(("[::1]:443".into(), true)));
        assert_eq!(
            read("unix:///run/puma.sock"),
            Ok(("unix:/run/puma.sock".into(), false))
        );
        assert!(read("puma:8080").is_err());
        assert!(
            read("http://puma/gitlab")
                .unwrap_err()
                .contains("relative_url_root")
        );
        assert!(
            !read("http://me:hunter2@puma")
                .unwrap_err()
                .contains("hunter2")
        );
    }
}
