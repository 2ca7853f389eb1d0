//! Workhorse's `tls` tables.

use toml::{Table, Value};

use super::{document::Section, settings::table};
use crate::config::ConfigError;

pub fn server(tls: &mut Section) -> Result<Table, ConfigError> {
    let settings = identity(tls)?;
    for (own, key) in [("cert_file", "certificate"), ("key_file", "key")] {
        if !settings.contains_key(own) {
            return Err(tls.refusal(key, "is missing; name a PEM file, or remove the table"));
        }
    }
    Ok(settings)
}

fn identity(tls: &mut Section) -> Result<Table, ConfigError> {
    // Paddock speaks TLS 1.2 and 1.3, and cannot be held to either.
    let (min, max) = (tls.text("min_version")?, tls.text("max_version")?);
    if !matches!(min.as_deref(), None | Some("tls1.0" | "tls1.1" | "tls1.2")) {
        let problem = "Paddock always allows tls1.2; lower this or remove it";
        return Err(tls.refusal("min_version", problem));
    }
    if !matches!(max.as_deref(), None | Some("tls1.2" | "tls1.3")) {
        let problem = "Paddock speaks only tls1.2 and tls1.3; raise this or remove it";
        return Err(tls.refusal("max_version", problem));
    }
    Ok(table([
        ("cert_file", tls.text("certificate")?.map(Value::from)),
        ("key_file", tls.text("key")?.map(Value::from)),
    ]))
}

pub fn client(tls: &mut Section) -> Result<Table, ConfigError> {
    let mut settings = identity(tls)?;
    if let Some(path) = tls.text("ca_certificate")? {
        settings.insert("ca_file".into(), path.into());
    }
    Ok(settings)
}
