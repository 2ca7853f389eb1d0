//! Gives the proxy one CPU to itself. The load, Redis and the upstream share the others.

use std::fs;
use std::future::poll_fn;
use std::pin::pin;

use anyhow::{Context, Result};
use rustix::process::Pid;
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

pub struct Cpus {
    all: CpuSet,
    proxy: CpuSet,
    load: CpuSet,
}

impl Cpus {
    /// Moves this process, and so whatever it starts, off the proxy's CPU.
    pub fn divide() -> Result<Self> {
        let all = sched_getaffinity(None)?;
        let first = (0..CpuSet::MAX_CPU).find(|cpu| all.is_set(*cpu));
        let first = first.context("this process may use no CPU")?;
        let (mut proxy, mut load) = (CpuSet::new(), all);
        proxy.set(first);
        if all.count() > 1 {
            load.unset(first);
        }
        for thread in fs::read_dir("/proc/self/task")? {
            let id = thread?.file_name().to_string_lossy().parse()?;
            sched_setaffinity(Pid::from_raw(id), &load)?;
        }
        Ok(Self { all, proxy, load })
    }

    /// Whatever `start` starts runs on the proxy's CPU.
    pub async fn on_one<T>(&self, start: impl Future<Output = Result<T>>) -> Result<T> {
        self.on(&self.proxy, start).await
    }

    /// Whatever `start` starts may use every CPU.
    pub async fn on_all<T>(&self, start: impl Future<Output = Result<T>>) -> Result<T> {
        self.on(&self.all, start).await
    }

    /// A child inherits the affinity of the thread that starts it. Pinning it afterwards would be
    /// too late for a Go program, which has sized its scheduler by then.
    async fn on<T>(&self, cpus: &CpuSet, start: impl Future<Output = Result<T>>) -> Result<T> {
        let mut start = pin!(start);
        poll_fn(|context| {
            sched_setaffinity(None, cpus)?;
            let progress = start.as_mut().poll(context);
            sched_setaffinity(None, &self.load)?;
            progress
        })
        .await
    }
}
