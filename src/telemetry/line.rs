//! Writes a tracing event as one line. Whatever a field holds, it cannot end the line or the field.

use std::{fmt, io::Write, time::SystemTime};

use serde::Serialize;
use tracing::{
    Event, Level,
    field::{Field, Visit},
};

#[derive(Clone, Copy, PartialEq)]
pub enum Style {
    Json,
    Text,
}

// Writing to a `Vec` cannot fail, so the results below are ignored.
pub fn write(out: &mut Vec<u8>, style: Style, event: &Event<'_>) {
    let time = humantime::format_rfc3339_millis(SystemTime::now());
    let level = match *event.metadata().level() {
        Level::ERROR => "error",
        Level::WARN => "warning",
        Level::INFO => "info",
        _ => "debug",
    };
    let _ = match style {
        Style::Json => write!(out, r#"{{"time":"{time}","level":"{level}""#),
        Style::Text => write!(out, "{time} {level:<7}"),
    };
    event.record(&mut Fields { out, style });
    out.extend_from_slice(if style == Style::Json { b"}\n" } else { b"\n" });
}

struct Fields<'a> {
    out: &'a mut Vec<u8>,
    style: Style,
}

impl Fields<'_> {
    fn put(&mut self, parts: &[&str]) {
        parts
            .iter()
            .for_each(|part| self.out.extend_from_slice(part.as_bytes()));
    }

    fn name(&mut self, field: &Field) {
        match (self.style, field.name()) {
            (Style::Json, "message") => self.put(&[r#","msg":"#]),
            (Style::Json, name) => self.put(&[",\"", name, "\":"]),
            (Style::Text, name) => self.put(&[" ", name, "="]),
        }
    }

    fn field(&mut self, field: &Field, value: impl Serialize) {
        self.name(field);
        let _ = serde_json::to_writer(&mut self.out, &value);
    }

    /// Nearly every value needs no escaping, and is then written only once.
    fn json_text(&mut self, field: &Field, write: impl FnOnce(&mut Vec<u8>)) {
        self.name(field);
        self.out.push(b'"');
        let start = self.out.len();
        write(self.out);
        let is_special = |byte: &u8| *byte < b' ' || *byte == b'"' || *byte == b'\\';
        // Not `any`, whose early exit keeps the loop from being vectorised.
        if self.out[start..]
            .iter()
            .fold(false, |found, byte| found | is_special(byte))
        {
            let text = self.out.split_off(start);
            self.out.pop();
            let _ = serde_json::to_writer(&mut self.out, &String::from_utf8_lossy(&text));
        } else {
            self.out.push(b'"');
        }
    }
}

impl Visit for Fields<'_> {
    fn record_str(&mut self, field: &Field, value: &str) {
        let is_word = || {
            value
                .bytes()
                .all(|byte| byte.is_ascii_graphic() && byte != b'"')
        };
        match (self.style, field.name()) {
            (Style::Text, "message") if !value.contains(char::is_control) => {
                self.put(&[" ", value])
            }
            (Style::Text, _) if value.is_empty() => {}
            (Style::Text, name) if is_word() => self.put(&[" ", name, "=", value]),
            (Style::Text, name) => self.put(&[" ", name, "=", &format!("{value:?}")]),
            (Style::Json, _) => {
                self.json_text(field, |out| out.extend_from_slice(value.as_bytes()))
            }
        }
    }

    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        match self.style {
            Style::Json => self.json_text(field, |out| drop(write!(out, "{value:?}"))),
            Style::Text => self.record_str(field, &format!("{value:?}")),
        }
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.field(field, value);
    }

    fn record_i64(&mut self, field: &Field, value: i64) {
        self.field(field, value);
    }

    fn record_bool(&mut self, field: &Field, value: bool) {
        self.field(field, value);
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use parking_lot::Mutex;
    use proptest::prelude::*;
    use tracing_subscriber::{Layer, layer::Context, prelude::*};

    use super::*;

    struct Capture(Style, Arc<Mutex<Vec<u8>>>);

    impl<S: tracing::Subscriber> Layer<S> for Capture {
        fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
            write(&mut self.1.lock(), self.0, event);
        }
    }

    fn line(style: Style, text: &str) -> String {
        let out = Arc::default();
        let subscriber = tracing_subscriber::registry().with(Capture(style, Arc::clone(&out)));
        tracing::subscriber::with_default(subscriber, || {
            tracing::warn!(plain = text, shown = %text, count = 3, "{text}");
        });
        String::from_utf8(out.lock().clone()).unwrap()
    }

    #[test]
    fn text_quotes_only_what_needs_it() {
        assert!(line(Style::Text, "up").ends_with(" warning up plain=up shown=up count=3\n"));
        assert!(line(Style::Text, "a b").contains(r#" a b plain="a b" "#));
    }

    proptest! {
        #![proptest_config(crate::seeded(128))]

        #[test]
        fn any_text_stays_inside_its_field(text in r#"(?s)(.|["\\\n\x1b]){0,12}"#) {
            let json: serde_json::Value = serde_json::from_str(&line(Style::Json, &text)).unwrap();
            for field in ["msg", "plain", "shown"] {
                prop_assert_eq!(json[field].as_str(), Some(text.as_str()));
            }
            prop_assert_eq!(line(Style::Text, &text).matches(char::is_control).count(), 1);
        }
    }
}
