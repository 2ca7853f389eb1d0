//! The one error of this module, and of whatever is built from settings.

use std::fmt::Display;

/// A setting that cannot be used, and why.
#[derive(Debug, thiserror::Error)]
#[error("{setting}: {problem}")]
pub struct ConfigError {
    setting: String,
    problem: String,
}

impl ConfigError {
    pub(crate) fn new(setting: impl Display, problem: impl Display) -> Self {
        Self {
            setting: setting.to_string(),
            problem: problem.to_string(),
        }
    }

    /// For `map_err`: blames a problem on `setting`.
    pub(crate) fn on<P: Display>(setting: impl Display) -> impl FnOnce(P) -> Self {
        move |problem| Self::new(setting, problem)
    }
}
