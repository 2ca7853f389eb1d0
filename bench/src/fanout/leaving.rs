//! For how long a pod that leaves keeps Redis from its other clients.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use anyhow::Result;
use redis::{Connection, InfoDict};
use tokio::task::spawn_blocking;
use tokio::time::sleep;

use super::cost::cpu_millis;
use crate::process::{Pod, Redis, Signal};

const BETWEEN_QUESTIONS: Duration = Duration::from_micros(200);
/// For Redis to notice the closed connections.
const AFTERMATH: Duration = Duration::from_millis(300);

/// The most CPU time, in ms, that Redis spends between two answers to a client that keeps asking.
///
/// Unlike the wait for an answer, that leaves out what the machine's other work adds. It is an upper
/// bound, since a client that is slow to ask sees several spells of work as one.
pub async fn longest_block(redis: &Redis, pod: &Pod, signal: Signal) -> Result<f64> {
    let mut connection = redis::Client::open(redis.url())?.get_connection()?;
    let mut before = cpu_so_far(&mut connection)?;
    let is_over = Arc::new(AtomicBool::new(false));
    let is_seen_over = is_over.clone();
    let asking = spawn_blocking(move || {
        let mut longest: f64 = 0.0;
        loop {
            let is_last = is_seen_over.load(Ordering::Relaxed);
            let now = cpu_so_far(&mut connection)?;
            (longest, before) = (longest.max(now - before), now);
            if is_last {
                return Ok(longest);
            }
            thread::sleep(BETWEEN_QUESTIONS);
        }
    });
    pod.process().signal(signal);
    let exit = pod.process().exited().await;
    sleep(AFTERMATH).await;
    is_over.store(true, Ordering::Relaxed);
    exit?;
    asking.await?
}

fn cpu_so_far(connection: &mut Connection) -> Result<f64> {
    cpu_millis(
        &redis::cmd("INFO")
            .arg("cpu")
            .query::<InfoDict>(connection)?,
    )
}
