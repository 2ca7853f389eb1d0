//! The mark by which any pod can tell that a poll follows a job.
//!
//! GitLab's 201 brings no revision, so the manager's next poll is as stale as its last. A pod that
//! does not know the runner would have to ask Redis, in a batch, and over a run of jobs those waits
//! add up. So a 201 gives the manager its old revision back with a mark. No key ever holds that, so
//! Workhorse and GitLab take it for stale, as they would have taken the old one.

use crate::watch::Revision;

const MARK: &[u8] = b"+job";

pub fn marked(seen: &Revision) -> Revision {
    let plain = unmarked(seen);
    [plain.as_ref().unwrap_or(seen).as_bytes(), MARK]
        .concat()
        .into()
}

/// `None` if it has no mark.
pub fn unmarked(seen: &Revision) -> Option<Revision> {
    seen.as_bytes().strip_suffix(MARK).map(Revision::from)
}
