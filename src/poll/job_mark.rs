//! The mark by which any pod can tell that a poll follows a job.
//!
//! GitLab's 201 brings no revision, so the manager's next poll is as stale as its last. A pod that
//! does not know the runner would have to ask Redis, in a batch, and over a run of jobs those waits
//! add up. So a 201 gives the manager its old revision back with a mark. No key ever holds that, so
//! Workhorse and GitLab take it for stale, as they would have taken the old one.

use crate::watch::Revision;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum JobMark {
    Job,
    /// GitLab said that others were queued behind the job.
    MoreQueued,
}

impl JobMark {
    pub fn for_backlog(backlog: Option<u64>) -> Self {
        match backlog {
            Some(1..) => Self::MoreQueued,
            _ => Self::Job,
        }
    }

    fn suffix(self) -> &'static [u8] {
        match self {
            Self::Job => b"+job",
            Self::MoreQueued => b"+more",
        }
    }

    /// Replaces any mark that `seen` has.
    pub fn put_on(self, seen: &Revision) -> Revision {
        let plain = Self::take_off(seen).map(|(plain, _)| plain);
        let plain = plain.as_ref().unwrap_or(seen);
        [plain.as_bytes(), self.suffix()].concat().into()
    }

    /// `None` if it has no mark.
    pub fn take_off(seen: &Revision) -> Option<(Revision, Self)> {
        [Self::Job, Self::MoreQueued].into_iter().find_map(|mark| {
            let plain = seen.as_bytes().strip_suffix(mark.suffix())?;
            Some((plain.into(), mark))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_later_job_replaces_the_mark() {
        let plain = Revision::from(&b"old"[..]);
        let first = JobMark::for_backlog(Some(2)).put_on(&plain);
        assert_eq!(first.as_bytes(), b"old+more");
        let last = JobMark::for_backlog(Some(0)).put_on(&first);
        assert_eq!(JobMark::take_off(&last), Some((plain, JobMark::Job)));
    }
}
