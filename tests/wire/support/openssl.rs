//! A directory in which OpenSSL's own commands make certificates and keys.

use std::{path::PathBuf, process::Command};

use tempfile::TempDir;

use super::Pair;

pub struct OpenSsl(TempDir);

impl OpenSsl {
    /// Starts with an authority in `ca.crt` and `ca.key`, and a key in `tls.key`.
    pub fn new() -> Self {
        let openssl = Self(TempDir::new().unwrap());
        openssl.run(
            "for name in ca tls; do openssl ecparam -genkey -name prime256v1 -out $name.key; done
             openssl req -x509 -key ca.key -subj /CN=authority -out ca.crt",
        );
        openssl
    }

    #[track_caller]
    pub fn run(&self, script: &str) {
        let mut shell = Command::new("sh");
        let output = shell.args(["-ec", script]).current_dir(&self.0).output();
        let output = output.unwrap();
        let complaint = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success(), "{script}: {complaint}");
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn pair(&self) -> Pair {
        Pair {
            cert: self.path("tls.crt"),
            key: self.path("tls.key"),
        }
    }

    /// The first command that `message` advises.
    #[track_caller]
    pub fn advised_in(message: &str) -> &str {
        let mut quoted = message.split('`').skip(1).step_by(2);
        let command = quoted.find(|text| text.contains(" -out "));
        command.unwrap_or_else(|| panic!("no command in: {message}"))
    }
}
