//! How the limit on open files is shared out, so that no use of them can starve another.

use std::num::NonZeroUsize;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::config::{Config, ConfigError};

/// For listeners, Redis, probes, health checks, files and the runtime.
const OWN_USE: usize = 64;
/// Connections past the limit that are taken only to be told so.
pub const OVERFLOW: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Descriptors {
    pub clients: usize,
    /// Upstream connections for polls.
    pub polls: usize,
    /// Upstream connections for every other request.
    pub proxied: usize,
}

impl Descriptors {
    /// Raises the limit as far as it may, and shares it out.
    pub fn claim(config: &Config) -> Result<Self, ConfigError> {
        let maximum = getrlimit(Resource::Nofile).maximum;
        let current = maximum;
        // If that is refused, the limit that stands is read back below.
        let _ = setrlimit(Resource::Nofile, Rlimit { current, maximum });
        let limit = getrlimit(Resource::Nofile).current;
        let limit = limit.map_or(u32::MAX, |limit| limit.try_into().unwrap_or(u32::MAX));
        let gate = config.gate.concurrency;
        Self::share(limit as usize, config.limits.connections, gate)
    }

    fn share(limit: usize, wanted: Option<NonZeroUsize>, gate: usize) -> Result<Self, ConfigError> {
        let free = limit.saturating_sub(OWN_USE + OVERFLOW);
        let most = free.saturating_sub(limit / 10);
        let clients = wanted.map_or(most.max(1), NonZeroUsize::get);
        if clients > most {
            return Err(ConfigError::new(
                "limits.connections",
                format_args!(
                    "the limit of {limit} descriptors allows {most} connections, not \
                     {clients}; lower the setting or raise the hard limit (ulimit -Hn, LimitNOFILE)"
                ),
            ));
        }
        let upstream = free - clients;
        let polls = gate.clamp(upstream / 4, upstream * 3 / 4);
        Ok(Self {
            clients,
            polls,
            proxied: upstream - polls,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shares(limit: usize, wanted: usize, gate: usize) -> [usize; 3] {
        let shares = Descriptors::share(limit, NonZeroUsize::new(wanted), gate).unwrap();
        [shares.clients, shares.polls, shares.proxied]
    }

    #[test]
    fn the_limit_leaves_enough_for_everything_else() {
        assert_eq!(shares(20_000, 0, 64), [17_904, 500, 1_500]);
        assert_eq!(shares(1024, 0, 64), [826, 64, 38]);
        assert_eq!(shares(1024, 0, 999), [826, 76, 26]);
        let refusal = Descriptors::share(1024, NonZeroUsize::new(1000), 64).unwrap_err();
        assert!(refusal.to_string().contains("allows 826"), "{refusal}");
    }

    #[test]
    fn what_clients_do_not_get_goes_to_the_upstreams() {
        assert_eq!(shares(1024, 528, 64), [528, 100, 300]);
    }
}
