//! What `paddock check --connect` can learn about a Redis before a deploy.

use redis::{Value, cmd};

use super::{Redis, dial::Commands, role::Role};
use crate::{
    config::Address,
    watch::{Fault, Token, link::within},
};

/// Bounds the scan to about a million keys.
const MOST_SCANS: usize = 1000;

/// Something that does not stop Paddock from connecting, but may stop it from working well.
#[derive(Debug, thiserror::Error)]
pub enum Doubt {
    #[error("this is a replica of {0}, and looks healthy while that is frozen; name the primary")]
    Replica(Address),
    #[error(
        "found no runner:build_queue:* key; unless no runner has polled for an hour, this is not \
         the Redis or the database that GitLab gives to Workhorse"
    )]
    NoRunnerKeys,
    #[error(
        "could not look for runner keys, so whether this is GitLab's Redis is unknown; \
         the ACL user may lack +scan, or Redis may hold over a million other keys"
    )]
    Unscanned,
}

impl Redis {
    /// Connects as `serve` would. The extra commands are optional, since an ACL may forbid them.
    pub async fn survey(&self) -> Result<Vec<Doubt>, Fault> {
        let node = self.connect().await?.link;
        let mut doubts = Vec::new();
        if let Role::Replica { of } = node.role {
            doubts.push(Doubt::Replica(of));
        }
        doubts.extend(self.look_for_runner_keys(&node.commands).await.err());
        Ok(doubts)
    }

    async fn look_for_runner_keys(&self, commands: &Commands) -> Result<(), Doubt> {
        let (mut cursor, limit) = (0, self.locator().settings.timeout);
        for _ in 0..MOST_SCANS {
            let mut scan = cmd("SCAN");
            scan.arg(cursor)
                .arg("MATCH")
                .arg(Token::new("*").key())
                .arg("COUNT")
                .arg(1000);
            match within(limit, commands.run::<(u64, Vec<Value>)>("SCAN", &scan)).await {
                Ok((_, keys)) if !keys.is_empty() => return Ok(()),
                Ok((0, _)) => return Err(Doubt::NoRunnerKeys),
                Ok((next, _)) => cursor = next,
                Err(_) => break,
            }
        }
        Err(Doubt::Unscanned)
    }
}
