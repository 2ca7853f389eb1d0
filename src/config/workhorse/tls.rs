//! Workhorse's `tls` tables.

use toml::{Table, Value};

use super::{document::Section, settings::table};
use crate::config::ConfigError;

pub fn server(tls: &mut Section) -> Result<Table, ConfigError> {
    // Paddock speaks TLS 1.2 and 1.3, and cannot be held to either.
    if !matches!(
        tls.text("min_version")?.as_deref(),
        None | Some("tls1.0" | "tls1.1" | "tls1.2")
    ) {
        return Err(tls.refusal(
            "min_version",
            "Paddock always allows tls1.2; lower this or remove it",
        ));
    }
    if !matches!(
        tls.text("max_version")?.as_deref(),
        None | Some("tls1.2" | "tls1.3")
    ) {
        return Err(tls.refusal(
            "max_version",
            "Paddock speaks only tls1.2 and tls1.3; raise this or remove it",
        ));
    }
    Ok(table([
        ("cert_file", tls.text("certificate")?.map(Value::from)),
        ("key_file", tls.text("key")?.map(Value::from)),
    ]))
}

pub fn client(tls: &mut Section) -> Result<Table, ConfigError> {
    let mut settings = server(tls)?;
    settings.extend(table([(
        "ca_file",
        tls.text("ca_certificate")?.map(Value::from),
    )]));
    Ok(settings)
}
