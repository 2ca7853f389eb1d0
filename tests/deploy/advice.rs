//! A message speaks of the mode that it appears in, and shows no secret.

use std::fs;

use crate::{PADDOCK, isolated, repository};

/// All that `line` prints, with `file` as `config.toml`.
fn said(line: &str, file: &str) -> String {
    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join("config.toml"), file).unwrap();
    let mut command = isolated(PADDOCK);
    let output = command
        .current_dir(&dir)
        .args(line.split(' '))
        .output()
        .unwrap();
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    assert!(!text.contains("hunter2"), "{text}");
    text
}

#[track_caller]
fn assert_says(line: &str, file: &str, words: &str) {
    let text = said(line, file);
    assert!(text.contains(words), "no {words:?} in: {text}");
}

#[test]
fn a_file_or_flag_of_the_other_mode_is_sent_there() {
    let read = |name: &str| fs::read_to_string(repository().join("config").join(name)).unwrap();
    for name in ["helm", "omnibus", "omnibus-sentinel"] {
        let file = read(&format!("workhorse/{name}.toml"));
        assert_says(
            "check --config config.toml",
            &file,
            "`paddock workhorse -config`",
        );
    }
    let print = "workhorse --print-config -config config.toml";
    assert_says(print, &read("omnibus.toml"), "`paddock serve --config`");
    assert_says(
        "workhorse --redis=redis://:hunter2@a",
        "",
        "`paddock serve`",
    );
}

#[test]
fn workhorse_mode_blames_workhorses_own_settings() {
    let listener = "[[listeners]]\naddr = '127.0.0.1:0'\ntls.certificate = 'gone'\n";
    for (flags, file, words) in [
        ("-listenAddr 8181", "", "paddock: -listenAddr: "),
        (
            "-listenNetwork unix -listenAddr gone/a",
            "",
            "paddock: -listenAddr or listeners: ",
        ),
        (
            "-authSocket= -authBackend ftp://a",
            "",
            "paddock: -authBackend: ",
        ),
        (
            "--",
            "trusted_cidrs_for_x_forwarded_for = ['a']",
            "paddock: trusted_cidrs_for",
        ),
        ("--", listener, "paddock: listeners.tls.key: is missing"),
        (
            "--",
            &format!("{listener}tls.key = 'gone'"),
            "paddock: tls of listener",
        ),
    ] {
        let line =
            "workhorse -config config.toml -authSocket none -prometheusListenAddr 127.0.0.1:0";
        assert_says(&format!("{line} {flags}"), file, words);
    }
}

#[test]
fn an_empty_setting_is_called_empty() {
    for setting in [
        "redis.url = ''",
        "upstream.urls = ['']",
        "redis = { url = 'unix:none', tls.ca_file = '' }",
    ] {
        assert_says(
            "check --jobs-upstream unix:none --config config.toml",
            setting,
            "is empty; ",
        );
    }
}

#[test]
fn a_password_in_the_wrong_place_is_not_printed() {
    assert_says("check redis://:hunter2@redis", "", "unexpected argument");
    assert_says("check --listen redis://hunter2@redis", "", "host:port");
    for (keys, words) in [
        ("URL = 'redis://hunter2@a'", "redis.password is left out"),
        (
            "Sentinel = ['redis://hunter2@a']\nSentinelMaster = 'm'",
            "redis.sentinel.password is left out",
        ),
        (
            "URL = 'redis://hunter2@a'\nPassword = 'hunter2'",
            "redis.password is left out",
        ),
        ("URL = 'unix://hunter2@/a'", "unix:/a"),
    ] {
        assert_says(
            "workhorse --print-config -config config.toml",
            &format!("[redis]\n{keys}"),
            words,
        );
    }
}
