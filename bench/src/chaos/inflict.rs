//! Doing each fault to the rig.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use hyper::StatusCode;
use tokio::time::sleep;

use super::args::{Args, GRACE, LAG};
use super::faults::{Fault, Step};
use super::journal::Harm;
use crate::process::{Pod, Signal};
use crate::report::Replacement;
use crate::rig::{Backend, Pods, Proxy, Terminating, Termination};

const MOST_DRAINING: usize = 5;

/// The pods' half of the chaos.
pub struct Churn<'a> {
    pub pods: &'a mut Pods,
    /// It is paused like the others, but never replaced.
    pub elder: &'a Pod,
    /// One for each of [`Args::mode`].
    pub proxies: &'a [Proxy],
    /// As in a Deployment, the next pod's turn does not wait for the last one's drain.
    pub draining: VecDeque<Terminating>,
    pub replacements: Vec<Replacement>,
}

impl Churn<'_> {
    pub async fn inflict(&mut self, step: Step, at: Duration) -> Result<Harm> {
        let (began, oldest) = (Instant::now(), self.pods.serving.front().map(Pod::addr));
        let successor = &self.proxies[step.pick(self.proxies.len())];
        let graceful = Termination {
            sigterm_after: Some(Duration::ZERO),
            grace: GRACE,
            lag: LAG,
        };
        match step.fault {
            Fault::Replace => {
                self.pods.add(successor).await?;
                self.draining
                    .push_back(self.pods.terminate_oldest(graceful, at).await?);
                self.await_drains(MOST_DRAINING).await?;
                Ok(Harm::since(began, oldest))
            }
            Fault::Kill => {
                let sudden = Termination {
                    sigterm_after: None,
                    grace: Duration::ZERO,
                    ..graceful
                };
                self.pods
                    .terminate_oldest(sudden, at)
                    .await?
                    .ended()
                    .await?;
                let harm = Harm::since(began, oldest);
                self.pods.add(successor).await?;
                Ok(harm)
            }
            Fault::Pause => {
                let serving = &self.pods.serving;
                let pod = serving
                    .get(step.pick(serving.len() + 1))
                    .unwrap_or(self.elder);
                pod.process().signal(Signal::STOP);
                sleep(step.lasts).await;
                pod.process().signal(Signal::CONT);
                Ok(Harm::since(began, Some(pod.addr())))
            }
            other => bail!("{other} is no fault of a pod"),
        }
    }

    pub async fn await_drains(&mut self, but: usize) -> Result<()> {
        while self.draining.len() > but
            && let Some(pod) = self.draining.pop_front()
        {
            self.replacements.push(pod.ended().await?);
        }
        Ok(())
    }

    pub fn is_done(&self, args: &Args, elapsed: Duration) -> bool {
        match args.duration {
            Some(duration) => elapsed >= duration,
            None => self.replacements.len() + self.draining.len() >= args.replacements,
        }
    }
}

/// Returns with the backend whole again.
pub async fn on_backend(backend: &mut Backend, step: Step) -> Result<Harm> {
    let Backend {
        redis,
        sentinel,
        gitlab,
        endpoints,
        ..
    } = backend;
    let (began, puma) = (Instant::now(), step.pick(endpoints.len()));
    match step.fault {
        Fault::RedisRestart => {
            redis.stop().await?;
            sleep(step.lasts).await;
            redis.restart().await?;
        }
        Fault::RedisPause => {
            redis.freeze();
            sleep(step.lasts).await;
            redis.thaw();
        }
        Fault::RedisFailover => {
            let sentinel = sentinel.as_mut().context("there is no Sentinel")?;
            sentinel.fail_over(redis).await?;
            gitlab.follow_redis(&redis.url()).await?;
            let harm = Harm::since(began, None);
            sentinel.restore_replica(redis).await?;
            return Ok(harm);
        }
        Fault::PumaErrors => {
            endpoints[puma].fail_with(StatusCode::INTERNAL_SERVER_ERROR);
            sleep(step.lasts).await;
            endpoints[puma].recover();
        }
        Fault::PumaCrash => {
            let address = endpoints[puma].address().clone();
            endpoints.remove(puma).crash().await;
            let harm = Harm::since(began, None);
            sleep(step.lasts).await;
            endpoints.insert(puma, gitlab.listen(&address)?);
            return Ok(harm);
        }
        other => bail!("{other} is no fault of the backend"),
    }
    Ok(Harm::since(began, None))
}
