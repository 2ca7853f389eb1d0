//! The file of a Unix listener, which is removed by identity and never by name alone.

use std::{
    fs::{self, Metadata, Permissions},
    io,
    os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
};

use socket2::{Domain, SockAddr, Socket, Type};

use crate::config::SocketMode;

pub struct SocketFile {
    path: PathBuf,
    created: Metadata,
}

impl SocketFile {
    /// Replaces a file that a dead process left, but not one on which another still listens.
    pub fn bind(path: &Path, mode: Option<SocketMode>) -> io::Result<(Socket, Self)> {
        let address = SockAddr::unix(path)?;
        if is_stale(path, &address)? {
            fs::remove_file(path)?;
        }
        let socket = Socket::new(Domain::UNIX, Type::STREAM, None)?;
        socket.bind(&address)?;
        let file = Self {
            path: path.into(),
            created: fs::symlink_metadata(path)?,
        };
        // Before the caller listens, so that nobody connects under looser permissions.
        if let Some(SocketMode(mode)) = mode {
            fs::set_permissions(path, Permissions::from_mode(mode))?;
        }
        Ok((socket, file))
    }
}

fn is_stale(path: &Path, address: &SockAddr) -> io::Result<bool> {
    if !fs::symlink_metadata(path).is_ok_and(|file| file.file_type().is_socket()) {
        return Ok(false);
    }
    let probe = Socket::new(Domain::UNIX, Type::STREAM, None)?;
    probe.set_nonblocking(true)?;
    Ok(probe
        .connect(address)
        .is_err_and(|error| error.kind() == io::ErrorKind::ConnectionRefused))
}

impl Drop for SocketFile {
    fn drop(&mut self) {
        let is_ours =
            |file: Metadata| file.dev() == self.created.dev() && file.ino() == self.created.ino();
        if fs::symlink_metadata(&self.path).is_ok_and(is_ours) {
            // If this fails, the next start finds the file stale and replaces it.
            let _ = fs::remove_file(&self.path);
        }
    }
}
