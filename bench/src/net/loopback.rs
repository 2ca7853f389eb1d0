//! The guard that keeps load on this machine unless the user says otherwise.

use std::net::IpAddr;

use anyhow::{Context, Result, ensure};
use redis::{ConnectionAddr, IntoConnectionInfo};

use super::{Address, Target};

/// Judges an address by its text alone: even a name lookup would leave the machine.
#[derive(Clone, Copy, Debug, clap::Args)]
pub struct LoopbackGuard {
    /// Allow addresses off loopback. Use it only on systems that are yours to load
    #[arg(long)]
    allow_remote: bool,
}

impl LoopbackGuard {
    pub fn check_target(self, target: &Target) -> Result<()> {
        self.check_url("--target", target)
    }

    pub fn check_url(self, flag: &str, url: &Target) -> Result<()> {
        url.host().map_or(Ok(()), |host| self.check(flag, host))
    }

    pub fn check_listener(self, address: &Address) -> Result<()> {
        match address {
            Address::Tcp(addr) => self.check("--listen", &addr.ip().to_string()),
            Address::Unix(_) => Ok(()),
        }
    }

    pub fn check_redis(self, url: &str) -> Result<()> {
        match url
            .into_connection_info()
            .context("--redis is not a Redis URL")?
            .addr()
        {
            ConnectionAddr::Unix(_) => Ok(()),
            ConnectionAddr::Tcp(host, _) | ConnectionAddr::TcpTls { host, .. } => {
                self.check("--redis", host)
            }
            other => self.check("--redis", &other.to_string()),
        }
    }

    fn check(self, flag: &str, host: &str) -> Result<()> {
        ensure!(
            self.allow_remote || is_loopback(host),
            "{flag}: {host} is not a loopback address; add --allow-remote if that system is yours to load"
        );
        Ok(())
    }
}

fn is_loopback(host: &str) -> bool {
    host.eq_ignore_ascii_case("localhost")
        || host
            .parse::<IpAddr>()
            .is_ok_and(|ip| ip.to_canonical().is_loopback())
}

#[cfg(test)]
mod tests {
    use super::*;

    const GUARD: LoopbackGuard = LoopbackGuard {
        allow_remote: false,
    };

    #[test]
    fn loopback_and_unix_sockets_pass() {
        for url in [
            "http://127.0.0.2:1",
            "https://localhost",
            "http://[::1]",
            "http://[::ffff:127.0.0.1]",
            "unix:/s",
        ] {
            assert!(GUARD.check_target(&url.parse().unwrap()).is_ok(), "{url}");
        }
        for url in [
            "redis://:secret@127.0.0.1/2",
            "redis://[::1]:1",
            "unix:///s",
        ] {
            assert!(GUARD.check_redis(url).is_ok(), "{url}");
        }
    }

    #[test]
    fn whatever_only_resembles_loopback_is_refused() {
        for host in [
            "0.0.0.0",
            "[::]",
            "127.0.0.1.invalid",
            "localhost.invalid",
            "a.invalid/127.0.0.1",
        ] {
            assert!(
                GUARD
                    .check_target(&format!("http://{host}").parse().unwrap())
                    .is_err(),
                "{host}"
            );
        }
        let refusal = GUARD
            .check_redis("redis://127.0.0.1:secret@a.invalid")
            .unwrap_err()
            .to_string();
        assert!(
            refusal.contains("a.invalid") && !refusal.contains("secret"),
            "{refusal}"
        );
    }
}
