//! TOML's and serde's errors, reworded for operators. Their own wording quotes lines and values,
//! which may hold passwords, and names Rust's types.

use toml::de::Error;

use super::ConfigError;

/// What a web page or a word processor puts in place of a space or a quote.
const LOOKALIKES: [char; 7] = ['\u{a0}', '\u{202f}', '\u{200b}', '“', '”', '‘', '’'];

pub fn syntax(text: &str, error: &Error) -> ConfigError {
    let number = line_number(text, error);
    let line = text.lines().nth(number - 1).unwrap_or_default();
    let problem = if line.contains(LOOKALIKES) {
        "has a non-breaking or invisible space, or a curly quote; type the line again"
    } else if line.starts_with("```") {
        "is a code fence from Markdown; remove it"
    } else {
        error.message()
    };
    ConfigError::new(format_args!("line {number}"), problem)
}

pub fn setting(text: &str, error: &serde_path_to_error::Error<Error>) -> ConfigError {
    let (number, message) = (line_number(text, error.inner()), error.inner().message());
    let problem = match expected_type(message) {
        Some(expected) => format!("must be {}", in_words(expected)),
        // What toml says of a choice that is not text.
        None if message == "wanted string or table" => "must be a word in quotes".into(),
        None => message.into(),
    };
    ConfigError::new(format_args!("line {number}, {}", error.path()), problem)
}

fn line_number(text: &str, error: &Error) -> usize {
    let before = text.bytes().take(error.span().map_or(0, |span| span.start));
    1 + before.filter(|byte| *byte == b'\n').count()
}

/// Reads serde's "invalid type: string "the value", expected u32" and its like.
fn expected_type(message: &str) -> Option<&str> {
    let (_, expected) = message
        .strip_prefix("invalid ")?
        .rsplit_once(", expected ")?;
    Some(expected)
}

fn in_words(expected: &str) -> &str {
    match expected {
        "usize" => "a whole number, 0 or more, without quotes",
        "u32" => "a whole number from 0 to 4294967295, without quotes",
        "a nonzero usize" => "a whole number above zero, without quotes",
        "a boolean" => "true or false, without quotes",
        "a string" | "path string" => "text in quotes",
        "a sequence" => {
            r#"a list like ["a", "b"], or for listeners a table in [[double brackets]]"#
        }
        table if table.starts_with("struct ") => "a table of settings, like { key = value }",
        other => other,
    }
}
