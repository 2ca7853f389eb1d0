//! Workhorse's flags and `config.toml`, translated into Paddock's own settings.
//!
//! Each setting is taken out of its source as it is translated, so what remains is exactly what
//! Paddock does not use.

mod command;
mod document;
mod flags;
mod listeners;
mod redis;
mod settings;
#[cfg(test)]
mod tests;
mod tls;
mod wording;

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use url::{Position, Url};

use self::{document::Section, settings::Settings};
pub use self::{
    flags::WorkhorseFlags,
    wording::{in_workhorses_words, is_workhorses_file},
};
use super::{Config, ConfigError, DrainSettings, Followed, Reading, Source};

/// Paddock has no default upstream, so here alone Workhorse's applies.
const DEFAULT_BACKEND: &str = "http://localhost:8080";

pub struct Translation {
    pub config: Config,
    /// The same settings as a Paddock file, without passwords.
    pub file: String,
    /// The flags and keys that were given and have no effect.
    pub unused: Vec<String>,
}

impl Translation {
    pub fn warnings(&self) -> impl Iterator<Item = String> {
        let no_redis = self.config.redis.target().is_none();
        let no_redis = no_redis.then(|| wording::NO_REDIS.to_owned());
        no_redis.into_iter().chain(wording::misplaced(&self.unused))
    }
}

impl WorkhorseFlags {
    /// To be taken before the first [`Self::translate`], so that no change to the file is missed.
    pub fn source(&self) -> Source {
        let flags = self.clone();
        Source {
            file: Followed::new(self.clone().text("config").map(PathBuf::from)),
            read: Arc::new(move || {
                Ok(Reading {
                    config: flags.clone().translate()?.config,
                    overridden: Vec::new(),
                })
            }),
            reword: in_workhorses_words,
        }
    }

    /// Also reads the file that `-config` names, and runs its `config_command`.
    pub fn translate(mut self) -> Result<Translation, ConfigError> {
        let file = match self.text("config") {
            Some(path) => Section::read(Path::new(&path))?,
            None => Section::default(),
        };
        translate(self, file)
    }
}

fn translate(mut flags: WorkhorseFlags, mut file: Section) -> Result<Translation, ConfigError> {
    if let Some(command) = file.text("config_command")? {
        file.overlay(command::run(&command).map_err(ConfigError::on("config_command"))?);
    }
    let mut settings = Settings::default();
    backend(&mut flags, &mut settings)?;
    polls(&mut flags, &mut settings)?;
    log(&mut flags, &mut settings)?;
    listeners::for_runners(&mut flags, &mut file, &mut settings)?;
    let delay = listeners::for_admin(&mut flags, &mut file, &mut settings)?;
    drain(delay, file.duration("shutdown_timeout")?, &mut settings);
    redis::translate(&mut file, &mut settings)?;
    settings.set(
        "trusted_proxies",
        file.texts("trusted_cidrs_for_x_forwarded_for")?,
    );

    Ok(Translation {
        config: settings.to_config()?,
        file: settings.to_file(),
        unused: flags.unused().chain(file.unused()).collect(),
    })
}

fn backend(flags: &mut WorkhorseFlags, settings: &mut Settings) -> Result<(), ConfigError> {
    let mut backend = flags.text("authBackend").unwrap_or(DEFAULT_BACKEND.into());
    if !backend.contains("://") {
        backend.insert_str(0, "http://");
    }
    let backend = Url::parse(&backend).map_err(ConfigError::on("-authBackend"))?;
    let endpoint = match flags.text("authSocket") {
        Some(path) => listeners::unix_address(&path).map_err(ConfigError::on("-authSocket"))?,
        None => backend[..Position::BeforePath].into(),
    };
    settings.set("jobs_upstream.urls", Some(vec![endpoint]));
    settings.set(
        "relative_url_root",
        Some(backend.path()).filter(|path| *path != "/"),
    );
    let timeout = flags.duration("proxyHeadersTimeout")?;
    settings.set_duration("jobs_upstream.header_timeout", unless_zero(timeout));
    Ok(())
}

fn polls(flags: &mut WorkhorseFlags, settings: &mut Settings) -> Result<(), ConfigError> {
    settings.set_duration("poll.duration", flags.duration("apiCiLongPollingDuration")?);
    settings.set("gate.concurrency", flags.number("apiLimit")?);
    settings.set("gate.queue", flags.number("apiQueueLimit")?);
    settings.set_duration(
        "gate.wait",
        unless_zero(flags.duration("apiQueueDuration")?),
    );
    Ok(())
}

fn log(flags: &mut WorkhorseFlags, settings: &mut Settings) -> Result<(), ConfigError> {
    match flags.text("logFormat").as_deref() {
        None => {}
        Some("json") => settings.set("log.format", Some("json")),
        Some("text" | "structured") => settings.set("log.format", Some("text")),
        Some("none") => settings.set("log.access", Some(false)),
        Some(other) => {
            let problem = format!("{other:?} is not json, text, structured or none");
            return Err(ConfigError::new("-logFormat", problem));
        }
    }
    Ok(())
}

/// Workhorse counts its timeout from the end of the delay, and Paddock from the signal.
fn drain(delay: Option<Duration>, work: Option<Duration>, settings: &mut Settings) {
    let (delay, work) = (unless_zero(delay), unless_zero(work));
    if delay.or(work).is_some() {
        let default = DrainSettings::default();
        let timeout =
            delay.unwrap_or(default.delay) + work.unwrap_or(default.timeout - default.delay);
        settings.set_duration("drain.delay", delay);
        settings.set_duration("drain.timeout", Some(timeout));
    }
}

/// For settings of which Workhorse cannot tell zero from unset.
fn unless_zero(duration: Option<Duration>) -> Option<Duration> {
    duration.filter(|duration| !duration.is_zero())
}

/// Takes an argument on each line, and reads no file. What is printed for the flags must load.
#[cfg(any(test, fuzzing))]
pub fn fuzz(lines: &[u8]) {
    let args = String::from_utf8_lossy(lines);
    let flags = WorkhorseFlags::parse(args.split('\n').map(Into::into));
    if let Ok(translation) = flags.and_then(|flags| translate(flags, Section::default())) {
        Config::from_toml(&translation.file).unwrap();
    }
}
