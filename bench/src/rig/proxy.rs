//! What a pod runs.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use super::speed::Speed;
use crate::process::Launch;

#[derive(Clone, Debug)]
pub enum Proxy {
    /// With every setting but its addresses.
    Paddock(Launch),
    Workhorse {
        binary: PathBuf,
        poll_duration: Duration,
    },
    WorkhorseModel {
        poll_duration: Duration,
    },
}

/// What Paddock does with the polls that a tick wakes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Mode {
    /// --on-wake release
    Release,
    /// --share-searches 0s
    Recall,
    /// Paddock's defaults: recall, and shared searches
    #[default]
    Sharing,
}

impl Mode {
    pub fn flag(self, speed: Speed) -> Option<String> {
        match self {
            Self::Release => Some("--on-wake=release".to_owned()),
            Self::Recall => Some("--share-searches=0s".to_owned()),
            Self::Sharing => (speed != Speed::TRUE)
                .then(|| format!("--share-searches={}ms", speed.share_searches().as_millis())),
        }
    }
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Release => "release",
            Self::Recall => "recall",
            Self::Sharing => "recall and sharing",
        })
    }
}
