//! One step of a rollout, as Kubernetes takes it.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use tokio::time::{sleep, timeout};

use super::cluster::Cluster;
use crate::process::{Pod, Signal};
use crate::report::{Ending, Replacement};
use crate::rig::Rig;
use crate::workload::Workload;

/// Brings up a new pod, then ends the oldest. Returns once that is gone and the balancer knows.
pub async fn replace_pod(cluster: &mut Cluster<'_>, workload: &Workload) -> Result<Replacement> {
    let Rig { pods, backend, .. } = &mut cluster.rig;
    pods.add(backend, &cluster.proxy).await?;
    let pod = pods.serving.pop_front().context("no pod to replace")?;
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
    let sigterm_after = cluster.scenario.sigterm_after(cluster.settings);
    // The kubelet and the endpoint controller act independently, and neither waits for the other.
    let kubelet =
        async { anyhow::Ok((end(&pod, sigterm_after, grace).await?, signalled.elapsed())) };
    let controller = async {
        sleep(lag).await;
        pods.withdraw(&pod).await
    };
    let release = async { Ok(time_to_release(&pod, signalled).await) };
    let ((ending, exited_after), (), released_after) =
        tokio::try_join!(kubelet, controller, release)?;
    pods.forget(pod);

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

async fn end(pod: &Pod, sigterm_after: Option<Duration>, grace: Duration) -> Result<Ending> {
    let exit = async {
        if let Some(pre_stop) = sigterm_after {
            if !pre_stop.is_zero() {
                sleep(pre_stop).await;
            }
            pod.process().signal(Signal::TERM);
        }
        pod.process().exited().await
    };
    match timeout(grace, exit).await {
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
    let backend = &mut cluster.rig.backend;
    let endpoint = backend.endpoints.remove(index);
    let address = endpoint.address().clone();
    let at = workload.elapsed();
    endpoint.drain(cluster.settings.drain_delay).await;
    let exited_after = workload.elapsed() - at;

    sleep(cluster.settings.lag).await;
    backend
        .endpoints
        .insert(index, backend.gitlab.listen(&address)?);
    Ok(Replacement {
        at: at.into(),
        parked: None,
        released_after: None,
        exited_after: exited_after.into(),
        ending: Ending::Clean,
    })
}
