//! Paddock's settings under construction, with the passwords kept apart so that none is printed.

use std::time::Duration;

use toml::{Table, Value};

use crate::config::{Config, ConfigError};

/// No `Debug`, since it holds passwords.
#[derive(Default)]
pub struct Settings {
    public: Table,
    /// Laid over the public settings for a start, and never printed.
    private: Vec<(&'static str, Value)>,
    /// The passwords that a printed file lacks.
    left_out: Vec<&'static str>,
}

impl Settings {
    /// `path` is a dotted key. `None` leaves Paddock's default.
    pub fn set(&mut self, path: &str, value: Option<impl Into<Value>>) {
        if let Some(value) = value {
            insert(&mut self.public, path, value.into());
        }
    }

    pub fn set_duration(&mut self, path: &str, duration: Option<Duration>) {
        self.set(
            path,
            duration.map(|duration| humantime::format_duration(duration).to_string()),
        );
    }

    pub fn set_password(&mut self, path: &'static str, password: Option<String>) {
        if let Some(password) = password {
            self.set_with_password(path, password, path);
        }
    }

    /// For a value that holds what a Paddock file would give as the setting `password`.
    pub fn set_with_password(
        &mut self,
        path: &'static str,
        value: impl Into<Value>,
        password: &'static str,
    ) {
        self.private.push((path, value.into()));
        self.left_out.push(password);
    }

    pub fn to_config(&self) -> Result<Config, ConfigError> {
        let mut all = self.public.clone();
        for (path, value) in &self.private {
            insert(&mut all, path, value.clone());
        }
        serde_path_to_error::deserialize::<_, Config>(all)
            .map_err(|error| ConfigError::new(error.path(), error.inner().message()))
            .and_then(|config| config.validate().map(|()| config))
    }

    pub fn to_file(&self) -> String {
        let mut file = String::new();
        for path in &self.left_out {
            file +=
                &format!("# {path} is left out. Put it in a file, and name that in {path}_file.\n");
        }
        file + &self.public.to_string()
    }
}

/// A table of the entries that have a value.
pub fn table<const N: usize>(entries: [(&str, Option<Value>); N]) -> Table {
    entries
        .into_iter()
        .filter_map(|(key, value)| Some((key.to_owned(), value?)))
        .collect()
}

fn insert(table: &mut Table, path: &str, value: Value) {
    match path.split_once('.') {
        None => drop(table.insert(path.into(), value)),
        Some((key, rest)) => {
            if let Value::Table(inner) = table.entry(key).or_insert(Table::new().into()) {
                insert(inner, rest, value);
            }
        }
    }
}
