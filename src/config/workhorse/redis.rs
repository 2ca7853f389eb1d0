//! Workhorse's `[redis]` and `[Sentinel]` tables.

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use toml::Table;

use super::{document::Section, settings::Settings, tls};
use crate::config::{ConfigError, login::decode};

pub fn translate(file: &mut Section, settings: &mut Settings) -> Result<(), ConfigError> {
    let sentinel_tls = file.table("Sentinel", |sentinel| sentinel.table("tls", tls::client))?;
    file.table("redis", |redis| {
        server(redis, sentinel_tls.flatten(), settings)
    })?;
    Ok(())
}

fn server(
    redis: &mut Section,
    sentinel_tls: Option<Table>,
    settings: &mut Settings,
) -> Result<(), ConfigError> {
    let provider = redis.table("credentials_provider", |table| table.text("provider"))?;
    if provider.flatten().is_some() {
        return Err(redis.refusal(
            "credentials_provider",
            "Paddock cannot log in with Azure Entra tokens; give it a Username and a Password, \
             such as an access key, or leave the polls with Workhorse",
        ));
    }
    let (mut username, mut password) = (redis.text("Username")?, redis.text("Password")?);
    if let Some(urls) = redis.texts("Sentinel")? {
        sentinels(redis, &urls, sentinel_tls, settings)?;
    } else {
        let url = redis
            .text("URL")?
            .ok_or_else(|| redis.refusal("URL", "is missing, and so is Sentinel"))?;
        let url = SplitUrl::new(&url).map_err(|problem| redis.refusal("URL", problem))?;
        settings.set("redis.url", Some(&*url.server));
        username = username.or(url.username.clone());
        password = password.or(url.password.clone());
        match (&password, url.with_lone_word()) {
            (Some(password), _) => username = username.or(url.lone_name(password)),
            (None, Some(whole)) => settings.set_with_password("redis.url", whole, "redis.password"),
            (None, None) => {}
        }
    }
    settings.set("redis.username", username);
    settings.set_password("redis.password", password);
    settings.set("redis.db", redis.number("DB")?);
    settings.set("redis.tls", redis.table("tls", tls::client)?);
    Ok(())
}

fn sentinels(
    redis: &mut Section,
    urls: &[String],
    tls: Option<Table>,
    settings: &mut Settings,
) -> Result<(), ConfigError> {
    let urls: Result<Vec<_>, _> = urls.iter().map(|url| SplitUrl::new(url)).collect();
    let urls = urls.map_err(|problem| redis.refusal("Sentinel", problem))?;
    let secure = urls
        .iter()
        .filter(|url| url.server.starts_with("rediss:"))
        .count();
    if tls.is_none() && secure != 0 && secure != urls.len() {
        return Err(redis.refusal(
            "Sentinel",
            "mixes rediss:// with other schemes; use one, or set [Sentinel.tls]",
        ));
    }
    let master = redis.text("SentinelMaster")?;
    let master = master.ok_or_else(|| redis.refusal("SentinelMaster", "is missing"))?;
    let password = redis
        .text("SentinelPassword")?
        .or_else(|| urls.iter().find_map(|url| url.password.clone()));
    let name_in =
        |url: &SplitUrl| (url.username.clone()).or_else(|| url.lone_name(password.as_ref()?));
    let username = redis
        .text("SentinelUsername")?
        .or_else(|| urls.iter().find_map(name_in));
    if password.is_none() && urls.iter().any(|url| url.lone_word.is_some()) {
        let whole = |url: &SplitUrl| url.with_lone_word().unwrap_or(url.server.clone());
        let whole: Vec<_> = urls.iter().map(whole).collect();
        settings.set_with_password("redis.sentinel.urls", whole, "redis.sentinel.password");
    }

    settings.set("redis.sentinel.master", Some(master));
    let servers: Vec<_> = urls.into_iter().map(|url| url.server).collect();
    settings.set("redis.sentinel.urls", Some(servers));
    settings.set("redis.sentinel.username", username);
    settings.set_password("redis.sentinel.password", password);
    settings.set("redis.sentinel.tls", tls);
    Ok(())
}

/// A Redis URL with its login taken out, so that the rest can be printed.
struct SplitUrl {
    /// Has no database number: Workhorse always replaces it, with 0 if `DB` is unset.
    server: String,
    username: Option<String>,
    password: Option<String>,
    /// A login with no colon. It is the password, unless one is given elsewhere.
    lone_word: Option<String>,
}

impl SplitUrl {
    /// By hand, because the `url` crate refuses `unix://:password@/path`, which Go takes.
    fn new(url: &str) -> Result<Self, &'static str> {
        const ACCEPTED: &str = "is not like redis://host:port, rediss://host:port or unix:/path; \
                                in a password, percent-encode / and ?";
        let (url, options) = url.split_once('?').unwrap_or((url, ""));
        let (scheme, rest) = url.split_once(':').ok_or(ACCEPTED)?;
        let scheme = scheme.to_ascii_lowercase();
        let rest = rest.strip_prefix("//").unwrap_or(rest);
        let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        let (login, host) = authority.rsplit_once('@').unwrap_or(("", authority));
        let (username, password, lone_word) = match login.split_once(':') {
            Some((username, password)) => (username, password, ""),
            None => ("", "", login),
        };
        // A later @ means that the split fell inside a password.
        let sound = !path.contains('@') && !options.contains('@');
        let server = match scheme.as_str() {
            "unix" if host.is_empty() => format!("unix:{path}"),
            "redis" | "rediss" | "tcp" if sound => format!("{scheme}://{host}"),
            _ => return Err(ACCEPTED),
        };
        Ok(Self {
            server,
            username: decode(username),
            password: decode(password),
            lone_word: decode(lone_word),
        })
    }

    /// A word that repeats the password is no user name, and must not be printed as one.
    fn lone_name(&self, password: &str) -> Option<String> {
        self.lone_word.clone().filter(|word| word != password)
    }

    /// The URL again, if its whole login is one word. That is not to be printed.
    fn with_lone_word(&self) -> Option<String> {
        let word = self.lone_word.as_ref()?;
        let (scheme, host) = self.server.split_once("://")?;
        let word = utf8_percent_encode(word, NON_ALPHANUMERIC);
        Some(format!("{scheme}://{word}@{host}"))
    }
}
