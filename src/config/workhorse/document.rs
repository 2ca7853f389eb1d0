//! Workhorse's `config.toml`, read as loosely as Workhorse reads it.
//!
//! The tree is held as JSON, the language in which `config_command` amends it.

use std::{fmt::Display, path::Path, time::Duration};

use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::config::{ConfigError, read_text, values::parse_duration, wording};

pub type Entries = Map<String, Value>;

/// A table, less the keys that have been taken. No `Debug`, since it holds passwords.
#[derive(Default)]
pub struct Section {
    /// The keys that lead here, each followed by a dot.
    path: String,
    entries: Entries,
    /// What was left in the tables that have been taken.
    left_within: Vec<String>,
}

impl Section {
    pub fn read(path: &Path) -> Result<Self, ConfigError> {
        let text = read_text(path).map_err(ConfigError::on("-config"))?;
        Self::parse(&text).map_err(ConfigError::on(path.display()))
    }

    pub fn parse(text: &str) -> Result<Self, ConfigError> {
        match toml::from_str(text) {
            Ok(entries) => Ok(Self {
                entries,
                ..Self::default()
            }),
            Err(_) if text.contains("{%") => Err(ConfigError::new(
                "not TOML",
                "this is the template from GitLab's ConfigMap; use the file that the Workhorse \
                 container renders from it, /srv/gitlab/config/workhorse-config.toml",
            )),
            Err(error) => Err(wording::syntax(text, &error)),
        }
    }

    /// Merges tables and replaces everything else.
    pub fn overlay(&mut self, over: Entries) {
        overlay(&mut self.entries, over);
    }

    /// An empty string counts as unset, as it does in Go.
    pub fn text(&mut self, key: &str) -> Result<Option<String>, ConfigError> {
        Ok(self
            .take::<String>(key, "text in quotes")?
            .filter(|text| !text.is_empty()))
    }

    pub fn texts(&mut self, key: &str) -> Result<Option<Vec<String>>, ConfigError> {
        Ok(self
            .take::<Vec<_>>(key, "a list of texts in quotes")?
            .filter(|list| !list.is_empty()))
    }

    pub fn number(&mut self, key: &str) -> Result<Option<u32>, ConfigError> {
        self.take(key, "a whole number, without quotes")
    }

    pub fn duration(&mut self, key: &str) -> Result<Option<Duration>, ConfigError> {
        let parsed = self.text(key)?.map(|text| parse_duration(&text));
        parsed
            .transpose()
            .map_err(|problem| self.refusal(key, problem))
    }

    pub fn table<T>(
        &mut self,
        key: &str,
        read: impl FnOnce(&mut Self) -> Result<T, ConfigError>,
    ) -> Result<Option<T>, ConfigError> {
        let entries = self.take(key, "a table")?;
        entries
            .map(|entries| self.within(key, entries, read))
            .transpose()
    }

    pub fn tables<T>(
        &mut self,
        key: &str,
        read: impl Fn(&mut Self) -> Result<T, ConfigError>,
    ) -> Result<Vec<T>, ConfigError> {
        let tables: Option<Vec<Entries>> = self.take(key, "tables, each in double brackets")?;
        tables
            .into_iter()
            .flatten()
            .map(|entries| self.within(key, entries, &read))
            .collect()
    }

    pub fn refusal(&self, key: &str, problem: impl Display) -> ConfigError {
        ConfigError::new(format_args!("{}{key}", self.path), problem)
    }

    pub fn unused(self) -> impl Iterator<Item = String> {
        let Self {
            path,
            entries,
            left_within,
        } = self;
        let here = entries
            .into_iter()
            .map(move |(key, _)| format!("{path}{}", key.escape_debug()));
        here.chain(left_within)
    }

    fn within<T>(
        &mut self,
        key: &str,
        entries: Entries,
        read: impl FnOnce(&mut Self) -> Result<T, ConfigError>,
    ) -> Result<T, ConfigError> {
        let mut inner = Self {
            path: format!("{}{key}.", self.path),
            entries,
            ..Self::default()
        };
        let found = read(&mut inner)?;
        self.left_within.extend(inner.unused());
        Ok(found)
    }

    fn take<T: DeserializeOwned>(
        &mut self,
        key: &str,
        kind: &str,
    ) -> Result<Option<T>, ConfigError> {
        let value = remove(&mut self.entries, key);
        if let Some(other) = spelling(&self.entries, key) {
            return Err(self.refusal(key, format!("is given twice, once as {other}; keep one")));
        }
        // serde's own error would quote the value, which may be a password.
        let parsed = value.map(serde_json::from_value).transpose();
        parsed.map_err(|_| self.refusal(key, format!("must be {kind}")))
    }
}

/// Workhorse ignores letter case, and its own example has `sentinel_master` for `SentinelMaster`.
fn spelling<'a>(entries: &'a Entries, key: &str) -> Option<&'a String> {
    fn letters(key: &str) -> impl Iterator<Item = u8> {
        key.bytes()
            .filter(|byte| *byte != b'_')
            .map(|byte| byte.to_ascii_lowercase())
    }
    entries.keys().find(|spelt| letters(spelt).eq(letters(key)))
}

fn remove(entries: &mut Entries, key: &str) -> Option<Value> {
    let spelt = spelling(entries, key)?.clone();
    entries.remove(&spelt)
}

fn overlay(entries: &mut Entries, over: Entries) {
    for (key, value) in over.into_iter().filter(|(_, value)| !value.is_null()) {
        let merged = match (remove(entries, &key), value) {
            (under, Value::Object(over)) => {
                let mut under = match under {
                    Some(Value::Object(under)) => under,
                    _ => Entries::new(),
                };
                overlay(&mut under, over);
                Value::Object(under)
            }
            (_, value) => value,
        };
        entries.insert(key, merged);
    }
}
