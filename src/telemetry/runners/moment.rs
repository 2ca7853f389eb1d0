//! Times that are fine enough to put one manager's polls on several pods in order.

use std::{
    ops::Add,
    time::{Duration, SystemTime},
};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};

/// Counted from a pod's start in its directory and its notes, and from 1970 everywhere else.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
#[serde(from = "u64", into = "u64")]
#[repr(Rust, packed)]
pub struct Moment {
    seconds: u32,
    millis: u16,
}

impl Moment {
    pub fn now() -> Self {
        SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().into()
    }

    pub fn seconds(self) -> u32 {
        self.seconds
    }

    /// Zero if `earlier` is later.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_millis(u64::from(self).saturating_sub(earlier.into()))
    }
}

impl Add for Moment {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        (u64::from(self) + u64::from(other)).into()
    }
}

impl From<u64> for Moment {
    fn from(millis: u64) -> Self {
        Duration::from_millis(millis).into()
    }
}

impl From<Moment> for u64 {
    fn from(moment: Moment) -> Self {
        u64::from(moment.seconds) * 1000 + u64::from(moment.millis)
    }
}

impl From<Duration> for Moment {
    fn from(elapsed: Duration) -> Self {
        Self {
            seconds: elapsed.as_secs().try_into().unwrap_or(u32::MAX),
            millis: elapsed.subsec_millis() as u16,
        }
    }
}

/// A moment since 1970, written in RFC 3339.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Time(pub Moment);

impl Serialize for Time {
    fn serialize<S: Serializer>(&self, output: S) -> Result<S::Ok, S::Error> {
        let time = SystemTime::UNIX_EPOCH + Duration::from_millis(self.0.into());
        output.collect_str(&humantime::format_rfc3339_millis(time))
    }
}

impl<'de> Deserialize<'de> for Time {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let time = humantime::parse_rfc3339(&String::deserialize(input)?);
        let elapsed = time
            .map_err(Error::custom)?
            .duration_since(SystemTime::UNIX_EPOCH);
        Ok(Self(elapsed.map_err(Error::custom)?.into()))
    }
}
