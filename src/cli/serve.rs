//! `paddock serve`: the runtime, the signals and the exit.

use std::{
    fs, io::Write, num::NonZeroUsize, path::Path, process::ExitCode, thread, time::Duration,
};

use futures_util::StreamExt;
use rustix::process::Signal;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook_tokio::Signals;
use tokio::runtime::{Builder, Runtime};

use crate::{
    config::{Config, Source},
    server::{Exit, Reloads, Server, Stop},
    telemetry::log,
};

/// These would end the process, but do not end a Go program such as Workhorse. GitLab's own unit
/// file sends SIGUSR2 on a reload.
const IGNORED: [Signal; 9] = [
    Signal::USR1,
    Signal::USR2,
    Signal::ALARM,
    Signal::VTALARM,
    Signal::PROF,
    Signal::XCPU,
    Signal::XFSZ,
    Signal::IO,
    Signal::POWER,
];
/// How long tasks get to report what the drain cut. A file that hangs must not hold the exit.
const LAST_WORDS: Duration = Duration::from_millis(100);
/// How long the last log lines may take. A full pipe must not hold the exit.
const FLUSH: Duration = Duration::from_millis(250);

/// The log must have been started.
pub fn run(config: Config, source: Source) -> anyhow::Result<ExitCode> {
    let termination_log = config.drain.termination_log.clone();
    let runtime = runtime(config.threads)?;
    runtime.spawn(super::allocator::purge_while_idle());
    let exit = runtime.block_on(serve(config, source));
    runtime.shutdown_timeout(LAST_WORDS);
    log::flush(FLUSH);
    Ok(match exit? {
        Exit::Drained => ExitCode::SUCCESS,
        Exit::Cut(summary) => {
            tell_kubernetes(&termination_log, &summary);
            ExitCode::FAILURE
        }
    })
}

async fn serve(config: Config, source: Source) -> anyhow::Result<Exit> {
    // First of all, since PID 1 never gets a signal that it has no handler for.
    let stops = Signals::new([SIGTERM, SIGINT])?.map(|signal| match signal {
        SIGTERM => Stop::Terminate,
        _ => Stop::Interrupt,
    });
    let _ignored = Signals::new(IGNORED.map(Signal::as_raw))?;
    let requests = Signals::new([SIGHUP])?.map(drop).boxed();
    let reloads = Reloads { source, requests };
    let server = Server::bind(config).await?;
    Ok(server.run_with_reloads(stops, Some(reloads)).await)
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
