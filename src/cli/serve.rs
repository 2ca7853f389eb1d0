//! `paddock serve`: the runtime, the signals and the exit.

use std::{
    fs, io::Write, num::NonZeroUsize, path::Path, process::ExitCode, thread, time::Duration,
};

use futures_util::StreamExt;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook_tokio::Signals;
use tokio::runtime::{Builder, Runtime};

use crate::{Config, Exit, Server, Stop, telemetry::log};

/// How long the last log lines may take. A full pipe must not hold the exit.
const FLUSH: Duration = Duration::from_millis(250);

/// The log must have been started.
pub fn run(config: Config) -> anyhow::Result<ExitCode> {
    let termination_log = config.drain.termination_log.clone();
    let runtime = runtime(config.threads)?;
    let exit = runtime.block_on(serve(config));
    // Dropping the runtime would wait for a name lookup that hangs.
    runtime.shutdown_background();
    log::flush(FLUSH);
    Ok(match exit? {
        Exit::Drained => ExitCode::SUCCESS,
        Exit::Cut(summary) => {
            tell_kubernetes(&termination_log, &summary);
            ExitCode::FAILURE
        }
    })
}

async fn serve(config: Config) -> anyhow::Result<Exit> {
    // First of all, since PID 1 never gets a signal that it has no handler for.
    let signals = Signals::new([SIGTERM, SIGINT, SIGHUP])?;
    let stops = signals.filter_map(async |signal| match signal {
        SIGTERM => Some(Stop::Terminate),
        SIGINT => Some(Stop::Interrupt),
        // Log rotation sends this by habit, and by default it would kill every parked poll.
        _ => None,
    });
    Ok(Server::bind(config).await?.run(stops).await)
}

fn runtime(threads: Option<NonZeroUsize>) -> std::io::Result<Runtime> {
    // `available_parallelism` heeds the CPU quota of the cgroup.
    let threads = threads.map_or_else(thread::available_parallelism, Ok)?;
    match threads.get() {
        1 => Builder::new_current_thread().enable_all().build(),
        threads => Builder::new_multi_thread()
            .worker_threads(threads)
            .enable_all()
            .build(),
    }
}

/// The kubelet provides the file. Anywhere else there is none, and the log has said it all.
fn tell_kubernetes(path: &Path, summary: &str) {
    if let Ok(mut file) = fs::File::options().write(true).truncate(true).open(path) {
        let _ = writeln!(file, "{summary}");
    }
}
