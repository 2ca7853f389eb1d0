//! Fetches the runners from the jobs pool, one page after another.
//!
//! Puma serves this route without Workhorse's signature, and in production under any `Host`.

use std::{
    collections::HashSet,
    hash::{BuildHasher, RandomState},
    path::Path,
    time::Duration,
};

use bytes::Bytes;
use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::{
    Request, StatusCode,
    header::{ACCEPT, AUTHORIZATION, CONTENT_LENGTH, CONTENT_TYPE, USER_AGENT},
};
use tokio::{task::spawn_blocking, time::timeout};

use super::{
    error::Error,
    page::{self, Edition, PAGE_LENGTH, Page},
    sets::{Listing, Sorter},
    token::ApiToken,
};
use crate::{
    config::UrlRoot,
    upstream::{self, Outgoing, Pool},
};

const MOST_RUNNERS: usize = 20_000;
/// With room for short pages: GitLab leaves out the runners that the user may not see.
const MOST_PAGES: usize = 2 * MOST_RUNNERS / PAGE_LENGTH;
/// A page has 1.3 MB if each runner has GitLab's limit of 50 tags, with 255 characters each.
const LARGEST_PAGE_MIB: usize = 4;
/// After this, GitLab itself gives a query up.
const PAGE_PATIENCE: Duration = Duration::from_secs(30);
const PATIENCE: Duration = Duration::from_secs(5 * 60);

/// Gives up on a listing before its first pages are out of date.
pub async fn in_time<T>(listing: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
    let result = timeout(PATIENCE, listing).await;
    result.unwrap_or(Err(Error::Slow(PATIENCE)))
}

/// All of the runners, or none: one that is missing may share its short token with another.
pub async fn list(pool: &Pool, root: &UrlRoot, token_file: &Path) -> Result<Listing, Error> {
    let file = token_file.to_owned();
    let token = spawn_blocking(move || ApiToken::read(&file)).await;
    let token = token.unwrap_or_else(|error| Err(error.to_string()));
    let api = Api {
        pool,
        path: format!("{}/api/graphql", root.as_str()),
        token: token.map_err(Error::TokenFile)?,
    };
    let listing = match api.all_pages(Edition::Enterprise).await {
        Err(Error::NoCostFactors) => api.all_pages(Edition::Community).await,
        listing => listing,
    };
    listing.map_err(|error| error.map_quoted(|text| api.token.quote(text)))
}

struct Api<'a> {
    pool: &'a Pool,
    path: String,
    token: ApiToken,
}

impl Api<'_> {
    async fn all_pages(&self, edition: Edition) -> Result<Listing, Error> {
        let patience = PAGE_PATIENCE.min(self.pool.header_timeout());
        let mut sorter = Sorter::default();
        // Only their hashes are kept, since a cursor may be as long as a page.
        let (mut cursors, hasher) = (HashSet::new(), RandomState::new());
        let mut after: Option<String> = None;
        while cursors.len() < MOST_PAGES && cursors.insert(hasher.hash_one(&after)) {
            let page = match timeout(patience, self.page(edition, after.as_deref())).await {
                Err(_) | Ok(Err(Error::Upstream(upstream::Error::Timeout))) => {
                    Err(Error::SlowPage(patience))
                }
                Ok(page) => page,
            }?;
            if page.total.max(sorter.total() + page.runners.len()) > MOST_RUNNERS {
                return Err(Error::ManyRunners(MOST_RUNNERS));
            }
            (page.runners.into_iter()).try_for_each(|runner| sorter.add(runner))?;
            if page.next.is_none() {
                // A few may have been registered while the pages were fetched.
                let (listed, total) = (sorter.total(), page.total);
                return match listed + (total / 10).max(2) < total {
                    true => Err(Error::Incomplete { listed, total }),
                    false => Ok(sorter.finish()),
                };
            }
            after = page.next;
        }
        Err(Error::Endless)
    }

    /// A redirect is not followed, so the token goes nowhere else.
    async fn page(&self, edition: Edition, after: Option<&str>) -> Result<Page, Error> {
        let body = Bytes::from(page::query(edition, after));
        let request = Request::post(&self.path)
            .header(USER_AGENT, concat!("paddock ", env!("CARGO_PKG_VERSION")))
            .header(AUTHORIZATION, self.token.authorization.clone())
            .header(ACCEPT, "application/json")
            .header(CONTENT_TYPE, "application/json")
            .header(CONTENT_LENGTH, body.len())
            .body(Outgoing::Whole(body))?;
        let answer = self.pool.send(request).await?;
        let status = answer.status();
        if status != StatusCode::OK {
            return Err(Error::Status(status));
        }
        let body = Limited::new(answer.into_body(), LARGEST_PAGE_MIB << 20);
        match body.collect().await {
            Ok(body) => page::parse(&body.to_bytes()),
            Err(error) if error.is::<LengthLimitError>() => Err(Error::LargePage(LARGEST_PAGE_MIB)),
            Err(error) => Err(Error::BrokeOff(error.to_string())),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::future::pending;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_listing_that_goes_on_and_on_is_given_up() {
        let error = in_time::<()>(pending()).await.unwrap_err();
        assert_eq!(error.to_string(), "the pages together took longer than 5m");
    }
}
