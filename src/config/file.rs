//! Reading the small files that settings name.

use std::{fs::File, io::Read, path::Path};

const LARGEST_FILE: u64 = 1024 * 1024;

/// Reads a small text file, such as settings or a password.
pub fn read_text(path: &Path) -> Result<String, String> {
    String::from_utf8(read_bytes(path)?)
        .map_err(|_| format!("{} is not UTF-8 text; save it as UTF-8", path.display()))
}

pub fn read_bytes(path: &Path) -> Result<Vec<u8>, String> {
    if path.as_os_str().is_empty() {
        return Err("a file name is empty; give one, or leave the setting out".into());
    }
    let mut bytes = Vec::new();
    let read = File::open(path)
        .and_then(|file| file.take(LARGEST_FILE + 1).read_to_end(&mut bytes))
        .map_err(|error| format!("cannot read {}: {error}", path.display()))?;
    if read as u64 > LARGEST_FILE {
        return Err(format!(
            "{} is larger than the limit of 1 MiB",
            path.display()
        ));
    }
    Ok(bytes)
}
