//! Which Redis node is in use, and what last happened to the link.

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::telemetry::{
    label::labels,
    runners::{Moment, Time},
};

labels! {
    #[derive(Default)]
    pub enum RedisState {
        #[default]
        Unused = "unused",
        Up = "up",
        Away = "away",
        /// It answers, but GitLab uses another.
        Left = "left",
    }
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct RedisStatus {
    pub state: RedisState,
    /// The one in use, or the last that was.
    pub node: Option<String>,
    pub role: Option<String>,
    pub last_change: Option<Change>,
    /// While there is no link.
    pub outage: Option<Outage>,
    pub last_gap: Option<Gap>,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Change {
    pub from: String,
    pub at: Time,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Outage {
    pub since: Time,
    /// The latest.
    pub error: String,
}

/// An outage that has ended.
#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
pub struct Gap {
    pub ended: Time,
    pub seconds: f64,
}

#[derive(Default)]
pub struct RedisHistory(Mutex<RedisStatus>);

impl RedisHistory {
    pub fn on_link(&self, node: String, role: String) {
        let (mut status, now) = (self.0.lock(), Time(Moment::now()));
        if let Some(Outage { since, .. }) = status.outage.take() {
            let seconds = now.0.since(since.0).as_secs_f64();
            status.last_gap = Some(Gap {
                ended: now,
                seconds,
            });
        }
        if let Some(from) = status.node.take().filter(|from| *from != node) {
            status.last_change = Some(Change { from, at: now });
        }
        (status.node, status.role) = (Some(node), Some(role));
    }

    pub fn on_fault(&self, error: String) {
        let outage = &mut self.0.lock().outage;
        let since = outage.as_ref().map_or(Time(Moment::now()), |it| it.since);
        *outage = Some(Outage { since, error });
    }

    pub fn report(&self, state: RedisState) -> RedisStatus {
        RedisStatus {
            state,
            ..self.0.lock().clone()
        }
    }
}
