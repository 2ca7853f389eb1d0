//! Where the settings come from, so that they can be read again.

use std::sync::Arc;

use super::{Config, ConfigError, Followed};

pub struct Source {
    /// Blocks, and may run Workhorse's `config_command`.
    pub read: Arc<dyn Fn() -> Result<Reading, ConfigError> + Send + Sync>,
    pub file: Followed,
    /// Puts a refusal in the words that the settings were written in.
    pub reword: fn(&str) -> String,
}

pub struct Reading {
    pub config: Config,
    /// What a reload would apply, if flags or variables did not win over the file.
    pub overridden: Vec<&'static str>,
}
