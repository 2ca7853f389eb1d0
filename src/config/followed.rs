//! Noticing that files have changed: the settings, certificates, keys and authorities.
//!
//! The paths are looked at, not watched: Kubernetes changes a mounted file by swapping a symlink
//! above it, of which a watch on the file hears nothing.

use std::{
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use tokio::{
    task::spawn_blocking,
    time::{Instant, sleep},
};

/// A change counts once two looks agree on it, so that a file is not read while it is written,
/// nor a certificate before its key.
const LOOK_INTERVAL: Duration = Duration::from_millis(500);
/// What was refused may work later with no change to these files: a name may come to resolve, or
/// a descriptor to be free.
const RETRY_INTERVAL: Duration = Duration::from_secs(5);

/// Files that are read together. Make it before reading them, so that no change is missed.
pub struct Followed {
    paths: Arc<[PathBuf]>,
    seen: Vec<Option<Version>>,
    tried: Vec<Option<Version>>,
    refusal: Option<Refusal>,
}

#[derive(Clone, PartialEq)]
struct Version {
    inode: (u64, u64),
    bytes: u64,
    /// Moves with the contents and with the permissions, and cannot be set back.
    changed: (i64, i64),
}

struct Refusal {
    problem: String,
    at: Instant,
}

impl Followed {
    pub fn new(paths: impl IntoIterator<Item = PathBuf>) -> Self {
        let paths: Arc<[_]> = paths.into_iter().collect();
        let seen = versions(&paths);
        Self {
            paths,
            tried: seen.clone(),
            seen,
            refusal: None,
        }
    }

    /// Resolves when the files should be read again, and keeps doing so until that is
    /// [concluded](Self::conclude). So it may be dropped at any point.
    pub async fn due(&mut self) {
        loop {
            sleep(LOOK_INTERVAL).await;
            let before = self.seen.clone();
            self.look().await;
            let may_retry = |refusal: &Refusal| refusal.at.elapsed() >= RETRY_INTERVAL;
            let is_due = self.seen != self.tried || self.refusal.as_ref().is_some_and(may_retry);
            if is_due && self.seen == before {
                return;
            }
        }
    }

    /// To be called before a reading that was not [due](Self::due).
    pub async fn look(&mut self) {
        let paths = self.paths.clone();
        if let Ok(versions) = spawn_blocking(move || versions(&paths)).await {
            self.seen = versions;
        }
    }

    /// Notes what came of a reading. False if the same files only failed in the same way again.
    pub fn conclude<T>(&mut self, result: &Result<T, String>) -> bool {
        let problem = result.as_ref().err();
        let is_repeat = self.seen == self.tried
            && (self.refusal.as_ref()).is_some_and(|last| Some(&last.problem) == problem);
        self.tried.clone_from(&self.seen);
        self.refusal = problem.map(|problem| Refusal {
            problem: problem.clone(),
            at: Instant::now(),
        });
        !is_repeat
    }

    /// The first file that had no bytes at the last look.
    pub fn empty_file(&self) -> Option<&Path> {
        let is_empty = |version: &Option<Version>| version.as_ref().is_some_and(|v| v.bytes == 0);
        Some(&self.paths[self.seen.iter().position(is_empty)?])
    }
}

/// A pipe, such as `/dev/stdin`, can be read only once, so it has no versions.
fn versions(paths: &[PathBuf]) -> Vec<Option<Version>> {
    let version = |path| {
        let file = fs::metadata(path).ok()?;
        (file.is_file() || file.is_dir()).then(|| Version {
            inode: (file.dev(), file.ino()),
            bytes: file.len(),
            changed: (file.ctime(), file.ctime_nsec()),
        })
    };
    paths.iter().map(version).collect()
}

#[cfg(test)]
mod tests {
    use tempfile::NamedTempFile;
    use tokio::time::timeout;

    use super::*;

    const USED: Result<(), String> = Ok(());

    fn follow() -> (NamedTempFile, Followed) {
        let file = NamedTempFile::new().unwrap();
        let followed = Followed::new([file.path().into()]);
        (file, followed)
    }

    async fn is_due_within(limit: Duration, followed: &mut Followed) -> bool {
        timeout(limit, followed.due()).await.is_ok()
    }

    #[tokio::test(start_paused = true)]
    async fn a_file_is_due_only_once_it_has_stopped_changing() {
        let (file, mut followed) = follow();
        let one_look = LOOK_INTERVAL * 3 / 2;
        for length in 1..10 {
            fs::write(&file, "x".repeat(length)).unwrap();
            assert!(!is_due_within(one_look, &mut followed).await);
        }
        assert!(is_due_within(one_look, &mut followed).await);
        assert!(followed.conclude(&USED));
        assert!(!is_due_within(RETRY_INTERVAL * 2, &mut followed).await);
    }

    #[tokio::test(start_paused = true)]
    async fn what_was_refused_is_tried_again_and_is_news_only_once() {
        let (file, mut followed) = follow();
        let refused = Err::<(), _>("no".to_owned());
        fs::write(&file, "bad").unwrap();
        followed.due().await;
        assert!(followed.conclude(&refused));

        assert!(!is_due_within(RETRY_INTERVAL / 2, &mut followed).await);
        assert!(is_due_within(RETRY_INTERVAL, &mut followed).await);
        assert!(!followed.conclude(&refused));

        fs::write(&file, "as bad").unwrap();
        followed.due().await;
        assert!(followed.conclude(&refused));
    }
}
