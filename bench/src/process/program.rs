//! Finding the programs that the harness runs.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

/// A program that the system provides.
#[derive(Clone, Copy, Debug)]
pub struct Program {
    pub name: &'static str,
    pub debian_package: &'static str,
}

impl Program {
    pub const HAPROXY: Self = Self {
        name: "haproxy",
        debian_package: "haproxy",
    };
    pub const NGINX: Self = Self {
        name: "nginx",
        debian_package: "nginx-light",
    };
    pub const PUMA: Self = Self {
        name: "puma",
        debian_package: "puma",
    };
    pub const REDIS: Self = Self {
        name: "redis-server",
        debian_package: "redis-server",
    };

    /// Looks on `PATH`, then in `/usr/sbin`, which Debian leaves off an ordinary user's.
    pub fn find(self) -> Result<PathBuf> {
        let Self {
            name,
            debian_package,
        } = self;
        env::split_paths(&env::var_os("PATH").unwrap_or_default())
            .chain(["/usr/sbin".into()])
            .map(|dir| dir.join(name))
            .find(|path| path.is_file())
            .with_context(|| {
                format!("{name} is not installed; Debian has it in the package {debian_package}")
            })
    }

    pub fn command(self) -> Result<Command> {
        self.find().map(Command::new)
    }

    /// The first word with a dot in its own account of itself, such as `2.6.12`.
    pub fn version(self) -> Result<String> {
        let flag = if self.name == Self::PUMA.name {
            "-V"
        } else {
            "-v"
        };
        let output = self.command()?.arg(flag).output()?;
        let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        let version = text
            .split([' ', '/', '=', '-', '\n'])
            .find(|word| word.contains('.'));
        version
            .map(str::to_owned)
            .with_context(|| format!("{} {flag} names no version", self.name))
    }
}

/// What follows the name in the first line of a program's `--version`.
pub fn version_of(binary: &Path) -> Result<String> {
    let name = binary.display();
    let output = Command::new(binary).arg("--version").output();
    let output = output.with_context(|| format!("cannot run {name}"))?;
    ensure!(
        output.status.success(),
        "{name} --version failed ({})",
        output.status
    );
    let text = String::from_utf8_lossy(&output.stdout);
    let (_, version) = text
        .lines()
        .next()
        .and_then(|line| line.split_once(' '))
        .with_context(|| format!("{name} --version names no version"))?;
    Ok(version.trim().to_owned())
}

/// The `paddock` that was built or installed along with the running program or test.
pub fn paddock_binary() -> Result<PathBuf> {
    let mut path = env::current_exe().context("cannot find the running program")?;
    path.pop();
    if path.ends_with("deps") {
        path.pop();
    }
    path.push("paddock");
    ensure!(
        path.is_file(),
        "{} does not exist; build it with `cargo build --workspace` (and `--release` for a release build)",
        path.display()
    );
    Ok(path)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_missing_program_is_named_with_its_package() {
        let program = Program {
            name: "no-such-program",
            debian_package: "its-package",
        };
        let message = program.find().unwrap_err().to_string();
        assert!(
            message.contains("no-such-program") && message.contains("its-package"),
            "{message}"
        );
    }
}
