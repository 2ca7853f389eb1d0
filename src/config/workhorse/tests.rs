use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use proptest::prelude::*;
use toml::{Table, toml};

use super::*;

const HELM: &str = include_str!("../../../config/workhorse/helm.toml");
const OMNIBUS: &str = include_str!("../../../config/workhorse/omnibus.toml");
const SENTINEL: &str = include_str!("../../../config/workhorse/omnibus-sentinel.toml");

fn attempt(flags: &str, file: &str) -> Result<Translation, ConfigError> {
    translate(
        WorkhorseFlags::parse(flags.split_whitespace().map(Into::into))?,
        Section::parse(file)?,
    )
}

fn translated(flags: &str, file: &str) -> Translation {
    attempt(flags, file).unwrap()
}

fn printed(translation: &Translation) -> Table {
    translation.file.parse().unwrap()
}

fn password(translation: &Translation) -> Option<String> {
    let password = translation.config.redis.login().password().unwrap();
    password.map(|password| password.expose().into())
}

#[test]
fn what_is_unset_keeps_paddocks_default() {
    let own = Config::from_toml("jobs_upstream.urls = ['http://localhost:8080']").unwrap();
    let zeros = translated(
        "-apiQueueDuration 0 -proxyHeadersTimeout 0s",
        "shutdown_timeout = '0s'",
    );
    for translation in [translated("", ""), zeros] {
        assert_eq!(format!("{:?}", translation.config), format!("{own:?}"));
    }
}

#[test]
fn the_linux_package_translates() {
    let flags = "-listenNetwork unix -listenUmask 007 -listenAddr /run/paddock.sock \
        -authBackend http://localhost:8080/gitlab -authSocket /run/puma.sock -documentRoot /public \
        -pprofListenAddr= -prometheusListenAddr localhost:9229 -secretPath /secret -logFormat json \
        -apiLimit 20 -apiQueueLimit 0 -apiQueueDuration 30s -apiCiLongPollingDuration 45s \
        -proxyHeadersTimeout 1m0s -propagateCorrelationID";
    let translation = translated(flags, OMNIBUS);
    let expected = toml! {
        relative_url_root = "/gitlab"
        listeners = [{ addr = "unix:/run/paddock.sock", socket_mode = "0770" }]
        admin_listeners = [{ addr = "localhost:9229" }]
        poll = { duration = "45s" }
        gate = { concurrency = 20, queue = 0, wait = "30s" }
        jobs_upstream = { urls = ["unix:/run/puma.sock"], header_timeout = "1m" }
        redis = { url = "unix:/var/opt/gitlab/redis/redis.socket" }
        drain = { timeout = "1m 5s" }
        log = { format = "json" }
    };
    assert_eq!(printed(&translation), expected);
    assert_eq!(password(&translation), None);
    assert_eq!(
        translation.unused,
        [
            "-documentRoot",
            "-propagateCorrelationID",
            "-secretPath",
            "image_resizer"
        ]
    );
}

#[test]
fn the_helm_chart_translates() {
    let translation = translated(
        "-listenNetwork tcp4 -listenAddr :8180 -authBackend puma:8080",
        HELM,
    );
    let expected = toml! {
        admin_listeners = [{ addr = "0.0.0.0:9229" }, { addr = "0.0.0.0:8182" }]
        jobs_upstream = { urls = ["http://puma:8080"] }
        redis = { url = "redis://gitlab-redis-master.gitlab.svc:6379", username = "default", db = 0 }
        drain = { delay = "10s", timeout = "1m 11s" }
        [[listeners]]
        addr = "0.0.0.0:8180"
        [[listeners]]
        addr = "0.0.0.0:8181"
        tls.cert_file = "/etc/gitlab/gitlab-workhorse/tls.crt"
        tls.key_file = "/etc/gitlab/gitlab-workhorse/tls.key"
    };
    assert_eq!(printed(&translation), expected);
    assert_eq!(password(&translation).unwrap(), "example-primary-password");
    assert_eq!(
        translation.unused,
        ["object_storage", "health_check_listener.check_interval"]
    );
}

#[test]
fn sentinel_and_its_primary_each_get_their_own_login_and_tls() {
    let translation = translated("", SENTINEL);
    let expected = toml! {
        tls.ca_file = "/etc/gitlab/ssl/redis-ca.crt"
        [sentinel]
        master = "gitlab-redis"
        urls = ["rediss://10.0.0.1:26379", "rediss://10.0.0.2:26379"]
        tls.ca_file = "/etc/gitlab/ssl/sentinel-ca.crt"
    };
    assert_eq!(printed(&translation)["redis"], expected.into());
    assert_eq!(
        printed(&translation)["trusted_proxies"],
        vec!["10.0.0.0/8"].into()
    );
    assert_eq!(password(&translation).unwrap(), "example-primary-password");
    let sentinel = translation.config.redis.sentinel.unwrap();
    assert_eq!(
        sentinel.password.unwrap().expose(),
        "example-sentinel-password"
    );
    assert!(
        translation.file.contains("redis.sentinel.password_file")
            && !translation.file.contains("example-")
    );
}

#[test]
fn sentinels_win_over_the_url_and_share_the_first_password() {
    let file = "[redis]\nURL = 'redis://:unused@old'\nsentinel_master = 'main'\nSentinelPassword = ''\n\
        sentinel = ['tcp://a:1', 'tcp://:first@b:2', 'tcp://:second@c:3']";
    let translation = translated("", file);
    assert_eq!(
        (password(&translation), translation.unused),
        (None, vec!["redis.URL".into()])
    );
    assert_eq!(
        translation
            .config
            .redis
            .sentinel
            .unwrap()
            .password
            .unwrap()
            .expose(),
        "first"
    );
}

#[test]
fn a_database_in_the_url_is_always_replaced() {
    let database = |more| {
        translated("", &format!("[redis]\nURL = 'redis://host/3'\n{more}"))
            .config
            .redis
            .database()
    };
    assert_eq!((database(""), database("DB = 5")), (0, 5));
}

#[test]
fn a_long_delay_still_leaves_time_for_work() {
    let drain = translated(
        "",
        "[health_check_listener]\naddr = ':1'\ngraceful_shutdown_delay = '40s'",
    )
    .config
    .drain;
    assert_eq!((drain.delay.as_secs(), drain.timeout.as_secs()), (40, 60));
}

#[test]
fn the_output_of_config_command_is_laid_over_the_file() {
    let command = r#"config_command = 'echo {"redis":{"password":"fetched","url":null}}'"#;
    let translation = translated("", &format!("{command}\n{HELM}"));
    assert_eq!(password(&translation).unwrap(), "fetched");
    assert_eq!(translation.file, translated("", HELM).file);
}

#[test]
fn a_refusal_names_the_cause_and_quotes_no_password() {
    let redis = |keys: &str| format!("[redis]\n{keys}");
    for (flags, file, words) in [
        (
            "",
            redis("URL = 'rediss://h'\ncredentials_provider.provider = 'azure'"),
            "Azure Entra",
        ),
        (
            "",
            redis("URL = 'rediss://h'\ntls.min_version = 'tls1.3'"),
            "redis.tls.min_version",
        ),
        (
            "",
            redis("URL = 'rediss://h'\ntls.max_version = 'tls1.1'"),
            "redis.tls.max_version",
        ),
        (
            "",
            redis("Sentinel = ['redis://a', 'rediss://b']"),
            "mixes rediss://",
        ),
        (
            "",
            redis("Sentinel = ['redis://:271828@a']"),
            "redis.SentinelMaster: is missing",
        ),
        ("", redis("Password = '271828'"), "redis.URL: is missing"),
        ("", redis("URL = 'redis://me:271828/x@h'"), "percent-encode"),
        ("", redis("URL = 'redis://me:27182?8@h'"), "percent-encode"),
        ("", redis("URL = 'redis://:271828@h:port'"), "redis.url"),
        (
            "",
            redis("URL = 'redis://a'\nurl = 'redis://b'"),
            "redis.URL: is given twice",
        ),
        (
            "",
            redis("Password = 271828"),
            "redis.Password: must be text",
        ),
        ("", redis("Password = \"271828"), "line 2"),
        (
            "",
            redis("Password = {% file.Read \"/password\" %}"),
            "template",
        ),
        ("", format!("a = {}", "[".repeat(100_000)), "line 1"),
        (
            "",
            "shutdown_timeout = '60'".into(),
            "shutdown_timeout: \"60\" is not a duration",
        ),
        ("", "[listeners]\naddr = ':1'".into(), "double brackets"),
        (
            "-prometheusListenAddr :1",
            "metrics_listener.addr = ':2'".into(),
            "not both",
        ),
        (
            "-authBackend http://me:271828@puma",
            String::new(),
            "credentials",
        ),
        ("-listenNetwork unix", String::new(), "needs -listenAddr"),
        (
            "-listenNetwork udp -listenAddr :1",
            String::new(),
            "-listenNetwork: \"udp\"",
        ),
        (
            "-listenNetwork unix -listenAddr @a",
            String::new(),
            "abstract",
        ),
        ("-authSocket @a", String::new(), "abstract"),
        ("-apiLimit -1", String::new(), "-apiLimit: \"-1\""),
    ] {
        let message = attempt(flags, &file).err().expect(words).to_string();
        assert!(
            message.contains(words) && !message.contains("27182"),
            "{words}: {message}"
        );
    }
}

/// Changes the case of the letters in keys and table names, as `upper` says in turn.
fn recase(file: &str, upper: &[bool]) -> String {
    let mut upper = upper.iter().cycle();
    let lines = file.lines().map(|line| {
        let (key, value) = line.split_at(line.find('=').unwrap_or(line.len()));
        // TOML itself minds the case, so every mention of a table must be spelt alike.
        if line.starts_with('[') {
            return line.to_ascii_uppercase();
        }
        let recased = key
            .chars()
            .zip(&mut upper)
            .map(|(letter, upper)| match upper {
                true => letter.to_ascii_uppercase(),
                false => letter.to_ascii_lowercase(),
            });
        recased.chain(value.chars()).collect()
    });
    lines.collect::<Vec<_>>().join("\r\n")
}

proptest! {
    #![proptest_config(crate::seeded(128))]

    #[test]
    fn letter_case_and_windows_habits_change_nothing(upper: [bool; 13]) {
        for file in [HELM, OMNIBUS, SENTINEL] {
            let saved = format!("\u{feff}{}", recase(file, &upper));
            prop_assert_eq!(translated("", &saved).file, translated("", file).file);
        }
    }

    #[test]
    fn any_password_arrives_whole_and_is_never_printed(odd in "\\PC{0,12}") {
        let secret = format!("hunter2{odd}");
        let encoded = utf8_percent_encode(&secret, NON_ALPHANUMERIC);
        for keys in [
            format!("URL = 'redis://me:{encoded}@host'\nPassword = ''"),
            format!("URL = 'unix://:{encoded}@/redis.sock'"),
            format!("URL = 'tcp://:old@host'\nPassword = {}", toml::Value::from(&*secret)),
        ] {
            let translation = translated("", &format!("[redis]\n{keys}"));
            prop_assert_eq!(password(&translation), Some(secret.clone()));
            let shown = format!("{}{:?}", translation.file, translation.config);
            prop_assert!(!shown.contains("hunter2"));
        }
    }

    #[test]
    fn whatever_is_printed_for_a_damaged_file_is_a_paddock_file(at in 0..HELM.len(), junk in "\\PC{0,3}") {
        let mut file = HELM.to_owned();
        file.insert_str(at, &junk);
        match attempt("", &file) {
            Ok(translation) => prop_assert!(Config::from_toml(&translation.file).is_ok()),
            Err(error) => prop_assert!(!error.to_string().contains("example-")),
        }
    }
}
