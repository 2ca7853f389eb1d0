//! What a figure was measured on.

use std::fs;
use std::time::SystemTime;

use super::Facts;

/// The machine, the build and the time. Whatever the system does not tell is left out.
pub fn environment() -> Facts {
    let read = |path| fs::read_to_string(path).ok();
    let cpu = read("/proc/cpuinfo").and_then(|info| {
        let line = info.lines().find(|line| line.starts_with("model name"))?;
        Some(line.split_once(':')?.1.trim().to_owned())
    });
    let load = read("/proc/loadavg").and_then(|load| Some(load.split_once(' ')?.0.to_owned()));
    let build = if cfg!(debug_assertions) {
        "debug"
    } else {
        "release"
    };
    [
        ("cpu", cpu),
        (
            "cores",
            std::thread::available_parallelism()
                .ok()
                .map(|cores| cores.to_string()),
        ),
        ("load average at the start", load),
        (
            "paddock-bench",
            Some(format!("{} ({build})", env!("CARGO_PKG_VERSION"))),
        ),
        (
            "started",
            Some(humantime::format_rfc3339_seconds(SystemTime::now()).to_string()),
        ),
    ]
    .into_iter()
    .filter_map(|(name, value)| Some((name.to_owned(), value?)))
    .collect()
}
