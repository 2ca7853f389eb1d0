//! Settings: what they are, their defaults, and how they are read and checked.
//!
//! `config/paddock.toml` describes each one for operators.

mod address;
mod flags;
mod load;
mod login;
mod redis;
mod schema;
mod validate;
mod values;
mod wording;
mod workhorse;

#[cfg(any(test, fuzzing))]
pub(crate) use self::workhorse::fuzz as fuzz_workhorse_flags;
pub(crate) use self::{
    address::{Address, ListenAddr, Service},
    flags::Flags,
    load::{read_bytes, read_text},
    login::{Credentials, Login, Source, read_secret},
    redis::{RedisSettings, RedisTarget, SentinelSettings},
    schema::*,
    values::{Network, Secret, SocketMode, UrlRoot},
    workhorse::{Translation, WorkhorseFlags, in_workhorses_words},
};
pub use self::{load::ConfigError, schema::Config};
