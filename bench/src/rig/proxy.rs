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
}

/// What Paddock does with the polls that a tick wakes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Mode {
    /// --on-wake release
    Release,
    /// --on-wake recall --share-searches 0s
    Recall,
    /// --on-wake recall --share-searches 1m, which are Paddock's defaults
    #[default]
    Sharing,
}

impl Mode {
    pub fn flags(self, speed: Speed) -> [String; 2] {
        let (on_wake, sharing) = match self {
            Self::Release => ("release", Duration::ZERO),
            Self::Recall => ("recall", Duration::ZERO),
            Self::Sharing => ("recall", speed.share_searches()),
        };
        [
            format!("--on-wake={on_wake}"),
            format!("--share-searches={}ms", sharing.as_millis()),
        ]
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
