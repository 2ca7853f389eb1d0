//! Small values that check themselves as they are read.

use std::{net::IpAddr, time::Duration};

use bytesize::ByteSize;
use hyper::{Uri, http::uri::PathAndQuery};
use ipnet::IpNet;
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Deserializer, de::Error};

/// No setting needs more, and adding it to an instant cannot overflow.
const LONGEST: Duration = Duration::from_hours(24);

pub fn parse_duration(text: &str) -> Result<Duration, String> {
    humantime::parse_duration(text)
        .ok()
        .filter(|duration| *duration <= LONGEST)
        .ok_or_else(|| not_a_duration(format_args!("{text:?}")))
}

fn not_a_duration(value: impl std::fmt::Display) -> String {
    format!(r#"{value} is not a duration of up to 24h; write one like "500ms", "50s" or "1m30s""#)
}

pub fn duration<'de, D: Deserializer<'de>>(input: D) -> Result<Duration, D::Error> {
    match toml::Value::deserialize(input)? {
        toml::Value::String(text) => parse_duration(&text),
        other => Err(not_a_duration(other)),
    }
    .map_err(Error::custom)
}

pub fn positive_duration<'de, D: Deserializer<'de>>(input: D) -> Result<Duration, D::Error> {
    Some(duration(input)?)
        .filter(|duration| !duration.is_zero())
        .ok_or_else(|| Error::custom("must be longer than zero"))
}

/// In bytes.
pub fn memory<'de, D: Deserializer<'de>>(input: D) -> Result<Option<u64>, D::Error> {
    const LEAST: ByteSize = ByteSize::mib(64);
    let value = toml::Value::deserialize(input)?;
    match value
        .as_str()
        .and_then(|text| text.parse::<ByteSize>().ok())
    {
        Some(size) if size >= LEAST => Ok(Some(size.as_u64())),
        _ => Err(Error::custom(format_args!(
            r#"{value} is not a size of 64MiB or more; write one like "512MiB" or "2GiB""#
        ))),
    }
}

/// A password, which neither `Debug` nor a parse error shows.
#[derive(Clone, Debug)]
pub struct Secret(SecretString);

impl Secret {
    pub fn expose(&self) -> &str {
        self.0.expose_secret()
    }
}

impl PartialEq for Secret {
    fn eq(&self, other: &Self) -> bool {
        self.expose() == other.expose()
    }
}

impl From<&str> for Secret {
    fn from(text: &str) -> Self {
        Self(text.into())
    }
}

impl<'de> Deserialize<'de> for Secret {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        // serde's own error would quote the value.
        let text = String::deserialize(input).map_err(|_| Error::custom("must be in quotes"))?;
        Ok(Self(text.into()))
    }
}

/// The path under which GitLab is served: empty, or with a leading slash and no trailing one.
#[derive(Clone, Debug, Default, Deserialize, PartialEq)]
#[serde(try_from = "String")]
pub struct UrlRoot(String);

impl UrlRoot {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl TryFrom<String> for UrlRoot {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let mut root = String::new();
        for segment in text.split('/').filter(|segment| !segment.is_empty()) {
            let plain = |c: char| c.is_ascii_alphanumeric() || "-._~%".contains(c);
            if matches!(segment, "." | "..") || !segment.chars().all(plain) {
                return Err(format!(r#"{text:?} is not a plain path like "/gitlab""#));
            }
            root.extend(["/", segment]);
        }
        Ok(Self(root))
    }
}

/// The target of a health check.
#[derive(Clone, Debug, Deserialize, PartialEq)]
#[serde(try_from = "String")]
pub struct HealthPath(pub Uri);

impl TryFrom<String> for HealthPath {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        match text.parse::<PathAndQuery>() {
            Ok(path) if text.starts_with('/') => Ok(Self(path.into())),
            _ => Err(format!(r#"{text:?} is not a path like "/-/readiness""#)),
        }
    }
}

/// A network, or a single address.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct Network(pub IpNet);

impl TryFrom<String> for Network {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
            .or_else(|_| text.parse::<IpAddr>().map(IpNet::from))
            .map(Self)
            .map_err(|_| format!(r#"{text:?} is not an address or a network like "10.0.0.0/8""#))
    }
}

/// The permission bits of a Unix socket.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq)]
#[serde(try_from = "toml::Value")]
pub struct SocketMode(pub u32);

impl TryFrom<toml::Value> for SocketMode {
    type Error = String;

    fn try_from(value: toml::Value) -> Result<Self, String> {
        value
            .as_str()
            .and_then(|text| u32::from_str_radix(text, 8).ok())
            .filter(|mode| *mode <= 0o777)
            .map(Self)
            .ok_or_else(|| format!(r#"{value} is not an octal mode in quotes, like "0660""#))
    }
}
