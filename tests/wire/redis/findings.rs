//! Running `paddock check --connect`, and reading its report.

use std::fs;

use tempfile::NamedTempFile;
use tokio::process::Command;

use crate::support::{PADDOCK, Upstream, soon};

pub struct Findings {
    pub has_passed: bool,
    pub text: String,
}

impl Findings {
    pub async fn of(redis_url: &str) -> Self {
        let puma = Upstream::start().await;
        Self::with(&["--redis", redis_url, "--jobs-upstream", &puma.url]).await
    }

    pub async fn of_config(config: &str) -> Self {
        let (file, puma) = (NamedTempFile::new().unwrap(), Upstream::start().await);
        fs::write(&file, config).unwrap();
        let path = file.path().to_str().unwrap();
        Self::with(&["--config", path, "--jobs-upstream", &puma.url]).await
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
