//! A real cap on one pod's memory: a cgroup below the harness's own, of version 1 or 2.

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io, process, thread};

use anyhow::{Context, Result, ensure};

const ROOT: &str = "/sys/fs/cgroup";
const ADVICE: &str = "this measure needs a memory cgroup in which it may make another: run it as \
    root or, with cgroup v2, under `systemd-run --user --scope -p Delegate=yes`";

#[derive(Clone, Copy)]
enum Version {
    One,
    Two,
}

pub struct Cgroup {
    version: Version,
    // Dropped in this order.
    dir: Directory,
    _delegation: Option<Delegation>,
}

/// What cannot be reclaimed, in bytes. That leaves out the cached pages of the log's file.
#[derive(Clone, Copy, Default)]
pub struct Held {
    pub total: u64,
    pub socket_buffers: u64,
}

impl Cgroup {
    pub fn capped_at(bytes: u64) -> Result<Self> {
        Self::make(bytes).context(ADVICE)
    }

    fn make(bytes: u64) -> Result<Self> {
        let (version, own) = own_cgroup()?;
        let delegation = match version {
            Version::One => None,
            Version::Two => Delegation::arrange(&own)?,
        };
        let dir = Directory::make(&own, "pod")?;
        let (cap, swap) = match version {
            Version::One => {
                // Socket buffers are counted apart, and only once they have a limit. This one is
                // out of reach, so that the kernel does not hold them back on the pod's behalf.
                write(&dir.0, "memory.kmem.tcp.limit_in_bytes", 16 * bytes)?;
                (
                    "memory.limit_in_bytes",
                    ("memory.memsw.limit_in_bytes", bytes),
                )
            }
            Version::Two => ("memory.max", ("memory.swap.max", 0)),
        };
        write(&dir.0, cap, bytes)?;
        if dir.0.join(swap.0).exists() {
            write(&dir.0, swap.0, swap.1)?;
        } else {
            let devices = fs::read_to_string("/proc/swaps").unwrap_or_default();
            ensure!(devices.lines().count() <= 1, "swap is on, but has no cap");
        }
        Ok(Self {
            version,
            dir,
            _delegation: delegation,
        })
    }

    /// A process joins by writing its id here.
    pub fn members(&self) -> PathBuf {
        self.dir.0.join("cgroup.procs")
    }

    pub fn held(&self) -> Result<Held> {
        let read = |file| read(&self.dir.0, file);
        let number = |file| anyhow::Ok(read(file)?.trim().parse::<u64>()?);
        let stat = read("memory.stat")?;
        let stat = |name| {
            let mut lines = stat.lines().filter_map(|line| line.split_once(' '));
            let (_, value) = lines.find(|line| line.0 == name)?;
            value.parse::<u64>().ok()
        };
        let (usage, cache, socket_buffers) = match self.version {
            Version::One => {
                let sockets = number("memory.kmem.tcp.usage_in_bytes")?;
                let usage = number("memory.usage_in_bytes")? + sockets;
                (usage, stat("cache"), Some(sockets))
            }
            Version::Two => (number("memory.current")?, stat("file"), stat("sock")),
        };
        let both = cache.zip(socket_buffers);
        let (cache, socket_buffers) = both.context("memory.stat lacks a line")?;
        Ok(Held {
            total: usage.saturating_sub(cache),
            socket_buffers,
        })
    }
}

fn own_cgroup() -> Result<(Version, PathBuf)> {
    let list = read(Path::new("/proc/self"), "cgroup")?;
    let path_for = |controller| {
        list.lines().find_map(|line| {
            let (controllers, path) = line.split_once(':')?.1.split_once(":/")?;
            let is_listed = controllers.split(',').any(|name| name == controller);
            is_listed.then_some(path)
        })
    };
    match path_for("memory") {
        Some(path) => Ok((Version::One, Path::new(ROOT).join("memory").join(path))),
        None => {
            let path = path_for("").context("this process is in no memory cgroup")?;
            Ok((Version::Two, Path::new(ROOT).join(path)))
        }
    }
}

/// In version 2 a cgroup lends a controller to its children only while it has no process itself.
/// So the harness and its helpers move to a child for the time.
struct Delegation {
    own: PathBuf,
    harness: Directory,
}

impl Delegation {
    const CONTROL: &str = "cgroup.subtree_control";

    fn arrange(own: &Path) -> Result<Option<Self>> {
        if read(own, Self::CONTROL)?.contains("memory") {
            return Ok(None);
        }
        let delegation = Self {
            own: own.to_owned(),
            harness: Directory::make(own, "harness")?,
        };
        write(&delegation.harness.0, "cgroup.procs", process::id())?;
        write(own, Self::CONTROL, "+memory")?;
        Ok(Some(delegation))
    }
}

impl Drop for Delegation {
    fn drop(&mut self) {
        let _ = write(&self.own, Self::CONTROL, "-memory");
        let members = read(&self.harness.0, "cgroup.procs").unwrap_or_default();
        for pid in members.lines() {
            let _ = write(&self.own, "cgroup.procs", pid);
        }
    }
}

struct Directory(PathBuf);

impl Directory {
    fn make(parent: &Path, role: &str) -> Result<Self> {
        let path = parent.join(format!("paddock-bench-{}-{role}", process::id()));
        fs::create_dir(&path).with_context(|| format!("cannot make {}", path.display()))?;
        Ok(Self(path))
    }
}

impl Drop for Directory {
    fn drop(&mut self) {
        // It is busy until the kernel has taken a killed process apart.
        for _ in 0..500 {
            match fs::remove_dir(&self.0) {
                Ok(()) => return,
                Err(error) if error.kind() != io::ErrorKind::ResourceBusy => break,
                Err(_) => thread::sleep(Duration::from_millis(20)),
            }
        }
        eprintln!("paddock-bench: cannot remove {}", self.0.display());
    }
}

fn read(dir: &Path, file: &str) -> Result<String> {
    let path = dir.join(file);
    fs::read_to_string(&path).with_context(|| format!("cannot read {}", path.display()))
}

fn write(dir: &Path, file: &str, value: impl ToString) -> Result<()> {
    let path = dir.join(file);
    fs::write(&path, value.to_string()).with_context(|| format!("cannot write {}", path.display()))
}
