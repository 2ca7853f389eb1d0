//! The key that GitLab keeps in Redis for each runner, and what can be learned about it.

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

    pub(super) fn is_plausible(&self) -> bool {
        self.0.len() <= Self::LONGEST
    }

    pub(super) fn key(&self) -> String {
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
#[derive(Clone, Debug, PartialEq, Eq)]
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

/// What is known of a key without asking Redis.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Known {
    Nothing,
    /// Any change will be reported, but the key has not been read since the last one.
    Subscribed,
    /// The key holds this, and any change will be reported.
    Current(Revision),
}

/// Why a poll's revision is not confirmed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Miss {
    /// The key holds another revision.
    Different,
    /// There is no such key.
    Absent,
    /// Redis is away, or gave no answer in time.
    Unavailable,
}

pub enum Change {
    /// GitLab announced a revision. It may be late, and the key may hold a newer one.
    Published { token: Token, payload: Revision },
    /// A read found that the key changed or vanished unannounced.
    Found {
        token: Token,
        revision: Option<Revision>,
    },
    /// Redis has been away for so long that any key may have changed.
    Lost,
}
