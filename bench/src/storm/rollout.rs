//! One step of a rollout, as Kubernetes takes it.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use tokio::time::{sleep, timeout};

use super::Cluster;
use crate::process::{Pod, Signal};
use crate::report::{Ending, Replacement};
use crate::workload::Workload;

/// Brings up a new pod, then ends the oldest. Returns once that is gone and the balancer knows.
pub async fn replace_pod(cluster: &mut Cluster<'_>, workload: &Workload) -> Result<Replacement> {
    cluster.add_pod().await?;
    let pod = cluster.pods.pop_front().context("no pod to replace")?;
    let parked = pod
        .metrics()
        .await
        .context("a pod died before its turn")?
        .parked();
    let (lag, grace) = (
        cluster.settings.lag,
        cluster.scenario.grace(cluster.settings),
    );

    let (at, signalled) = (workload.elapsed(), Instant::now());
    if cluster.scenario.delivers_sigterm() {
        pod.process().signal(Signal::TERM);
    }
    // The kubelet and the endpoint controller act independently, and neither waits for the other.
    let kubelet = async { anyhow::Ok((end(&pod, grace).await?, signalled.elapsed())) };
    let controller = async {
        sleep(lag).await;
        cluster.balancer.remove(pod.addr()).await
    };
    let release = async { Ok(time_to_release(&pod, signalled).await) };
    let ((ending, exited_after), (), released_after) =
        tokio::try_join!(kubelet, controller, release)?;
    cluster.forget(pod);

    // A clean exit can come between two scrapes, and means that nothing was left.
    let released_after = released_after.or((ending == Ending::Clean).then_some(exited_after));
    Ok(Replacement {
        at: at.into(),
        parked: Some(parked),
        released_after: released_after.map(Into::into),
        exited_after: exited_after.into(),
        ending,
    })
}

async fn end(pod: &Pod, grace: Duration) -> Result<Ending> {
    match timeout(grace, pod.process().exited()).await {
        Ok(status) => Ok(if status?.success() {
            Ending::Clean
        } else {
            Ending::Unclean
        }),
        Err(_) => pod.process().kill().await.map(|_| Ending::Killed),
    }
}

/// Scrapes the pod until it holds no poll or has ended, ever less often, for a 5% resolution.
async fn time_to_release(pod: &Pod, signalled: Instant) -> Option<Duration> {
    while pod.metrics().await.ok()?.parked() > 0 {
        tokio::select! {
            () = sleep(signalled.elapsed() / 20) => {}
            _ = pod.process().exited() => return None,
        }
    }
    Some(signalled.elapsed())
}

/// Drains one GitLab endpoint, leaves its port refusing connections, and starts it again.
pub async fn replace_endpoint(
    cluster: &mut Cluster<'_>,
    index: usize,
    workload: &Workload,
) -> Result<Replacement> {
    let endpoint = cluster.endpoints.remove(index);
    let address = endpoint.address().clone();
    let at = workload.elapsed();
    endpoint.drain(cluster.settings.drain_delay).await;
    let exited_after = workload.elapsed() - at;

    sleep(cluster.settings.lag).await;
    cluster
        .endpoints
        .insert(index, cluster.gitlab.listen(&address)?);
    Ok(Replacement {
        at: at.into(),
        parked: None,
        released_after: None,
        exited_after: exited_after.into(),
        ending: Ending::Clean,
    })
}
