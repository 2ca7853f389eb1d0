//! Asking a node whether it is a primary or a replica.

use std::fmt;

use redis::{Value, cmd, from_redis_value_ref};

use super::dial::Commands;
use crate::{config::Address, watch::Fault};

#[derive(Clone, Debug, PartialEq)]
pub enum Role {
    /// Also a server that will not say, such as a proxy.
    Primary,
    /// One whose link is up, so that it gets each write and each notification from `of`.
    Replica { of: Address },
}

#[derive(Clone, Copy, PartialEq)]
pub enum Wanted {
    Primary,
    PrimaryOrReplica,
}

impl Role {
    /// Fails on a replica that is not wanted, or is not known to hear from its primary. HELLO comes
    /// first, since no ACL can forbid it.
    pub async fn ask(node: &Commands, wanted: Wanted) -> Result<Self, Fault> {
        let hello = words(node.run("HELLO", cmd("HELLO").arg(2)).await)?;
        let is_replica = hello.map(|words| words.iter().any(|word| word == "replica"));
        match (is_replica, wanted) {
            (Some(false), _) => return Ok(Self::Primary),
            (Some(true), Wanted::Primary) => return Err(Fault::Replica),
            _ => {}
        }
        match words(node.run("ROLE", &cmd("ROLE")).await)?.as_deref() {
            Some([role, ..]) if role == "slave" && wanted == Wanted::Primary => Err(Fault::Replica),
            Some([role, host, port, link, ..]) if role == "slave" => {
                let of = Address::Tcp {
                    host: host.clone(),
                    port: port.parse().map_err(|_| Fault::NotRedis)?,
                };
                match link.as_str() {
                    "connected" => Ok(Self::Replica { of }),
                    _ => Err(Fault::Unlinked { primary: of }),
                }
            }
            None if is_replica == Some(true) => Err(Fault::LinkUnknown),
            _ => Ok(Self::Primary),
        }
    }
}

/// The parts of an answer, as text. `None` if the command was refused.
fn words(answer: Result<Vec<Value>, Fault>) -> Result<Option<Vec<String>>, Fault> {
    let text = |value| from_redis_value_ref(value).unwrap_or_default();
    match answer {
        Ok(ref values) => Ok(Some(values.iter().map(text).collect())),
        Err(Fault::Refused { .. }) => Ok(None),
        Err(fault) => Err(fault),
    }
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Primary => f.write_str("primary"),
            Self::Replica { of } => write!(f, "replica of {of}"),
        }
    }
}
