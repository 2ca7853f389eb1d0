//! The token for GitLab's API.

use std::path::Path;

use hyper::header::HeaderValue;

use crate::config::{Config, ConfigError, Secret, read_secret};

/// Of an upstream's message, in characters.
const MOST_QUOTED: usize = 300;

pub struct ApiToken {
    secret: Secret,
    pub authorization: HeaderValue,
}

impl ApiToken {
    pub fn read(file: &Path) -> Result<Self, String> {
        let secret = read_secret(file)?.ok_or_else(|| format!("{} is empty", file.display()))?;
        let is_one_word = secret.expose().bytes().all(|byte| byte.is_ascii_graphic());
        let header = HeaderValue::try_from(format!("Bearer {}", secret.expose())).ok();
        let mut authorization = header
            .filter(|_| is_one_word)
            .ok_or_else(|| format!("{} must hold the token and nothing else", file.display()))?;
        authorization.set_sensitive(true);
        Ok(Self {
            secret,
            authorization,
        })
    }

    /// An upstream's words as one short line, without the token if they repeat it.
    pub fn quote(&self, text: &str) -> String {
        let text = text.replace(self.secret.expose(), "[FILTERED]");
        let shown = text.chars().take(MOST_QUOTED);
        shown
            .map(|c| if c.is_control() { ' ' } else { c })
            .collect()
    }
}

/// Refuses settings that name a file with no token in it.
pub fn check_token_file(config: &Config) -> Result<(), ConfigError> {
    let file = config.gitlab.api_token_file.as_deref();
    let token = file.map(ApiToken::read).transpose();
    token
        .map(drop)
        .map_err(ConfigError::on("gitlab.api_token_file"))
}
