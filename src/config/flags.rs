//! The flags and `PADDOCK_*` variables that override the file.

use std::{path::PathBuf, sync::Arc, time::Duration};

use clap::{Args, ValueEnum};

use super::{
    AdminAddr, Config, ConfigError, Followed, ListenAddr, PoolSettings, Service, Source,
    schema::{OnWake, ServerTls},
    source::Reading,
    values::parse_duration,
};

/// URLs stay text here, because clap quotes a value that it refuses and they may hold passwords.
#[derive(Args, Clone)]
pub struct Flags {
    /// A TOML file of settings, which is read again when it changes
    #[arg(long, env = "PADDOCK_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,

    /// Where runners connect: host:port, unix:/path or systemd[:NAME] [default: 127.0.0.1:8282]
    #[arg(long, env = "PADDOCK_LISTEN", value_name = "ADDR")]
    #[arg(value_delimiter = ',')]
    listen: Vec<ListenAddr>,

    /// Where /readyz, /livez and /metrics are served [default: 127.0.0.1:9292]
    #[arg(long, env = "PADDOCK_ADMIN_LISTEN", value_name = "ADDR")]
    admin_listen: Option<ListenAddr>,

    /// The admin listeners of all pods, whose hosts may then ask this one for its status and runners
    #[arg(long, env = "PADDOCK_ADMIN_PEERS", value_name = "ADDR")]
    #[arg(value_delimiter = ',')]
    admin_peers: Vec<AdminAddr>,

    /// An endpoint for every route but the polls: Workhorse. Without one they get 404
    #[arg(long, env = "PADDOCK_UPSTREAM", value_name = "URL")]
    #[arg(value_delimiter = ',', hide_env_values = true)]
    upstream: Vec<String>,

    /// An endpoint for the polls: Puma [default: those of --upstream]
    #[arg(long, env = "PADDOCK_JOBS_UPSTREAM", value_name = "URL")]
    #[arg(value_delimiter = ',', hide_env_values = true)]
    jobs_upstream: Vec<String>,

    /// The Redis that GitLab gives to Workhorse. Without it polls are only forwarded
    #[arg(long, env = "PADDOCK_REDIS", value_name = "URL")]
    #[arg(hide_env_values = true)]
    redis: Option<String>,

    /// How long a poll is held [default: 50s]
    #[arg(long, env = "PADDOCK_POLL_DURATION", value_name = "DURATION")]
    #[arg(value_parser = parse_duration)]
    poll_duration: Option<Duration>,

    /// How a tick answers a parked poll: recall (307) or release (204, with no shared searches) [default: recall]
    #[arg(long, env = "PADDOCK_ON_WAKE", value_name = "ACTION")]
    on_wake: Option<OnWake>,

    /// How long a manager may rely on the searches of others with its token; 0s for not at all [default: 1m]
    #[arg(long, env = "PADDOCK_SHARE_SEARCHES", value_name = "DURATION")]
    #[arg(value_parser = parse_duration)]
    share_searches: Option<Duration>,

    /// The most polls in flight to the jobs pool; 0 for no bound [default: 64]
    #[arg(long, env = "PADDOCK_JOBS_CONCURRENCY", value_name = "N")]
    jobs_concurrency: Option<usize>,

    /// How long the listeners stay open after SIGTERM [default: 5s]
    #[arg(long, env = "PADDOCK_DRAIN_DELAY", value_name = "DURATION")]
    #[arg(value_parser = parse_duration)]
    drain_delay: Option<Duration>,

    /// When work in flight is cut, counted from the signal [default: 25s]
    #[arg(long, env = "PADDOCK_DRAIN_TIMEOUT", value_name = "DURATION")]
    #[arg(value_parser = parse_duration)]
    drain_timeout: Option<Duration>,

    /// Serve runners over TLS with this PEM certificate chain
    #[arg(long, env = "PADDOCK_TLS_CERT", value_name = "FILE")]
    #[arg(requires = "tls_key")]
    tls_cert: Option<PathBuf>,

    /// The PEM private key for --tls-cert
    #[arg(long, env = "PADDOCK_TLS_KEY", value_name = "FILE")]
    #[arg(requires = "tls_cert")]
    tls_key: Option<PathBuf>,

    /// Log every request [default: on]
    #[arg(long, env = "PADDOCK_ACCESS_LOG", value_name = "SWITCH")]
    access_log: Option<Switch>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Switch {
    On,
    Off,
}

impl Flags {
    /// Reads the file, lays the flags over it, and checks the result.
    pub fn load(self) -> Result<Config, ConfigError> {
        Ok(self.read()?.config)
    }

    /// To be taken before the first [`Self::load`], so that no change to the file is missed.
    pub fn source(&self) -> Source {
        let flags = self.clone();
        Source {
            read: Arc::new(move || flags.clone().read()),
            file: Followed::new(self.config.clone()),
            reword: str::to_owned,
        }
    }

    fn read(self) -> Result<Reading, ConfigError> {
        let file = match &self.config {
            Some(path) => Config::read(path)?,
            None => Config::default(),
        };
        let mut config = file.clone();
        self.apply(&mut config)?;
        config.validate()?;
        Ok(Reading {
            overridden: overridden(&file, &config),
            config,
        })
    }

    fn apply(self, config: &mut Config) -> Result<(), ConfigError> {
        if !self.listen.is_empty() {
            config.listeners = self.listen.into_iter().map(Into::into).collect();
        }
        if let Some(addr) = self.admin_listen {
            config.admin_listeners = vec![addr.into()];
        }
        if !self.admin_peers.is_empty() {
            config.admin_peers = self.admin_peers;
        }
        if let Some((cert_file, key_file)) = self.tls_cert.zip(self.tls_key) {
            let tls = ServerTls {
                cert_file,
                key_file,
            };
            for listener in &mut config.listeners {
                listener.tls = Some(tls.clone());
            }
        }
        if !self.upstream.is_empty() {
            let blame = ConfigError::on("--upstream (PADDOCK_UPSTREAM)");
            config.upstream.urls = services(&self.upstream).map_err(blame)?;
        }
        if !self.jobs_upstream.is_empty() {
            let blame = ConfigError::on("--jobs-upstream (PADDOCK_JOBS_UPSTREAM)");
            config.jobs_upstream.urls = services(&self.jobs_upstream).map_err(blame)?;
        }
        if let Some(url) = self.redis {
            let blame = ConfigError::on("--redis (PADDOCK_REDIS)");
            config.redis.url = Some(url.trim().parse().map_err(blame)?);
            config.redis.sentinel = None;
        }
        set(&mut config.poll.duration, self.poll_duration);
        set(&mut config.poll.on_wake, self.on_wake);
        set(&mut config.poll.share_searches, self.share_searches);
        set(&mut config.gate.concurrency, self.jobs_concurrency);
        set(&mut config.drain.delay, self.drain_delay);
        set(&mut config.drain.timeout, self.drain_timeout);
        let access_log = self.access_log.map(|switch| switch == Switch::On);
        set(&mut config.log.access, access_log);
        Ok(())
    }
}

/// The settings that a reload applies, and in which `used` differs from what the file says.
fn overridden(file: &Config, used: &Config) -> Vec<&'static str> {
    let replaced = |file: &PoolSettings, used| !file.urls.is_empty() && file != used;
    let differences = [
        ("poll.duration", file.poll.duration != used.poll.duration),
        ("poll.on_wake", file.poll.on_wake != used.poll.on_wake),
        (
            "poll.share_searches",
            file.poll.share_searches != used.poll.share_searches,
        ),
        (
            "gate.concurrency",
            file.gate.concurrency != used.gate.concurrency,
        ),
        ("upstream.urls", replaced(&file.upstream, &used.upstream)),
        (
            "jobs_upstream.urls",
            replaced(&file.jobs_upstream, &used.jobs_upstream),
        ),
        (
            "redis.url",
            file.redis.target().is_some() && file.redis != used.redis,
        ),
        ("log.access", file.log.access != used.log.access),
    ];
    let differing = differences.into_iter().filter(|(_, differs)| *differs);
    differing.map(|(name, _)| name).collect()
}

fn set<T>(setting: &mut T, flag: Option<T>) {
    if let Some(value) = flag {
        *setting = value;
    }
}

fn services(urls: &[String]) -> Result<Vec<Service>, String> {
    urls.iter()
        .map(|url| Service::from_upstream_url(url.trim()))
        .collect()
}
