//! Rules that span several settings.

use std::{ops::RangeInclusive, time::Duration};

use humantime::format_duration;

use super::{
    Address, Config, ConfigError, ListenAddr, ListenerSettings, PollSettings, RedisSettings,
    rules::MOST_RULES,
};

const HEADER_BYTES: RangeInclusive<u32> = 1024..=256 * 1024;
/// A manager may also be current for the hour that a key lives, and is offline after two.
const LONGEST_SHARING: Duration = Duration::from_mins(30);
const MOST_THREADS: usize = 1024;

fn require(holds: bool, setting: &str, problem: impl std::fmt::Display) -> Result<(), ConfigError> {
    if holds {
        Ok(())
    } else {
        Err(ConfigError::new(setting, problem))
    }
}

impl Config {
    pub(crate) fn validate(&self) -> Result<(), ConfigError> {
        let (delay, timeout) = (self.drain.delay, self.drain.timeout);
        require(
            !timeout.is_zero(),
            "drain.timeout (--drain-timeout)",
            "must be longer than zero",
        )?;
        require(
            delay <= timeout,
            "drain.delay (--drain-delay)",
            format_args!(
                "{} is longer than drain.timeout (--drain-timeout), {}; both count from the \
                 signal, so the delay may be at most the timeout",
                format_duration(delay),
                format_duration(timeout),
            ),
        )?;
        validate_sharing(&self.poll)?;
        self.validate_rules()?;
        for (name, pool) in [
            ("upstream", &self.upstream),
            ("jobs_upstream", &self.jobs_upstream),
        ] {
            require(
                pool.tls.is_none() || pool.urls.iter().any(|url| url.tls),
                &format!("{name}.tls"),
                "is set, but none of the pool's URLs starts with https://",
            )?;
        }
        require(
            HEADER_BYTES.contains(&self.limits.header_bytes),
            "limits.header_bytes",
            format_args!(
                "must be from {} to {}",
                HEADER_BYTES.start(),
                HEADER_BYTES.end()
            ),
        )?;
        require(
            self.threads
                .is_none_or(|threads| threads.get() <= MOST_THREADS),
            "threads",
            format_args!("must be from 1 to {MOST_THREADS}"),
        )?;
        require(
            !self.listeners.is_empty(),
            "listeners",
            "at least one is needed",
        )?;
        validate_listeners(self.listeners.iter().chain(&self.admin_listeners))?;
        validate_redis(&self.redis)
    }

    fn validate_rules(&self) -> Result<(), ConfigError> {
        require(
            self.rules.len() <= MOST_RULES,
            "rules",
            format_args!("there may be {MOST_RULES} at most"),
        )?;
        for (index, rule) in self.rules.iter().enumerate() {
            let setting = format!("rule {}", index + 1);
            require(
                rule.tag.is_none() || self.gitlab.api_token_file.is_some(),
                &setting,
                "polls carry no tags, so a tag needs gitlab.api_token_file; or match by token, system_id or address",
            )?;
            if let Some(earlier) = self.rules[..index]
                .iter()
                .position(|other| other.shadows(rule))
            {
                let problem = format!(
                    "can never apply, since the first rule that matches does; move it before rule {}",
                    earlier + 1
                );
                return Err(ConfigError::new(&setting, problem));
            }
        }
        Ok(())
    }
}

fn validate_sharing(poll: &PollSettings) -> Result<(), ConfigError> {
    require(
        poll.share_searches <= LONGEST_SHARING,
        "poll.share_searches (--share-searches)",
        "must be 30m or less, or GitLab could take a spared manager for offline; 1m suits most",
    )
}

fn validate_listeners<'a>(
    listeners: impl Iterator<Item = &'a ListenerSettings>,
) -> Result<(), ConfigError> {
    let mut seen = Vec::new();
    for ListenerSettings {
        addr, socket_mode, ..
    } in listeners
    {
        let setting = format!("listener {addr}");
        let any_port = matches!(addr, ListenAddr::Bind(Address::Tcp { port: 0, .. }));
        require(
            any_port || !seen.contains(&addr),
            &setting,
            "is given twice",
        )?;
        require(
            socket_mode.is_none() || matches!(addr, ListenAddr::Bind(Address::Unix(_))),
            &setting,
            "socket_mode applies only to an address like unix:/path",
        )?;
        seen.push(addr);
    }
    Ok(())
}

fn validate_redis(redis: &RedisSettings) -> Result<(), ConfigError> {
    let Some(sentinel) = &redis.sentinel else {
        return Ok(());
    };
    require(
        redis.url.is_none(),
        "redis.url",
        "give either it or [redis.sentinel], not both",
    )?;
    require(
        !sentinel.urls.is_empty(),
        "redis.sentinel.urls",
        "at least one is needed",
    )?;
    require(
        !sentinel.master.is_empty(),
        "redis.sentinel.master",
        "must name the monitored primary",
    )
}
