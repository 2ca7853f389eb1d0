//! The key that GitLab keeps in Redis for each runner.

use std::{fmt, sync::Arc};

/// A runner's token, which names its key. It is a secret, so `Debug` hides it.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Token(Arc<str>);

impl Token {
    /// Real tokens are far shorter. Longer ones are not worth sending to Redis.
    const LONGEST: usize = 1024;
    pub(super) const KEY_PREFIX: &str = "runner:build_queue:";
    pub(super) const CHANNEL_PREFIX: &str = "workhorse:notifications:runner:build_queue:";

    pub fn new(token: &str) -> Self {
        Self(token.into())
    }

    pub fn is_plausible(&self) -> bool {
        self.0.len() <= Self::LONGEST
    }

    pub fn key(&self) -> String {
        [Self::KEY_PREFIX, &self.0].concat()
    }

    pub(super) fn channel(&self) -> String {
        [Self::CHANNEL_PREFIX, &self.0].concat()
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Token(..)")
    }
}

/// The value of a key. GitLab replaces it whenever there may be work.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Revision(Arc<[u8]>);

impl Revision {
    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }
}

impl<T: AsRef<[u8]>> From<T> for Revision {
    fn from(value: T) -> Self {
        Self(value.as_ref().into())
    }
}
