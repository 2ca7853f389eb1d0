//! The shape of the TOML file, with every default.

use std::{
    net::{Ipv4Addr, SocketAddrV4},
    num::NonZeroUsize,
    path::PathBuf,
    str::FromStr,
    time::Duration,
};

use serde::Deserialize;

use super::{
    Address, ClientTls, ListenAddr, RedisSettings, Rule, Service,
    address::{AdminAddr, upstream_urls},
    values::{HealthPath, Network, SocketMode, UrlRoot, duration, memory, positive_duration},
};

pub const DEFAULT_LISTEN: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::LOCALHOST, 8282);
const DEFAULT_ADMIN_LISTEN: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::LOCALHOST, 9292);

/// Paddock's settings, as described in `config/paddock.toml`.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    pub(crate) relative_url_root: UrlRoot,
    pub(crate) trusted_proxies: Vec<Network>,
    pub(crate) threads: Option<NonZeroUsize>,
    pub(crate) listeners: Vec<ListenerSettings>,
    pub(crate) admin_listeners: Vec<ListenerSettings>,
    pub(crate) admin_peers: Vec<AdminAddr>,
    pub(crate) admin_token_file: Option<PathBuf>,
    pub(crate) poll: PollSettings,
    pub(crate) gate: GateSettings,
    pub(crate) gitlab: GitLabSettings,
    pub(crate) rules: Vec<Rule>,
    pub(crate) upstream: PoolSettings,
    pub(crate) jobs_upstream: PoolSettings,
    pub(crate) redis: RedisSettings,
    pub(crate) drain: DrainSettings,
    pub(crate) limits: Limits,
    pub(crate) timeouts: Timeouts,
    pub(crate) log: LogSettings,
}

impl Config {
    /// The settings in which `new` differs, and that a reload cannot change.
    pub(crate) fn needs_restart_for(&self, new: &Self) -> Vec<&'static str> {
        // Taken apart, so that a new setting cannot be forgotten here.
        let Self {
            trusted_proxies: _,
            poll: _,
            gate: _,
            gitlab: _,
            rules: _,
            upstream: _,
            jobs_upstream: _,
            relative_url_root,
            threads,
            listeners,
            admin_listeners,
            admin_peers,
            admin_token_file,
            redis,
            drain,
            limits,
            timeouts,
            log,
        } = new;
        let changes = [
            (
                "relative_url_root",
                *relative_url_root != self.relative_url_root,
            ),
            ("threads", *threads != self.threads),
            ("listeners", *listeners != self.listeners),
            ("admin_listeners", *admin_listeners != self.admin_listeners),
            ("admin_peers", *admin_peers != self.admin_peers),
            (
                "admin_token_file",
                *admin_token_file != self.admin_token_file,
            ),
            ("redis", self.redis.needs_restart_for(redis)),
            ("drain", *drain != self.drain),
            ("limits", *limits != self.limits),
            ("timeouts", *timeouts != self.timeouts),
            ("log.format", log.format != self.log.format),
        ];
        let changed = changes.into_iter().filter(|(_, is_changed)| *is_changed);
        changed.map(|(name, _)| name).collect()
    }
}

impl Default for Config {
    fn default() -> Self {
        let listeners = |addr: SocketAddrV4| {
            let (host, port) = (addr.ip().to_string(), addr.port());
            vec![ListenAddr::Bind(Address::Tcp { host, port }).into()]
        };
        Self {
            relative_url_root: UrlRoot::default(),
            trusted_proxies: Vec::new(),
            threads: None,
            listeners: listeners(DEFAULT_LISTEN),
            admin_listeners: listeners(DEFAULT_ADMIN_LISTEN),
            admin_peers: Vec::new(),
            admin_token_file: None,
            poll: PollSettings::default(),
            gate: GateSettings::default(),
            gitlab: GitLabSettings::default(),
            rules: Vec::new(),
            upstream: PoolSettings::default(),
            jobs_upstream: PoolSettings::default(),
            redis: RedisSettings::default(),
            drain: DrainSettings::default(),
            limits: Limits::default(),
            timeouts: Timeouts::default(),
            log: LogSettings::default(),
        }
    }
}

#[derive(Clone, Debug, Default, Deserialize, PartialEq)]
#[serde(default, deny_unknown_fields)]
pub struct GitLabSettings {
    /// With this, the runners are listed, and those that GitLab treats alike share their searches.
    pub api_token_file: Option<PathBuf>,
}

#[derive(Clone, Debug, Deserialize, PartialEq)]
#[serde(deny_unknown_fields)]
pub struct ListenerSettings {
    pub addr: ListenAddr,
    #[serde(default)]
    pub proxy_protocol: bool,
    pub socket_mode: Option<SocketMode>,
    pub tls: Option<ServerTls>,
}

impl From<ListenAddr> for ListenerSettings {
    fn from(addr: ListenAddr) -> Self {
        Self {
            addr,
            proxy_protocol: false,
            socket_mode: None,
            tls: None,
        }
    }
}

#[derive(Clone, Debug, Deserialize, PartialEq)]
#[serde(deny_unknown_fields)]
pub struct ServerTls {
    pub cert_file: PathBuf,
    pub key_file: PathBuf,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct PollSettings {
    #[serde(deserialize_with = "duration")]
    pub duration: Duration,
    pub on_wake: OnWake,
    #[serde(deserialize_with = "duration")]
    pub outage_hold: Duration,
    /// Zero means that searches are not shared.
    #[serde(deserialize_with = "duration")]
    pub share_searches: Duration,
    pub hand_back: bool,
}

impl Default for PollSettings {
    fn default() -> Self {
        Self {
            duration: Duration::from_secs(50),
            on_wake: OnWake::Recall,
            outage_hold: Duration::from_secs(10),
            share_searches: Duration::from_mins(1),
            hand_back: true,
        }
    }
}

#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Eq)]
#[serde(try_from = "String")]
pub enum OnWake {
    /// Answer 204, so that the runner asks again at its next check; searches are then not shared
    Release,
    /// Answer 307, so that the runner asks again at once
    Recall,
}

impl FromStr for OnWake {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text {
            "recall" => Ok(Self::Recall),
            "release" => Ok(Self::Release),
            _ => Err("use recall (the default, which also replaces dispatch) or release"),
        }
    }
}

impl TryFrom<String> for OnWake {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct GateSettings {
    /// Zero means no bound.
    pub concurrency: usize,
    pub queue: usize,
    #[serde(deserialize_with = "duration")]
    pub wait: Duration,
    pub adaptive: bool,
}

impl Default for GateSettings {
    fn default() -> Self {
        Self {
            concurrency: 64,
            queue: 10_000,
            wait: Duration::from_secs(10),
            adaptive: true,
        }
    }
}

#[derive(Clone, Debug, Deserialize, PartialEq)]
#[serde(default, deny_unknown_fields)]
pub struct PoolSettings {
    #[serde(deserialize_with = "upstream_urls")]
    pub urls: Vec<Service>,
    #[serde(deserialize_with = "positive_duration")]
    pub connect_timeout: Duration,
    #[serde(deserialize_with = "positive_duration")]
    pub header_timeout: Duration,
    #[serde(deserialize_with = "duration")]
    pub idle_timeout: Duration,
    #[serde(deserialize_with = "positive_duration")]
    pub resolve_interval: Duration,
    pub health_path: Option<HealthPath>,
    #[serde(deserialize_with = "positive_duration")]
    pub health_interval: Duration,
    pub tls: Option<ClientTls>,
}

impl Default for PoolSettings {
    fn default() -> Self {
        Self {
            urls: Vec::new(),
            connect_timeout: Duration::from_secs(3),
            header_timeout: Duration::from_mins(5),
            // Puma closes an idle connection after 20 s; whoever closes first avoids the race.
            idle_timeout: Duration::from_secs(10),
            resolve_interval: Duration::from_secs(5),
            health_path: None,
            health_interval: Duration::from_secs(2),
            tls: None,
        }
    }
}

#[derive(Clone, Debug, Deserialize, PartialEq)]
#[serde(default, deny_unknown_fields)]
pub struct DrainSettings {
    #[serde(deserialize_with = "duration")]
    pub delay: Duration,
    #[serde(deserialize_with = "positive_duration")]
    pub timeout: Duration,
    pub termination_log: PathBuf,
}

impl Default for DrainSettings {
    fn default() -> Self {
        Self {
            delay: Duration::from_secs(5),
            timeout: Duration::from_secs(25),
            termination_log: "/dev/termination-log".into(),
        }
    }
}

#[derive(Clone, Copy, Debug, Deserialize, PartialEq)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    pub connections: Option<NonZeroUsize>,
    pub parked_polls: usize,
    pub header_bytes: u32,
    #[serde(deserialize_with = "memory")]
    pub memory: Option<u64>,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            connections: None,
            parked_polls: 100_000,
            header_bytes: 64 * 1024,
            memory: None,
        }
    }
}

#[derive(Clone, Copy, Debug, Deserialize, PartialEq)]
#[serde(default, deny_unknown_fields)]
pub struct Timeouts {
    #[serde(deserialize_with = "positive_duration")]
    pub handshake: Duration,
    #[serde(deserialize_with = "positive_duration")]
    pub header: Duration,
    #[serde(deserialize_with = "positive_duration")]
    pub poll_body: Duration,
    #[serde(deserialize_with = "positive_duration")]
    pub stall: Duration,
    #[serde(deserialize_with = "positive_duration")]
    pub idle: Duration,
}

impl Default for Timeouts {
    fn default() -> Self {
        Self {
            handshake: Duration::from_secs(10),
            header: Duration::from_secs(10),
            poll_body: Duration::from_secs(10),
            stall: Duration::from_mins(1),
            // Google's balancer keeps a backend connection for 600 s, and must close first.
            idle: Duration::from_mins(11),
        }
    }
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct LogSettings {
    pub format: LogFormat,
    pub level: LogLevel,
    pub access: bool,
}

impl Default for LogSettings {
    fn default() -> Self {
        Self {
            format: LogFormat::Auto,
            level: LogLevel::Info,
            access: true,
        }
    }
}

#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Eq)]
#[serde(rename_all = "lowercase")]
pub enum LogFormat {
    Auto,
    Json,
    Text,
}

#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Eq)]
#[serde(rename_all = "lowercase")]
pub enum LogLevel {
    Error,
    Warn,
    Info,
    Debug,
}
