//! One step of a rollout, as Kubernetes takes it.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::backend::Backend;
use super::pods::Pods;
use super::proxy::Proxy;
use crate::process::{Pod, Signal};
use crate::report::{Ending, Replacement};

/// Between scrapes, which cost a pod more than polls do.
const SHORTEST_PAUSE: Duration = Duration::from_millis(20);

/// What follows the decision to delete a pod, each time counted from that moment.
#[derive(Clone, Copy, Debug)]
pub struct Termination {
    /// Absent if the signal never reaches the process.
    pub sigterm_after: Option<Duration>,
    /// Until SIGKILL.
    pub grace: Duration,
    /// Until the balancer stops using the pod.
    pub lag: Duration,
}

/// A pod on its way out. Dropping it kills the pod.
pub struct Terminating(JoinSet<Result<Replacement>>);

impl Terminating {
    pub async fn ended(mut self) -> Result<Replacement> {
        self.0.join_next().await.context("no pod was ending")??
    }
}

impl Pods {
    /// Moves the balancer to as many pods of `proxy`. Returns the old ones, which run on.
    pub async fn cut_over(&mut self, proxy: &Proxy) -> Result<VecDeque<Pod>> {
        let old = std::mem::take(&mut self.serving);
        for _ in &old {
            self.add(proxy).await?;
        }
        for pod in &old {
            self.withdraw(pod.addr()).await?;
            self.census.remove(pod);
        }
        Ok(old)
    }

    /// Returns once the balancer knows. `at` is the present, on the timeline.
    pub async fn terminate_oldest(
        &mut self,
        termination: Termination,
        at: Duration,
    ) -> Result<Terminating> {
        let pod = self.serving.pop_front().context("no pod to replace")?;
        let died = || format!("a pod died before its turn:\n{}", pod.process().log_tail());
        let parked = pod.metrics().await.with_context(died)?.parked();

        // The kubelet and the endpoint controller act independently, and neither waits for the other.
        let (addr, census, signalled) = (pod.addr(), self.census.clone(), Instant::now());
        let kubelet = async move {
            let exit = async { (end(&pod, termination).await, signalled.elapsed()) };
            let ((ending, exited_after), released_after) =
                tokio::join!(exit, time_to_release(&pod, signalled));
            // Before its admin port can become another's.
            census.remove(&pod);
            let ending = ending?;
            // A clean exit can come between two scrapes, and means that nothing was left.
            let released_after =
                released_after.or((ending == Ending::Clean).then_some(exited_after));
            Ok(Replacement {
                at: at.into(),
                parked: Some(parked),
                released_after: released_after.map(Into::into),
                exited_after: exited_after.into(),
                ending,
            })
        };
        let terminating = Terminating(JoinSet::from_iter([kubelet]));
        sleep(termination.lag).await;
        self.withdraw(addr).await?;
        Ok(terminating)
    }
}

async fn end(pod: &Pod, termination: Termination) -> Result<Ending> {
    let exit = async {
        if let Some(pre_stop) = termination.sigterm_after {
            if !pre_stop.is_zero() {
                sleep(pre_stop).await;
            }
            pod.process().signal(Signal::TERM);
        }
        pod.process().exited().await
    };
    match timeout(termination.grace, exit).await {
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
            () = sleep(SHORTEST_PAUSE.max(signalled.elapsed() / 20)) => {}
            _ = pod.process().exited() => return None,
        }
    }
    Some(signalled.elapsed())
}

impl Backend {
    /// Drains a Puma for `delay`, leaves its port refusing for `gap`, and starts it again.
    pub async fn replace_puma(
        &mut self,
        index: usize,
        delay: Duration,
        gap: Duration,
        at: Duration,
    ) -> Result<Replacement> {
        let endpoint = self.endpoints.remove(index);
        let (address, signalled) = (endpoint.address().clone(), Instant::now());
        endpoint.drain(delay).await;
        let exited_after = signalled.elapsed();

        sleep(gap).await;
        self.endpoints.insert(index, self.gitlab.listen(&address)?);
        Ok(Replacement {
            at: at.into(),
            parked: None,
            released_after: None,
            exited_after: exited_after.into(),
            ending: Ending::Clean,
        })
    }
}
