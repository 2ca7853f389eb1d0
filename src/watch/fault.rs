//! Why the link to Redis failed, in words that hold no key or channel name.

use std::io;

use crate::config::Address;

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
    #[error(
        "it reads keys, but closes the connection at SUBSCRIBE, as a proxy such as twemproxy does; \
         name the Redis behind it, to which GitLab publishes"
    )]
    NoPubSub,
    #[error("it has as many clients as its maxclients allows; raise that")]
    Full,
    #[error("the login failed: {0}")]
    Auth(String),
    /// Only the code is kept, because Redis's own message may quote a key, and so a token.
    #[error("{command} was refused with {code}: {}", likely_cause(command, code))]
    Refused { command: &'static str, code: String },
    #[error(
        "it knows no primary named {0:?}: check redis.sentinel.master (Workhorse's SentinelMaster)"
    )]
    UnknownPrimary(String),
    #[error("it is a replica, not the primary")]
    Replica,
    #[error(
        "it is a replica with no link to its primary, {primary}, so it hears of no job; name the \
         primary"
    )]
    Unlinked { primary: Address },
    #[error(
        "it is a replica, and may not be asked whether it has a link to its primary; name the \
         primary, or give the ACL user +role"
    )]
    LinkUnknown,
    #[error(
        "{0}; only the Sentinels are set to use TLS, so if the primary does too, add [redis.tls]"
    )]
    MayExpectTls(Box<Self>),
    #[error("{address}: {fault}")]
    At { address: String, fault: Box<Self> },
    /// Sentinels have a login and TLS of their own, so a fault must say whose it is.
    #[error("the Sentinel asked was {address}: {fault}")]
    Sentinel { address: String, fault: Box<Self> },
    #[error("Sentinel {sentinel} names a primary that cannot be used: {fault}")]
    Named { sentinel: String, fault: Box<Self> },
    /// One for each way to Redis that was tried.
    #[error("{}", joined(.0, " | "))]
    Several(Vec<Self>),
    #[error("Sentinel names a new primary, {primary}")]
    Failover { primary: Address },
    #[error("{name} has moved from {from} to {}", joined(to, ", "))]
    Moved {
        name: Address,
        from: Address,
        to: Vec<Address>,
    },
    #[error("the settings name another server or another login")]
    Reconfigured,
    #[error("its keys are not those that GitLab has")]
    Left,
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
            Self::Refused { .. } | Self::NotRedis | Self::NoPubSub | Self::Full => "refused",
            Self::Failover { .. }
            | Self::Moved { .. }
            | Self::Reconfigured
            | Self::Left
            | Self::Replica
            | Self::Unlinked { .. }
            | Self::LinkUnknown => "failover",
            Self::MayExpectTls(fault)
            | Self::At { fault, .. }
            | Self::Sentinel { fault, .. }
            | Self::Named { fault, .. } => fault.cause(),
            // A server that answered says more than one that is gone.
            Self::Several(faults) => (faults.iter().map(Self::cause))
                .find(|cause| !matches!(*cause, "unreachable" | "timeout"))
                .or(faults.last().map(Self::cause))
                .unwrap_or("unreachable"),
        }
    }

    pub(super) fn met_replica(&self) -> bool {
        match self {
            Self::Replica => true,
            Self::At { fault, .. } => fault.met_replica(),
            Self::Several(faults) => faults.iter().any(Self::met_replica),
            _ => false,
        }
    }

    /// Makes sure that the message says where.
    pub(super) fn at(self, address: impl ToString) -> Self {
        match self {
            Self::Unreachable { .. } => self,
            fault => Self::At {
                address: address.to_string(),
                fault: fault.into(),
            },
        }
    }
}

fn joined(items: &[impl ToString], separator: &str) -> String {
    let texts: Vec<_> = items.iter().map(ToString::to_string).collect();
    texts.join(separator)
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
        "OOM" => "Redis is at its maxmemory; raise that, or free memory",
        "MISCONF" => "Redis cannot write to its disk, and refuses GitLab's writes too; see its log",
        "BUSY" => "Redis is busy with a script",
        "MASTERDOWN" => "this is a replica that has lost its primary; name the primary",
        "DENIED" => "Redis is in protected mode; give it a password",
        _ if command == "AUTH" => "the password may be wrong",
        _ if command == "SELECT" => "the database number may not exist",
        _ if command == "SENTINEL" => "the address may be a Redis's and not a Sentinel's",
        _ if command == "SUBSCRIBE" => {
            "this may be a proxy that passes on no notifications, such as Envoy's, or the command \
             is renamed; name the Redis to which GitLab publishes"
        }
        _ => "the command may be renamed or disabled, or the address may be a Sentinel's",
    }
}
