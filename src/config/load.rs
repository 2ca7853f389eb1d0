//! Reading settings from TOML, with errors that name the setting and quote no secret.

use std::path::Path;

use super::{
    error::ConfigError, file::read_text, schema::Config, wording, workhorse::is_workhorses_file,
};

impl Config {
    /// Reads and checks settings written as in `config/paddock.toml`.
    pub fn from_toml(text: &str) -> Result<Self, ConfigError> {
        let config = Self::parse(text)?;
        config.validate()?;
        Ok(config)
    }

    /// Unchecked, since flags may yet fill in what the file lacks.
    pub(super) fn read(path: &Path) -> Result<Self, ConfigError> {
        let text = read_text(path).map_err(ConfigError::on("--config"))?;
        Self::parse(&text).map_err(|error| {
            let advice = match is_workhorses_file(&text) {
                true => "; this looks like Workhorse's file, for `paddock workhorse -config`",
                false => "",
            };
            ConfigError::new(path.display(), format_args!("{error}{advice}"))
        })
    }

    fn parse(text: &str) -> Result<Self, ConfigError> {
        let document =
            toml::Deserializer::parse(text).map_err(|error| wording::syntax(text, &error))?;
        serde_path_to_error::deserialize(document).map_err(|error| wording::setting(text, &error))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const EXAMPLE: &str = include_str!("../../config/paddock.toml");

    fn refusal(text: &str) -> String {
        Config::from_toml(text).unwrap_err().to_string()
    }

    fn is_setting(line: &str) -> bool {
        let key = line.split_once(" = ").map_or("", |(key, _)| key);
        line.starts_with('[') || (!key.is_empty() && !key.contains(' '))
    }

    /// The example, with the commented-out settings that pass `wanted` switched on.
    fn uncommented(wanted: impl Fn(&str) -> bool) -> String {
        let lines = EXAMPLE.lines().map(|line| match line.strip_prefix("# ") {
            Some(setting) if is_setting(setting) && wanted(setting) => setting,
            _ => line,
        });
        lines.collect::<Vec<_>>().join("\n")
    }

    #[test]
    fn the_example_states_the_real_defaults() {
        let is_default = |line: &str| !line.ends_with("# example") && !line.starts_with('[');
        let mut spelled_out = Config::from_toml(&uncommented(is_default)).unwrap();
        assert_eq!(spelled_out.redis.db.take(), Some(0));
        let left_out = Config::from_toml(EXAMPLE).unwrap();
        assert_eq!(format!("{spelled_out:?}"), format!("{left_out:?}"));
    }

    #[test]
    fn every_setting_in_the_example_exists() {
        let config = Config::parse(&uncommented(|_| true)).unwrap();
        assert_eq!(config.relative_url_root.as_str(), "/gitlab");
        assert_eq!(config.redis.sentinel.unwrap().urls.len(), 2);
    }

    #[test]
    fn files_of_the_first_release_open_whole() {
        let released = include_str!("../../tests/data/released/paddock.toml");
        let every_key = released.lines().map(|line| match line.strip_prefix("# ") {
            Some(setting) if is_setting(setting) => setting,
            _ => line,
        });
        Config::parse(&every_key.collect::<Vec<_>>().join("\n")).unwrap();
        Config::from_toml(include_str!("../../tests/data/released/omnibus.toml")).unwrap();
    }

    #[test]
    fn recall_and_shared_searches_are_on_unless_a_file_says_otherwise() {
        for text in ["", EXAMPLE, include_str!("../../config/omnibus.toml")] {
            let poll = Config::from_toml(text).unwrap().poll;
            assert_eq!(poll.on_wake, crate::config::OnWake::Recall);
            assert_eq!(poll.share_searches.as_secs(), 60);
        }
    }

    #[test]
    fn a_file_saved_on_windows_reads_like_a_clean_one() {
        let saved = format!("\u{feff}{}", EXAMPLE.replace('\n', "\r\n"));
        let read = |text| format!("{:?}", Config::from_toml(text).unwrap());
        assert_eq!(read(&saved), read(EXAMPLE));
    }

    #[test]
    fn idle_connections_outlast_those_of_cloud_balancers() {
        assert!(Config::default().timeouts.idle.as_secs() > 600);
    }

    #[test]
    fn a_refusal_names_the_line_the_setting_and_what_is_accepted() {
        let message = refusal("[poll]\n\nduration = 50");
        assert!(
            message.starts_with("line 3, poll.duration: 50 is not"),
            "{message}"
        );
        assert!(message.contains("\"1m30s\""), "{message}");

        let message = refusal("[drain]\ndealy = '1s'");
        assert!(
            message.contains("`dealy`") && message.contains("`delay`"),
            "{message}"
        );
    }

    #[test]
    fn a_refusal_quotes_no_password() {
        for line in [
            "password = 271828",
            "password = \"271828",
            "url = 'redis://:271828@h:x'",
        ] {
            let message = refusal(&format!("[redis]\n{line}"));
            assert!(
                message.contains("line 2") && !message.contains("271828"),
                "{message}"
            );
        }
    }

    #[test]
    fn a_line_copied_from_a_web_page_is_refused_with_the_cause() {
        for line in ["duration\u{a0}= '5s'", "duration = “5s”"] {
            let message = refusal(&format!("[poll]\n{line}"));
            assert!(
                message.starts_with("line 2: has a non-breaking"),
                "{message}"
            );
        }
    }

    #[test]
    fn a_file_copied_with_its_code_fence_is_refused_with_the_cause() {
        assert!(refusal("```toml\n[poll]\n```").starts_with("line 1: is a code fence"));
    }

    #[test]
    fn no_refusal_of_a_wrong_type_speaks_rust() {
        let example = uncommented(|_| true);
        for line in example.lines().filter(|line| !line.starts_with('#')) {
            let Some((key, _)) = line.split_once(" = ") else {
                continue;
            };
            let message = Config::parse(&example.replace(line, &format!("{key} = -1.5")))
                .unwrap_err()
                .to_string();
            let rust = [
                "invalid", "expected", "wanted", "struct", "usize", "u32", "sequence", "string",
            ];
            assert!(
                message.contains(key) && !rust.iter().any(|word| message.contains(word)),
                "{message}"
            );
        }
    }

    #[test]
    fn deep_nesting_is_refused() {
        assert!(refusal(&format!("threads = {}", "[".repeat(100_000))).contains("line 1"));
    }

    proptest! {
            #![proptest_config(crate::seeded(256))]

            #[test]
            fn a_damaged_file_is_read_or_refused_in_words(at in 0..5000usize, junk in "\\PC{0,4}") {
                let mut text = uncommented(|line| !line.starts_with('[') && !line.contains("sentinel"));
                text.insert_str(at % text.len(), &junk);
                if let Err(error) = Config::from_toml(&text) {
                    let message = error.to_string();
    let (setting, problem) = message.split_once(": ").unwrap();
    prop_assert!(!setting.is_empty() && !problem.is_empty());
                }
            }
        }
}
