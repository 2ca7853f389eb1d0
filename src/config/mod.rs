//! Settings: what they are, their defaults, and how they are read and checked.
//!
//! `config/paddock.toml` describes each one for operators.

mod address;
mod client_tls;
mod error;
mod file;
mod flags;
mod followed;
mod load;
mod login;
mod redis;
mod rules;
mod schema;
mod source;
mod validate;
mod values;
mod wording;
mod workhorse;

#[cfg(any(test, fuzzing))]
pub(crate) use self::workhorse::fuzz as fuzz_workhorse_flags;
pub(crate) use self::{
    address::{Address, AdminAddr, ListenAddr, Service},
    client_tls::ClientTls,
    file::{read_bytes, read_text},
    flags::Flags,
    followed::Followed,
    login::{Credentials, Login, PasswordOrigin, read_secret},
    redis::{RedisSettings, RedisTarget, SentinelSettings},
    rules::{Restraint, Rule},
    schema::*,
    source::{Reading, Source},
    values::{Network, Secret, SocketMode, UrlRoot},
    workhorse::{Translation, WorkhorseFlags, in_workhorses_words},
};
pub use self::{error::ConfigError, schema::Config};
