//! Why the link to Redis failed, in words that hold no key or channel name.

use std::io;

#[derive(Debug, thiserror::Error)]
pub enum Fault {
    #[error("cannot connect to {address}: {error}")]
    Unreachable { address: String, error: io::Error },
    #[error(
        "no answer in time: Redis is frozen or overloaded, the network drops packets, or only \
         Paddock expects TLS"
    )]
    Timeout,
    #[error(
        "the connection was closed: Redis restarted or dropped this client, or only one side \
         expects TLS or a client certificate"
    )]
    Closed,
    #[error("the answer is not in Redis's protocol: check the address and the port")]
    NotRedis,
    #[error("the login failed: {0}")]
    Auth(String),
    /// Only the code is kept, because Redis's own message may quote a key, and so a token.
    #[error("{command} was refused with {code}: {}", likely_cause(command, code))]
    Refused { command: &'static str, code: String },
    #[error("it knows no primary named {0:?}: check redis.sentinel.master")]
    UnknownPrimary(String),
    /// Sentinels have a login and TLS of their own, so a fault must say whose it is.
    #[error("no Sentinel names the primary; the last one asked was {address}: {fault}")]
    Sentinel { address: String, fault: Box<Self> },
    #[error("Sentinel names a new primary")]
    Failover,
}

impl Fault {
    pub const CAUSES: [&str; 6] = [
        "unreachable",
        "timeout",
        "closed",
        "auth",
        "refused",
        "failover",
    ];

    /// The label of `paddock_redis_faults_total`.
    pub fn cause(&self) -> &'static str {
        match self {
            Self::Unreachable { .. } | Self::UnknownPrimary(_) => "unreachable",
            Self::Timeout => "timeout",
            Self::Closed => "closed",
            Self::Auth(_) => "auth",
            Self::Refused { .. } | Self::NotRedis => "refused",
            Self::Sentinel { fault, .. } => fault.cause(),
            Self::Failover => "failover",
        }
    }
}

fn likely_cause(command: &str, code: &str) -> &'static str {
    match code {
        "NOPERM" if command == "SENTINEL" => "the ACL user needs +sentinel|get-master-addr-by-name",
        "NOPERM" if command == "SELECT" => "the ACL user needs +select for a database other than 0",
        "NOPERM" => {
            "the ACL user needs +mget +subscribe +unsubscribe +ping ~runner:build_queue:* \
             &workhorse:notifications:runner:build_queue:*"
        }
        "MOVED" | "ASK" | "CROSSSLOT" | "CLUSTERDOWN" => {
            "this is a Redis Cluster, which GitLab does not use for Workhorse; name the Redis \
             that Workhorse uses"
        }
        "LOADING" => "Redis is still loading its data",
        "BUSY" => "Redis is busy with a script",
        "MASTERDOWN" => "this is a replica that has lost its primary; name the primary",
        "DENIED" => "Redis is in protected mode; give it a password",
        _ if command == "AUTH" => {
            "the server may have no password, or another one, or be at maxclients"
        }
        _ if command == "SELECT" => "the database number may not exist, or Redis is at maxclients",
        _ if command == "SENTINEL" => "the address may be a Redis's and not a Sentinel's",
        _ => {
            "the command may be renamed or disabled, Redis may be at maxclients, or the address \
             may be a Sentinel's"
        }
    }
}
