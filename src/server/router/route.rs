//! Tells polls from other requests, by Workhorse's rules.

use std::borrow::Cow;

use hyper::Method;

use crate::{config::UrlRoot, telemetry::RouteLabels};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Route {
    JobRequest,
    /// The same poll, relayed by the Job Router in GitLab's agent server.
    JobRouterRequest,
    Api,
    Other,
}

impl Route {
    /// Matches the path still escaped, but with dot segments and doubled slashes resolved.
    pub fn of(method: &Method, path: &str, root: &UrlRoot) -> Self {
        match (method, resolve(path).strip_prefix(root.as_str())) {
            (&Method::POST, Some("/api/v4/jobs/request")) => Self::JobRequest,
            (&Method::POST, Some("/api/v4/internal/ci/job_router/jobs/request")) => {
                Self::JobRouterRequest
            }
            (_, Some(path)) if path.starts_with("/api/") => Self::Api,
            _ => Self::Other,
        }
    }

    pub fn is_poll(self) -> bool {
        matches!(self, Self::JobRequest | Self::JobRouterRequest)
    }

    pub fn labels(self) -> &'static RouteLabels {
        match self {
            Self::JobRequest => &RouteLabels {
                id: "api_jobs_request",
                pattern: r"^/api/v4/jobs/request\z",
            },
            Self::JobRouterRequest => &RouteLabels {
                id: "api_job_router_jobs_request",
                pattern: r"^/api/v4/internal/ci/job_router/jobs/request\z",
            },
            Self::Api => &RouteLabels {
                id: "api",
                pattern: "^/api/",
            },
            Self::Other => &RouteLabels {
                id: "default",
                pattern: "",
            },
        }
    }
}

fn resolve(path: &str) -> Cow<'_, str> {
    if !path
        .as_bytes()
        .windows(2)
        .any(|pair| matches!(pair, b"//" | b"/."))
    {
        return path.into();
    }
    let mut resolved = String::new();
    for segment in path.split('/') {
        match segment {
            "" | "." => {}
            ".." => resolved.truncate(resolved.rfind('/').unwrap_or(0)),
            segment => resolved.extend(["/", segment]),
        }
    }
    if path.ends_with('/') {
        resolved.push('/');
    }
    resolved.into()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn is_poll(root: &str, path: &str) -> bool {
        Route::of(&Method::POST, path, &root.to_owned().try_into().unwrap()).is_poll()
    }

    #[test]
    fn a_poll_is_matched_as_workhorse_matches_it() {
        for path in [
            "/api/v4/jobs/request",
            "//api/./v4/x/../jobs/request",
            "/../api/v4/jobs/request",
        ] {
            assert!(is_poll("", path), "{path}");
        }
        for path in [
            "/api/v4/jobs/request/",
            "/api/v4/jobs/%72equest",
            "/api/v4/jobs/requests",
        ] {
            assert!(!is_poll("", path), "{path}");
        }
    }

    #[test]
    fn with_a_root_only_polls_under_it_match() {
        assert!(is_poll(
            "gitlab/",
            "/gitlab/api/v4/internal/ci/job_router/jobs/request"
        ));
        assert!(!is_poll("/gitlab", "/api/v4/jobs/request"));
        assert!(!is_poll("/git", "/gitlab/api/v4/jobs/request"));
    }

    proptest! {
        #![proptest_config(crate::seeded(256))]

        #[test]
        fn resolving_leaves_nothing_to_resolve(path in "/[/.a]{0,16}") {
            let resolved = resolve(&path);
            prop_assert!(!resolved.contains("//") && !resolved.split('/').any(|s| s == "." || s == ".."));
            prop_assert_eq!(resolve(&resolved), &*resolved);
        }
    }
}
