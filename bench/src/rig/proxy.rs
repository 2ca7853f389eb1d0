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
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Mode {
    /// --on-wake release
    Release,
    /// --on-wake dispatch
    Dispatch,
    /// --on-wake recall
    Recall,
    /// --on-wake recall --share-searches 5m
    Sharing,
}

impl Mode {
    pub fn flags(self, speed: Speed) -> Vec<String> {
        match self {
            Self::Sharing => vec![
                format!("--on-wake={}", Self::Recall),
                format!("--share-searches={}ms", speed.seconds(300).as_millis()),
            ],
            mode => vec![format!("--on-wake={mode}")],
        }
    }
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Release => "release",
            Self::Dispatch => "dispatch",
            Self::Recall => "recall",
            Self::Sharing => "recall and sharing",
        })
    }
}
