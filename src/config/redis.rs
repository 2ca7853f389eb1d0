//! The `[redis]` table: where Redis is, and how to log in.

use std::{path::PathBuf, str::FromStr, time::Duration};

use serde::Deserialize;
use url::Url;

use super::{
    Address, ClientTls, Service,
    login::{Login, UrlLogin},
    values::{Secret, duration, positive_duration},
};

#[derive(Clone, Debug, Deserialize, PartialEq)]
#[serde(default, deny_unknown_fields)]
pub struct RedisSettings {
    pub url: Option<RedisUrl>,
    pub sentinel: Option<SentinelSettings>,
    pub username: Option<String>,
    pub password: Option<Secret>,
    pub password_file: Option<PathBuf>,
    pub db: Option<u32>,
    pub tls: Option<ClientTls>,
    #[serde(deserialize_with = "positive_duration")]
    pub ping_interval: Duration,
    #[serde(deserialize_with = "positive_duration")]
    pub timeout: Duration,
    #[serde(deserialize_with = "duration")]
    pub max_gap: Duration,
    #[serde(deserialize_with = "positive_duration")]
    pub reread_interval: Duration,
    #[serde(deserialize_with = "duration")]
    pub linger: Duration,
}

impl Default for RedisSettings {
    fn default() -> Self {
        Self {
            url: None,
            sentinel: None,
            username: None,
            password: None,
            password_file: None,
            db: None,
            tls: None,
            ping_interval: Duration::from_secs(3),
            timeout: Duration::from_secs(2),
            max_gap: Duration::from_secs(5),
            reread_interval: Duration::from_secs(30),
            linger: Duration::from_secs(10),
        }
    }
}

#[derive(Clone, Debug, Deserialize, PartialEq)]
#[serde(deny_unknown_fields)]
pub struct SentinelSettings {
    pub master: String,
    pub urls: Vec<RedisUrl>,
    pub username: Option<String>,
    pub password: Option<Secret>,
    pub password_file: Option<PathBuf>,
    pub tls: Option<ClientTls>,
}

/// How the primary is found.
pub enum RedisTarget<'a> {
    Direct(&'a RedisUrl),
    Sentinel(&'a SentinelSettings),
}

impl RedisSettings {
    pub fn target(&self) -> Option<RedisTarget<'_>> {
        let direct = self.url.as_ref().map(RedisTarget::Direct);
        direct.or(self.sentinel.as_ref().map(RedisTarget::Sentinel))
    }

    /// These timings, with the server and the login of `new`: what a reload can take from it.
    pub fn with_server_of(&self, new: &Self) -> Self {
        Self {
            url: new.url.clone(),
            sentinel: new.sentinel.clone(),
            username: new.username.clone(),
            password: new.password.clone(),
            password_file: new.password_file.clone(),
            db: new.db,
            tls: new.tls.clone(),
            ..self.clone()
        }
    }

    pub(super) fn needs_restart_for(&self, new: &Self) -> bool {
        self.with_server_of(new) != *new || self.target().is_some() != new.target().is_some()
    }

    pub fn login(&self) -> Login {
        Login::new(
            &self.username,
            &self.password,
            &self.password_file,
            self.url.as_ref().map(|url| &url.login),
        )
    }

    pub fn database(&self) -> u32 {
        self.db
            .or(self.url.as_ref().and_then(|url| url.db))
            .unwrap_or(0)
    }
}

impl SentinelSettings {
    pub fn login(&self, url: &RedisUrl) -> Login {
        Login::new(
            &self.username,
            &self.password,
            &self.password_file,
            Some(&url.login),
        )
    }
}

#[derive(Clone, Debug, Deserialize, PartialEq)]
#[serde(try_from = "Secret")]
pub struct RedisUrl {
    address: Address,
    /// A URL without a port means Redis's or Sentinel's, depending on where it stands.
    has_port: bool,
    tls: bool,
    login: UrlLogin,
    db: Option<u32>,
}

impl RedisUrl {
    pub fn as_server(&self) -> Service {
        Service {
            address: self.address.clone(),
            tls: self.tls,
        }
    }

    pub fn as_sentinel(&self) -> Service {
        let mut service = self.as_server();
        if let (Address::Tcp { port, .. }, false) = (&mut service.address, self.has_port) {
            *port = 26379;
        }
        service
    }
}

impl FromStr for RedisUrl {
    type Err = String;

    /// The errors do not quote the URL, which may hold a password.
    fn from_str(text: &str) -> Result<Self, String> {
        const ACCEPTED: &str = "write redis://[user:password@]host:port[/db], rediss://... or \
                                unix:/path";
        let bad = |what: &str| format!("the URL {what}; {ACCEPTED}");
        let text = text.trim();
        if text.is_empty() {
            return Err(format!("the URL is empty; leave it out, or {ACCEPTED}"));
        }
        let after_scheme = text.split_once("://").map_or(text, |(_, rest)| rest);
        let login = after_scheme.rsplit_once('@').map_or("", |(login, _)| login);
        if login.contains(['/', '?', '#']) && !text.starts_with("unix:") {
            return Err(
                "the URL has / ? or # in its password; write these as %2F %3F and %23".into(),
            );
        }
        if text.contains(['?', '#']) {
            return Err(bad("has a query or a fragment"));
        }
        if let Some(address) = Address::unix(text) {
            // Go's clients take unix://:password@/path. Here it would be logged as the path.
            if text.contains("@/") {
                return Err("a unix: URL takes no login; set username and password".into());
            }
            return Ok(Self {
                address,
                has_port: false,
                tls: false,
                login: UrlLogin::default(),
                db: None,
            });
        }
        let url = Url::parse(text).map_err(|error| bad(&format!("does not parse ({error})")))?;
        let tls = match url.scheme() {
            "redis" | "valkey" | "tcp" => false,
            "rediss" | "valkeys" => true,
            _ => return Err(bad("has no known scheme")),
        };
        let db = match url.path().trim_matches('/') {
            "" => None,
            number => Some(
                number
                    .parse()
                    .map_err(|_| bad("has a bad database number"))?,
            ),
        };
        Ok(Self {
            address: Address::of_url(&url, 6379).ok_or_else(|| bad("has no host"))?,
            has_port: url.port().is_some(),
            tls,
            login: UrlLogin::parse(login),
            db,
        })
    }
}

impl TryFrom<Secret> for RedisUrl {
    type Error = String;

    fn try_from(url: Secret) -> Result<Self, String> {
        url.expose().parse()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn settings(text: &str) -> RedisSettings {
        toml::from_str(text).unwrap()
    }

    fn password(settings: &RedisSettings) -> String {
        settings
            .login()
            .password()
            .unwrap()
            .unwrap()
            .expose()
            .into()
    }

    #[test]
    fn the_url_carries_a_login_and_a_database() {
        let redis = settings(r#"url = "rediss://me:p%40ss@[::1]/3""#);
        assert_eq!(redis.login().username.as_deref(), Some("me"));
        assert_eq!(password(&redis), "p@ss");
        assert_eq!(redis.database(), 3);
        assert!(!format!("{redis:?}").contains("p@ss"));

        let url = redis.url.unwrap();
        assert_eq!(url.as_server().address.to_string(), "[::1]:6379");
        assert_eq!(url.as_sentinel().address.to_string(), "[::1]:26379");
    }

    #[test]
    fn settings_win_over_the_url_unless_empty() {
        let url = "url = 'redis://:old@host/3'\n";
        assert_eq!(
            password(&settings(&format!("{url}password = 'new'"))),
            "new"
        );
        assert_eq!(password(&settings(&format!("{url}password = ''"))), "old");
        assert_eq!(settings(&format!("{url}db = 0")).database(), 0);
    }

    #[test]
    fn a_password_file_is_read_as_an_editor_saves_it() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "\u{feff}pass word\r\n").unwrap();
        assert_eq!(
            password(&settings(&format!("password_file = {:?}", file.path()))),
            "pass word"
        );
    }
}
