//! Asking a runner to send its poll again, so that the request that takes a job is fresh.
//!
//! The `Location` counts the recalls, which bounds a chain of them on whichever pods it lands.

use hyper::{header::USER_AGENT, http::request};

const PARAMETER: &str = "recall=";
/// Go follows nine redirects. A runner waits 10 minutes for each answer and 60 for the chain.
const LONGEST_CHAIN: u8 = 5;

/// The next recall in a chain.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Recall(u8);

impl Recall {
    /// Relative to the request, so that it keeps any prefix that a proxy has stripped, and no
    /// client can steer it to another host.
    pub fn location(self) -> String {
        format!("?{PARAMETER}{}", self.0)
    }
}

/// How often a poll has been recalled, if its sender is known to follow a 307.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Recalls {
    Unsupported,
    Had(u8),
}

impl Recalls {
    /// For a request on the public poll route.
    pub fn of(head: &request::Parts) -> Self {
        let agent = head.headers.get(USER_AGENT);
        if !agent.is_some_and(|agent| agent.as_bytes().starts_with(b"gitlab-runner ")) {
            return Self::Unsupported;
        }
        let mut pairs = head.uri.query().unwrap_or_default().split('&');
        let count = pairs.find_map(|pair| pair.strip_prefix(PARAMETER));
        Self::Had(count.map_or(0, |count| count.parse().unwrap_or(LONGEST_CHAIN)))
    }

    pub fn next(self) -> Option<Recall> {
        match self {
            Self::Had(count @ ..LONGEST_CHAIN) => Some(Recall(count + 1)),
            _ => None,
        }
    }

    pub fn is_returning(self) -> bool {
        matches!(self, Self::Had(1..))
    }
}

#[cfg(test)]
mod tests {
    use std::iter::successors;

    use hyper::Request;

    use super::*;

    fn recalls(agent: &str, target: &str) -> Recalls {
        let request = Request::post(target).header(USER_AGENT, agent).body(());
        Recalls::of(&request.unwrap().into_parts().0)
    }

    #[test]
    fn a_chain_ends_after_five_recalls() {
        let next = |query: &String| {
            Some(
                recalls("gitlab-runner 19", &format!("/{query}"))
                    .next()?
                    .location(),
            )
        };
        let chain: Vec<_> = successors(next(&String::new()), next).collect();
        assert_eq!(chain.len(), 5);
        assert_eq!(chain[4], "?recall=5");
    }

    #[test]
    fn nothing_doubtful_is_recalled() {
        for agent in ["", "curl/8", "gitlab-runner-helper 19", "GitLab-Runner 19"] {
            assert_eq!(recalls(agent, "/").next(), None, "{agent}");
        }
        for target in [
            "/?recall=",
            "/?a=b&recall=-1",
            "/?recall=255",
            "/?recall=256",
        ] {
            assert_eq!(recalls("gitlab-runner 19", target).next(), None, "{target}");
        }
    }
}
