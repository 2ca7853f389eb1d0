//! Why a request got no usable answer, and what the client is told.

use std::{error::Error as _, iter};

use hyper::StatusCode;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// Nothing was written anywhere.
    #[error("no endpoint accepts a connection: {0}")]
    Unreachable(String),
    #[error("the upstream failed after the request was written: {}", chain(.0))]
    Failed(hyper::Error),
    #[error("the upstream did not answer in time")]
    Timeout,
    #[error(
        "the answer carries {0}, which only Workhorse can act on: this pool points at Puma, \
         and only the poll routes may"
    )]
    Misrouted(&'static str),
    #[error("the upstream's answer cannot be passed on: {0}")]
    Unusable(&'static str),
    #[error("the request's body broke off")]
    UploadBroken,
    #[error("the request's body stalled")]
    UploadStalled,
}

impl Error {
    pub(super) fn of_exchange(error: hyper::Error) -> Self {
        // To hyper's client, the "user" is whoever supplies the request's body.
        match error.source().filter(|_| error.is_user()) {
            Some(cause) if cause.is::<tower_http::timeout::TimeoutError>() => Self::UploadStalled,
            Some(_) => Self::UploadBroken,
            None => Self::Failed(error),
        }
    }

    pub fn status(&self) -> StatusCode {
        match self {
            Self::Unreachable(_) => StatusCode::SERVICE_UNAVAILABLE,
            Self::Failed(_) | Self::Misrouted(_) | Self::Unusable(_) => StatusCode::BAD_GATEWAY,
            Self::Timeout => StatusCode::GATEWAY_TIMEOUT,
            Self::UploadBroken => StatusCode::BAD_REQUEST,
            Self::UploadStalled => StatusCode::REQUEST_TIMEOUT,
        }
    }

    /// For the client, so it names no address or other internals.
    pub fn explanation(&self) -> &'static str {
        match self {
            Self::Unreachable(_) => "GitLab is not reachable",
            Self::Failed(_) | Self::Misrouted(_) | Self::Unusable(_) => {
                "GitLab gave no usable answer"
            }
            Self::Timeout => "GitLab did not answer in time",
            Self::UploadBroken => "the request's body is malformed or incomplete",
            Self::UploadStalled => "the request's body stalled",
        }
    }
}

fn chain(error: &(dyn std::error::Error + 'static)) -> String {
    let causes = iter::successors(Some(error), |error| (*error).source());
    causes
        .map(ToString::to_string)
        .collect::<Vec<_>>()
        .join(": ")
}
