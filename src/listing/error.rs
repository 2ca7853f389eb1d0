//! Why a listing failed.

use std::time::Duration;

use humantime::format_duration;
use hyper::StatusCode;

use crate::upstream;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("gitlab.api_token_file: {0}")]
    TokenFile(String),
    #[error(transparent)]
    Upstream(#[from] upstream::Error),
    #[error("GitLab answered {}{}", .0, advice(*.0))]
    Status(StatusCode),
    #[error("relative_url_root makes no path: {0}")]
    Unsendable(#[from] hyper::http::Error),
    #[error(
        "the token may not list all runners; it needs the scope read_api, and a user who is an \
         administrator or has the permission read_admin_cicd"
    )]
    NoRight,
    #[error("GitLab does not know the runners' cost factors")]
    NoCostFactors,
    #[error("GitLab reported an error: {0}")]
    Reported(String),
    #[error("the answer is not a page of runners: {0}")]
    Malformed(String),
    #[error("a page broke off: {0}")]
    BrokeOff(String),
    #[error("a page is larger than the limit of {0} MiB")]
    LargePage(usize),
    #[error("a page took longer than {}", format_duration(*.0))]
    SlowPage(Duration),
    #[error("the pages together took longer than {}", format_duration(*.0))]
    Slow(Duration),
    #[error(
        "GitLab counts {total} runners and lists only {listed}; the token's user may not see all"
    )]
    Incomplete { listed: usize, total: usize },
    #[error("GitLab's pages repeat, or do not end")]
    Endless,
    #[error("GitLab has more runners than the limit of {0}; delete the stale ones")]
    ManyRunners(usize),
    #[error("the runners' tags take more than the limit of {0} MiB")]
    ManyTags(usize),
}

fn advice(status: StatusCode) -> &'static str {
    match status.as_u16() {
        401 => "; the token is wrong, expired or revoked, or lacks the scope read_api",
        403 => "; the token's user may be blocked, or may not have accepted the terms",
        300..=399 | 404 => "; see that the jobs pool is GitLab, and check relative_url_root",
        _ => "",
    }
}

impl Error {
    /// Passes whatever text came from the upstream through `clean`.
    pub(super) fn map_quoted(self, clean: impl FnOnce(&str) -> String) -> Self {
        match self {
            Self::Reported(text) => Self::Reported(clean(&text)),
            Self::Malformed(text) => Self::Malformed(clean(&text)),
            other => other,
        }
    }
}
