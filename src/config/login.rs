//! The user name and password for a Redis or a Sentinel, from its URL and the settings beside it.

use std::path::{Path, PathBuf};

use percent_encoding::percent_decode_str;

use super::{file::read_text, values::Secret};

/// What stands before the `@` of a URL.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct UrlLogin {
    username: Option<String>,
    password: Option<Secret>,
    /// A word with no colon. redis-cli takes it for the password, and GitLab for the user name.
    lone_word: Option<Secret>,
    is_decoded: bool,
}

impl UrlLogin {
    pub fn parse(text: &str) -> Self {
        let secret = |part| decode(part).as_deref().map(Secret::from);
        match text.split_once(':') {
            Some((username, password)) => Self {
                username: decode(username),
                password: secret(password),
                lone_word: None,
                is_decoded: decode(password).is_some_and(|decoded| decoded != password),
            },
            None => Self {
                lone_word: secret(text),
                ..Self::default()
            },
        }
    }
}

/// One part of a login. If its escapes do not make text, as in `up50%fast`, they are no escapes.
pub fn decode(part: &str) -> Option<String> {
    let decoded = percent_decode_str(part).decode_utf8();
    (!part.is_empty()).then(|| decoded.map_or_else(|_| part.into(), Into::into))
}

/// The settings, laid over the URL. An empty one counts as unset.
#[derive(Clone, Debug)]
pub struct Login {
    pub username: Option<String>,
    password: Option<Secret>,
    password_file: Option<PathBuf>,
    url: UrlLogin,
}

/// What to send with AUTH.
pub struct Credentials {
    pub username: Option<Secret>,
    pub password: Option<Secret>,
    pub origin: PasswordOrigin,
}

/// Where a password came from, which decides what to say when it is refused.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PasswordOrigin {
    Given,
    /// A URL in which it had percent escapes.
    Decoded,
    /// A URL with one word before its `@`.
    LoneWord,
    /// There is none. A named user is sent with an empty one, which `nopass` accepts.
    Missing,
}

impl Login {
    pub(super) fn new(
        username: &Option<String>,
        password: &Option<Secret>,
        password_file: &Option<PathBuf>,
        url: Option<&UrlLogin>,
    ) -> Self {
        let url = url.cloned().unwrap_or_default();
        let username = username.clone().filter(|name| !name.is_empty());
        Self {
            username: username.or_else(|| url.username.clone()),
            password: (password.clone()).filter(|secret| !secret.expose().is_empty()),
            password_file: (password_file.clone()).filter(|path| !path.as_os_str().is_empty()),
            url,
        }
    }

    /// Reads the file anew on each call, so that a rotated password needs no restart.
    pub fn password(&self) -> Result<Option<Secret>, String> {
        let from_file = self.password_file.as_deref().map(read_secret);
        Ok((from_file.transpose()?.flatten())
            .or_else(|| self.password.clone())
            .or_else(|| self.url.password.clone()))
    }

    pub fn credentials(&self) -> Result<Credentials, String> {
        let username = self.username.as_deref().map(Secret::from);
        let lone_word = self.url.lone_word.clone();
        let is_only_in_url = self.password.is_none() && self.password_file.is_none();
        let (username, password, origin) = match self.password()? {
            Some(password) if is_only_in_url && self.url.is_decoded => {
                (username, Some(password), PasswordOrigin::Decoded)
            }
            Some(password) => (
                username.or(lone_word),
                Some(password),
                PasswordOrigin::Given,
            ),
            None if lone_word.is_some() => (username, lone_word, PasswordOrigin::LoneWord),
            None if username.is_some() => (username, Some("".into()), PasswordOrigin::Missing),
            None => (None, None, PasswordOrigin::Missing),
        };
        Ok(Credentials {
            username,
            password,
            origin,
        })
    }

    /// What to say when the server wants a password and there is none.
    pub fn why_missing(&self) -> String {
        match &self.password_file {
            Some(path) => format!("{} is empty", path.display()),
            None => "none is set".into(),
        }
    }
}

pub fn read_secret(path: &Path) -> Result<Option<Secret>, String> {
    if path.is_relative() && path.as_os_str().len() >= 12 && !path.is_file() {
        // A long one may be the secret itself, so it is not repeated.
        return Err("no file has that name; give the path of a file that holds the secret".into());
    }
    let text = read_text(path)?;
    let password = text.trim_start_matches('\u{feff}').trim();
    Ok((!password.is_empty()).then(|| password.into()))
}
