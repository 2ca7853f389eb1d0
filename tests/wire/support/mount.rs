//! A mounted ConfigMap or Secret, which changes as the kubelet changes one.

use std::{
    fs,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
};

use tempfile::TempDir;

use super::Pair;

pub struct Mount(TempDir);

impl Mount {
    pub fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// Writes a new directory, points `..data` to it in one step, and removes the old one.
    pub fn publish(&self, files: &[(&str, impl AsRef<[u8]>)]) {
        let (data, staged) = (self.path("..data"), self.path("..data_tmp"));
        let (old, new) = (fs::read_link(&data), TempDir::new_in(&self.0).unwrap());
        for (name, contents) in files {
            fs::write(new.path().join(name), contents).unwrap();
            if !self.path(name).is_symlink() {
                symlink(Path::new("..data").join(name), self.path(name)).unwrap();
            }
        }
        symlink(new.keep(), &staged).unwrap();
        fs::rename(staged, data).unwrap();
        if let Ok(old) = old {
            fs::remove_dir_all(old).unwrap();
        }
    }

    /// As a Secret of cert-manager's: `ca.crt`, `tls.crt` and `tls.key`.
    pub fn publish_tls(&self, ca_file: &Path, pair: &Pair) {
        let read = |path| fs::read(path).unwrap();
        self.publish(&[
            ("ca.crt", read(ca_file)),
            ("tls.crt", read(&pair.cert)),
            ("tls.key", read(&pair.key)),
        ]);
    }

    /// The `tls` table that names those three.
    pub fn tls_table(&self) -> String {
        let [ca, cert, key] = ["ca.crt", "tls.crt", "tls.key"].map(|name| self.path(name));
        format!("{{ ca_file = {ca:?}, cert_file = {cert:?}, key_file = {key:?} }}")
    }
}
