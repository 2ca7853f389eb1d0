//! Running `paddock check --connect`, and reading its report.

use std::{fs, future::pending};

use tempfile::NamedTempFile;
use tokio::{process::Command, select};

use crate::support::{PADDOCK, Upstream, soon};

pub struct Findings {
    pub has_passed: bool,
    pub text: String,
}

impl Findings {
    pub async fn of(redis_url: &str) -> Self {
        Self::beside_gitlab(["--redis", redis_url]).await
    }

    pub async fn of_config(config: &str) -> Self {
        let file = NamedTempFile::new().unwrap();
        fs::write(&file, config).unwrap();
        Self::beside_gitlab(["--config", file.path().to_str().unwrap()]).await
    }

    async fn beside_gitlab([flag, value]: [&str; 2]) -> Self {
        let puma = Upstream::start().await;
        let refuse = async {
            puma.next().await.answer(403, &[], "").await;
            pending().await
        };
        let args = [flag, value, "--jobs-upstream", &puma.url];
        select! {
            findings = Self::with(&args) => findings,
            never = refuse => never,
        }
    }

    pub async fn with(args: &[&str]) -> Self {
        let mut command = Command::new(PADDOCK);
        command.env_clear().args(["check", "--connect"]).args(args);
        let output = soon("the check", command.output()).await.unwrap();
        Self {
            has_passed: output.status.success(),
            text: String::from_utf8([output.stdout, output.stderr].concat()).unwrap(),
        }
    }

    #[track_caller]
    pub fn assert_connects(&self) {
        self.assert("ok", "logs in, reads and subscribes");
    }

    /// Checks for a line that starts with `verdict` and says `finding`.
    #[track_caller]
    pub fn assert(&self, verdict: &str, finding: &str) {
        let says = |line: &str| line.starts_with(verdict) && line.contains(finding);
        assert!(
            self.text.lines().any(says),
            "no {finding:?} in:\n{}",
            self.text
        );
        assert_eq!(self.has_passed, !self.text.contains("failed  "));
        assert!(!self.text.contains("PASSWORD"), "{}", self.text);
    }
}
