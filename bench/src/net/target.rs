//! Places to send requests to.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::str::FromStr;
use std::sync::{Arc, LazyLock};
use std::{fmt, io};

use anyhow::{Context, Result, bail, ensure};
use hyper::Uri;
use rustls::pki_types::ServerName;
use tokio::net::{TcpStream, UnixStream, lookup_host};
use tokio_rustls::TlsConnector;

use super::{Address, Io, Trail};

/// Trusts the system's authorities, or those in `SSL_CERT_FILE`.
static TLS: LazyLock<TlsConnector> = LazyLock::new(|| {
    let mut roots = rustls::RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    #[allow(
        deprecated,
        reason = "ring has no post-quantum key exchange, which a load test can do without"
    )]
    let config = rustls::ClientConfig::builder()
        .with_root_certificates(roots)
        .with_no_client_auth();
    Arc::new(config).into()
});

/// A GitLab URL: `http[s]://HOST[:PORT][/ROOT]` or `unix:PATH`.
#[derive(Clone, Debug)]
pub struct Target {
    transport: Transport,
    authority: String,
    root: String,
    pub(super) trail: Option<Arc<Trail>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Transport {
    Tcp { host: String, port: u16, tls: bool },
    Unix(PathBuf),
}

impl Target {
    /// Puts every request under a relative URL root such as `/gitlab`.
    pub fn with_root(mut self, root: &str) -> Self {
        root.trim_end_matches('/').clone_into(&mut self.root);
        self
    }

    /// Has every client number its requests, and record its mishaps in `trail`.
    pub fn traced(mut self, trail: &Arc<Trail>) -> Self {
        self.trail = Some(trail.clone());
        self
    }

    /// The name or IP address that connections go to. A Unix socket has none.
    pub fn host(&self) -> Option<&str> {
        match &self.transport {
            Transport::Tcp { host, .. } => Some(host),
            Transport::Unix(_) => None,
        }
    }

    /// The scheme and authority of its URLs.
    pub(crate) fn origin(&self) -> String {
        let tls = matches!(self.transport, Transport::Tcp { tls: true, .. });
        format!("http{}://{}", if tls { "s" } else { "" }, self.authority)
    }

    pub(super) fn authority(&self) -> &str {
        &self.authority
    }

    pub(super) fn root(&self) -> &str {
        &self.root
    }

    /// Every address of a plain HTTP host, in one family so that no server is named twice.
    pub async fn addresses(&self) -> Result<Vec<SocketAddr>> {
        let Transport::Tcp {
            host,
            port,
            tls: false,
        } = &self.transport
        else {
            bail!("expected http://HOST:PORT");
        };
        let all = lookup_host((host.as_str(), *port)).await?;
        let (v4, v6): (Vec<_>, Vec<_>) = all.partition(SocketAddr::is_ipv4);
        Ok(if v4.is_empty() { v6 } else { v4 })
    }

    pub async fn connect(&self) -> io::Result<Box<dyn Io>> {
        match &self.transport {
            Transport::Unix(path) => Ok(Box::new(UnixStream::connect(path).await?)),
            Transport::Tcp { host, port, tls } => {
                let stream = TcpStream::connect((host.as_str(), *port)).await?;
                stream.set_nodelay(true)?;
                if !tls {
                    return Ok(Box::new(stream));
                }
                let name = ServerName::try_from(host.clone()).map_err(io::Error::other)?;
                Ok(Box::new(TLS.connect(name, stream).await?))
            }
        }
    }
}

impl From<SocketAddr> for Target {
    fn from(addr: SocketAddr) -> Self {
        Self {
            transport: Transport::Tcp {
                host: addr.ip().to_string(),
                port: addr.port(),
                tls: false,
            },
            authority: addr.to_string(),
            root: String::new(),
            trail: None,
        }
    }
}

impl From<Address> for Target {
    fn from(address: Address) -> Self {
        match address {
            Address::Tcp(addr) => addr.into(),
            Address::Unix(path) => Self {
                transport: Transport::Unix(path),
                authority: "localhost".to_owned(),
                root: String::new(),
                trail: None,
            },
        }
    }
}

impl FromStr for Target {
    type Err = anyhow::Error;

    fn from_str(url: &str) -> Result<Self> {
        const EXPECTED: &str = "expected http[s]://HOST[:PORT][/ROOT] or unix:PATH";
        if let Some(path) = url.strip_prefix("unix:") {
            return Ok(Address::Unix(path.into()).into());
        }
        let uri: Uri = url.parse().context(EXPECTED)?;
        let (tls, default_port) = match uri.scheme_str() {
            Some("http") => (false, 80),
            Some("https") => (true, 443),
            _ => bail!(EXPECTED),
        };
        let authority = uri.authority().context(EXPECTED)?;
        // `Uri` accepts a user name, and reads a port that is not a number as no port at all.
        let port = match authority.as_str().strip_prefix(authority.host()) {
            Some("") => default_port,
            Some(port) => port
                .strip_prefix(':')
                .and_then(|port| port.parse().ok())
                .context(EXPECTED)?,
            None => bail!(EXPECTED),
        };
        let host = authority.host().trim_matches(['[', ']']).to_owned();
        ensure!(!host.is_empty() && uri.query().is_none(), EXPECTED);
        let transport = Transport::Tcp { host, port, tls };
        Ok(Self {
            transport,
            authority: authority.to_string(),
            root: String::new(),
            trail: None,
        }
        .with_root(uri.path()))
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.transport {
            Transport::Tcp { tls: false, .. } => {
                write!(f, "http://{}{}", self.authority, self.root)
            }
            Transport::Tcp { tls: true, .. } => {
                write!(f, "https://{}{}", self.authority, self.root)
            }
            Transport::Unix(path) => write!(f, "unix:{}", path.display()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_host_port_and_root() {
        let target: Target = "https://[::1]/gitlab/".parse().unwrap();
        assert_eq!(
            target.transport,
            Transport::Tcp {
                host: "::1".into(),
                port: 443,
                tls: true
            }
        );
        assert_eq!(target.root(), "/gitlab");
    }

    #[test]
    fn refuses_what_it_would_have_to_guess_at() {
        for url in [
            "localhost:80",
            "ftp://a",
            "http://a:99999",
            "http://a:x",
            "http://u@a",
            "http://a?q",
        ] {
            assert!(url.parse::<Target>().is_err(), "{url}");
        }
    }

    #[test]
    fn whatever_is_accepted_prints_as_itself() {
        let parts = [
            "a",
            "127.0.0.1",
            "[::1]",
            ":",
            "80",
            "/",
            "@",
            "?",
            "#",
            "[",
            "%",
            " ",
        ];
        let mut rng = fastrand::Rng::with_seed(2);
        let mut accepted = 0;
        for _ in 0..5_000 {
            let tail: String = (0..rng.usize(1..6))
                .filter_map(|_| rng.choice(parts))
                .collect();
            if let Ok(target) = format!("http://{tail}").parse::<Target>() {
                let again: Target = target.to_string().parse().unwrap();
                let parts = |it: Target| (it.transport, it.authority, it.root);
                assert_eq!(parts(again), parts(target), "{tail}");
                accepted += 1;
            }
        }
        assert!(accepted > 100);
    }
}
