//! Messages for whoever has one kind of settings and is told of the other.

use super::document::Section;

pub const NO_REDIS: &str = "-config gave no [redis] table, so polls are only forwarded, never \
                            held; name the config.toml that Workhorse runs with";

/// How a refusal names a translated setting, and where that came from. The first match counts.
const SOURCES: [(&str, &str); 11] = [
    ("tls (--tls-cert, --tls-key) of", "tls of"),
    (
        "admin_listeners (--admin-listen)",
        "-prometheusListenAddr, metrics_listener or health_check_listener",
    ),
    ("listeners (--listen)", "-listenAddr or listeners"),
    ("listeners[0].addr", "-listenAddr"),
    (
        "admin_listeners",
        "-prometheusListenAddr, metrics_listener or health_check_listener ",
    ),
    ("jobs_upstream.urls", "-authBackend"),
    ("relative_url_root", "the path of -authBackend"),
    ("trusted_proxies", "trusted_cidrs_for_x_forwarded_for"),
    ("drain.timeout", "shutdown_timeout with the delay"),
    ("redis.sentinel.urls", "redis.Sentinel"),
    ("redis.sentinel: tls", "Sentinel.tls"),
];

/// Keys at the top of a file that only one of the two programs has.
const ONLY_WORKHORSES: [&str; 9] = [
    "shutdown_timeout",
    "object_storage",
    "image_resizer",
    "metrics_listener",
    "health_check_listener",
    "trusted_cidrs_for_propagation",
    "trusted_cidrs_for_x_forwarded_for",
    "config_command",
    "Sentinel",
];
const ONLY_PADDOCKS: [&str; 11] = [
    "upstream",
    "jobs_upstream",
    "admin_listeners",
    "trusted_proxies",
    "poll",
    "gate",
    "drain",
    "limits",
    "timeouts",
    "redis.password_file",
    "redis.tls.server_name",
];

/// `message` starts with the name of one of Paddock's settings.
pub fn in_workhorses_words(message: &str) -> String {
    let reworded = |(own, source)| Some(format!("{source}{}", message.strip_prefix(own)?));
    (SOURCES.into_iter().find_map(reworded)).unwrap_or_else(|| message.into())
}

/// Whether a file that Paddock cannot read as its own looks like Workhorse's.
pub fn is_workhorses_file(text: &str) -> bool {
    let Ok(file) = Section::parse(text) else {
        return false;
    };
    text.contains("SentinelMaster")
        || text.lines().any(|line| line.trim().starts_with("URL"))
        || file.unused().any(|key| ONLY_WORKHORSES.contains(&&*key))
}

/// Advice, if some of the keys that had no effect would have one in Paddock's own file.
pub fn misplaced(unused: &[String]) -> Option<String> {
    let own = unused.iter().find(|key| ONLY_PADDOCKS.contains(&&***key))?;
    Some(format!(
        "{own} is Paddock's own setting, which only `paddock serve --config` reads"
    ))
}
