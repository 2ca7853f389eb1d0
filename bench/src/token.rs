//! Who a runner is: its token, and the processes that share it.

use std::fmt;
use std::sync::Arc;

/// A runner's authentication token. The harness only handles made-up ones, so it is printable.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Token(Arc<str>);

impl Token {
    /// The token of the simulated runner `index`, as long as a real one.
    ///
    /// It depends on nothing else, so a fleet and a GitLab on different machines agree on it.
    pub fn numbered(index: usize) -> Self {
        // GitLab and Paddock name a runner by the first eight characters after the prefix.
        let short = index % 100_000_000;
        Self(format!("glrt-{short:08}simulated{index:021}.01.120000000").into())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The Redis key that GitLab changes when there may be work for this runner.
    pub fn queue_key(&self) -> String {
        format!("runner:build_queue:{self}")
    }
}

impl From<&str> for Token {
    fn from(token: &str) -> Self {
        Self(token.into())
    }
}

impl fmt::Display for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// Tells apart the processes that poll with one token.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct SystemId(Arc<str>);

impl SystemId {
    pub fn random(rng: &mut fastrand::Rng) -> Self {
        Self(format!("s_{:012x}", rng.u64(..1 << 48)).into())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl From<&str> for SystemId {
    fn from(id: &str) -> Self {
        Self(id.into())
    }
}

/// One gitlab-runner process. GitLab calls the token a runner, and each such process its manager.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Manager {
    pub token: Token,
    pub system_id: SystemId,
}

impl From<Token> for Manager {
    /// The manager of a runner that has only one.
    fn from(token: Token) -> Self {
        let system_id = "s_000000000000".into();
        Self { token, system_id }
    }
}

/// The tokens of the first `count` simulated runners.
pub fn runner_tokens(count: usize) -> impl Iterator<Item = Token> {
    (0..count).map(Token::numbered)
}

/// 32 random hex digits, the form of GitLab's queue values and of a runner's request ids.
pub(crate) fn random_hex() -> String {
    format!("{:032x}", fastrand::u128(..))
}
