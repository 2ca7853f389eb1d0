//! The command line, and the files under `config/` and `deploy/`, tried against the real binary.
//! What needs Helm or Kubernetes is in `deploy/check`.

mod advice;
mod alerts;
mod balancers;
mod command_line;
mod image;
mod instance;
mod monitoring;
mod recall;
mod snippets;
mod systemd;
mod trials;
mod witness;
mod workhorse;

use std::{
    fs,
    path::{Path, PathBuf},
    process::{Command, Output},
};

const PADDOCK: &str = env!("CARGO_BIN_EXE_paddock");

fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

fn deploy_path(name: &str) -> PathBuf {
    repository().join("deploy").join(name)
}

fn deploy_file(name: &str) -> String {
    fs::read_to_string(deploy_path(name)).unwrap()
}

/// Fails if a shipped file no longer has the text that a test has to replace.
fn replaced(text: &str, old: &str, new: impl ToString) -> String {
    assert!(text.contains(old), "{old} is not in:\n{text}");
    text.replace(old, &new.to_string())
}

/// Without the caller's environment, whose `PADDOCK_*` settings may name real servers.
fn isolated(program: &str) -> Command {
    let mut command = Command::new(program);
    command.env_clear();
    command
}

fn stdout_of(command: &mut Command) -> String {
    let Output {
        status,
        stdout,
        stderr,
    } = command.output().unwrap();
    let [stdout, stderr] = [stdout, stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert!(status.success(), "{command:?}: {status}\n{stdout}{stderr}");
    stdout
}
