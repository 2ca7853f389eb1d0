//! How much memory the process may have, where no setting says.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use sysinfo::{MemoryRefreshKind, ProcessRefreshKind, ProcessesToUpdate, System};
use tokio::{task::spawn_blocking, time::sleep};
use tracing::info;

use super::Budget;

const INTERVAL: Duration = Duration::from_secs(2);

impl Budget {
    /// Takes up each new limit of the cgroup, as when a pod is resized. Runs until dropped.
    pub async fn follow_cgroup(self: Arc<Self>) {
        loop {
            sleep(INTERVAL).await;
            // A read that fails looks like no limit at all, so neither changes the last one.
            if let Ok(Some(limit)) = spawn_blocking(of_cgroup).await
                && self.limit.swap(in_bytes(limit), Relaxed) != in_bytes(limit)
            {
                info!(memory_limit = limit, "the memory limit has changed");
                self.evict_surplus();
            }
        }
    }
}

pub fn of_cgroup() -> Option<u64> {
    let (mut system, me) = (System::new().ok()?, sysinfo::get_current_pid().ok()?);
    let only_me = ProcessesToUpdate::Some(&[me]);
    let nothing = ProcessRefreshKind::nothing().without_tasks();
    system.refresh_processes_specifics(only_me, false, nothing);
    let limits = system.process(me)?.cgroup_limits()?;
    Some(limits.total_memory).filter(|bytes| *bytes > 0)
}

pub fn of_machine() -> Option<u64> {
    let mut system = System::new().ok()?;
    system.refresh_memory_specifics(MemoryRefreshKind::nothing().with_ram());
    Some(system.total_memory()).filter(|bytes| *bytes > 0)
}

pub fn in_bytes(limit: u64) -> usize {
    limit.try_into().unwrap_or(usize::MAX)
}
