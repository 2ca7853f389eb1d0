//! Workhorse's command line, in the syntax of Go's `flag` package.

use std::{collections::BTreeMap, time::Duration};

use crate::config::{ConfigError, values::parse_duration};

/// Flags that take a value only after `=`. `print-config`, `h` and `help` are Paddock's.
const SWITCHES: [&str; 6] = [
    "developmentMode",
    "propagateCorrelationID",
    "version",
    "print-config",
    "h",
    "help",
];

const WITH_VALUE: [&str; 20] = [
    "apiCiLongPollingDuration",
    "apiLimit",
    "apiQueueDuration",
    "apiQueueLimit",
    "authBackend",
    "authSocket",
    "cableBackend",
    "cableSocket",
    "config",
    "documentRoot",
    "iamServiceURL",
    "listenAddr",
    "listenNetwork",
    "listenUmask",
    "logFile",
    "logFormat",
    "pprofListenAddr",
    "prometheusListenAddr",
    "proxyHeadersTimeout",
    "secretPath",
];

/// The flags that have not been taken yet. No `Debug`, since a URL may hold a password.
#[derive(Clone)]
pub struct WorkhorseFlags(BTreeMap<&'static str, String>);

impl WorkhorseFlags {
    /// Takes `-name value` and `-name=value`, with one dash or two. The last of a name wins.
    pub fn parse(args: impl IntoIterator<Item = String>) -> Result<Self, ConfigError> {
        let mut flags = BTreeMap::new();
        let mut args = args.into_iter().peekable();
        let mut place = "at the start".to_owned();
        while let Some(arg) = args.next_if(|arg| arg.starts_with('-') && arg != "-") {
            if arg == "--" {
                break;
            }
            let flag = arg.strip_prefix("--").unwrap_or(&arg[1..]);
            let (name, value) = match flag.split_once('=') {
                Some((name, value)) => (known(name)?, Some(value)),
                None => (known(flag)?, None),
            };
            let value = match (SWITCHES.contains(&name), value) {
                (true, None | Some("1" | "t" | "T" | "true" | "TRUE" | "True")) => "true".into(),
                (true, Some("0" | "f" | "F" | "false" | "FALSE" | "False")) => String::new(),
                (true, Some(_)) => return Err(refusal(name, "must be true or false")),
                (false, Some(value)) => value.into(),
                (false, None) => args.next().ok_or_else(|| refusal(name, "needs a value"))?,
            };
            flags.insert(name, value);
            place = format!("after -{name}");
        }
        if args.peek().is_some() {
            let problem = "Workhorse takes only flags; write a switch as -name or -name=false";
            return Err(ConfigError::new(
                format_args!("stray argument {place}"),
                problem,
            ));
        }
        // Omnibus passes an empty value for a flag that it does not set.
        flags.retain(|_, value| !value.is_empty());
        Ok(Self(flags))
    }

    pub fn switch(&mut self, name: &str) -> bool {
        self.text(name).is_some()
    }

    pub(super) fn text(&mut self, name: &str) -> Option<String> {
        self.0.remove(name)
    }

    pub(super) fn duration(&mut self, name: &str) -> Result<Option<Duration>, ConfigError> {
        let parsed = self.text(name).map(|text| parse_duration(&text));
        parsed.transpose().map_err(|problem| refusal(name, problem))
    }

    pub(super) fn number(&mut self, name: &str) -> Result<Option<u32>, ConfigError> {
        let parse = |text: String| {
            go_integer(&text).ok_or_else(|| {
                refusal(
                    name,
                    format!("{text:?} is not a whole number from 0 to {}", u32::MAX),
                )
            })
        };
        self.text(name).map(parse).transpose()
    }

    pub(super) fn unused(self) -> impl Iterator<Item = String> {
        self.0.into_keys().map(|name| format!("-{name}"))
    }
}

fn known(name: &str) -> Result<&'static str, ConfigError> {
    match SWITCHES
        .into_iter()
        .chain(WITH_VALUE)
        .find(|known| known.eq_ignore_ascii_case(name))
    {
        Some(known) if known == name => Ok(known),
        Some(known) => Err(refusal(
            name,
            format!("letter case matters in flags; write -{known}"),
        )),
        None => Err(refusal(
            name,
            "is not a flag of Workhorse that Paddock knows; see -help, or use `paddock serve` for \
             Paddock's own flags",
        )),
    }
}

fn refusal(name: &str, problem: impl std::fmt::Display) -> ConfigError {
    ConfigError::new(format_args!("-{}", name.escape_debug()), problem)
}

/// Go reads a leading zero as octal, which is how a umask is written.
fn go_integer(text: &str) -> Option<u32> {
    let text = text.replace('_', "").to_ascii_lowercase();
    let (digits, radix) = match text.split_at_checked(2) {
        Some(("0x", digits)) => (digits, 16),
        Some(("0o", digits)) => (digits, 8),
        Some(("0b", digits)) => (digits, 2),
        _ if text.starts_with('0') => (text.as_str(), 8),
        _ => (text.as_str(), 10),
    };
    u32::from_str_radix(digits, radix).ok()
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, sample::select};

    use super::*;

    fn parse(line: &str) -> Result<WorkhorseFlags, String> {
        WorkhorseFlags::parse(line.split(' ').map(Into::into)).map_err(|error| error.to_string())
    }

    #[test]
    fn a_switch_takes_its_value_only_after_an_equals_sign() {
        assert!(parse("-version -logFormat json").unwrap().switch("version"));
        assert!(!parse("-version -version=F --").unwrap().switch("version"));
        assert!(
            parse("-version false")
                .err()
                .unwrap()
                .starts_with("stray argument after -version")
        );
    }

    #[test]
    fn a_refusal_names_the_flag() {
        for (line, words) in [
            ("-listenaddr :1", "write -listenAddr"),
            ("-apiLimit", "-apiLimit: needs a value"),
            ("-version=yes", "-version: must be true or false"),
            ("-upstream=x", "-upstream: is not a flag"),
            ("serve", "stray argument at the start"),
        ] {
            let message = parse(line).err().unwrap();
            assert!(message.contains(words), "{line}: {message}");
        }
    }

    #[test]
    fn durations_read_as_go_prints_them() {
        for (text, millis) in [
            ("0", 0),
            ("1m0s", 60_000),
            ("1.5h", 5_400_000),
            ("2000µs", 2),
        ] {
            let duration = parse(&format!("-apiQueueDuration {text}"))
                .unwrap()
                .duration("apiQueueDuration");
            assert_eq!(
                duration.unwrap(),
                Some(Duration::from_millis(millis)),
                "{text}"
            );
        }
    }

    proptest! {
        #![proptest_config(crate::seeded(256))]

        #[test]
        fn every_spelling_of_a_flag_gives_its_last_value(
            name in select(&WITH_VALUE[..]),
            dashes in "--?",
            joined: bool,
            value in "[-=]?\\PC{1,8}",
        ) {
            let mut args = vec![format!("-{name}=earlier")];
            if joined {
                args.push(format!("{dashes}{name}={value}"));
            } else {
                args.extend([format!("{dashes}{name}"), value.clone()]);
            }
            prop_assert_eq!(WorkhorseFlags::parse(args).unwrap().text(name), Some(value));
        }

        #[test]
        fn an_unknown_argument_is_refused_in_one_line(arg in "-{0,3}[é\n=x]{1,5}") {
            let refusal = WorkhorseFlags::parse([arg]).err().unwrap().to_string();
            prop_assert_eq!(refusal.lines().count(), 1);
        }

        #[test]
        fn a_number_reads_the_same_in_each_of_gos_bases(n: u32) {
            for text in [format!("{n}"), format!("0{n:o}"), format!("{n:#o}"), format!("{n:#X}"), format!("{n:#b}")] {
                prop_assert_eq!(go_integer(&text), Some(n));
            }
        }
    }
}
