//! The rig that one case runs on.

use std::time::Duration;

use anyhow::Result;
use humantime::format_duration;
use tokio::time::sleep;

use super::scenario::Scenario;
use super::settings::Settings;
use crate::fleet::Fleet;
use crate::gitlab::Endpoint;
use crate::process::Pod;
use crate::report::Replacement;
use crate::rig::{Front, Layout, Plan, Proxy, Rig, Speed, Termination};
use crate::wait;
use crate::workload::{Managers, Routes, Workload, register_runners};

/// Long enough that some job is usually between its assignment and its 201.
const SEARCH_TIME: Duration = Duration::from_millis(20);

pub struct Cluster<'a> {
    scenario: Scenario,
    settings: &'a Settings,
    proxy: Proxy,
    pub rig: Rig,
}

impl<'a> Cluster<'a> {
    pub async fn start(scenario: Scenario, settings: &'a Settings) -> Result<Self> {
        let (pods, proxy) = (usize::from(settings.pods), proxy(scenario, settings));
        let plan = Plan {
            pods,
            spare_pods: pods * usize::from(scenario.rollouts(settings)),
            front: Front::Balancer(settings.balancer),
            layout: Layout {
                search_time: SEARCH_TIME,
                pumas: pods,
                ..Default::default()
            },
            ..Plan::of(proxy.clone(), Speed::TRUE)
        };
        let rig = plan.start().await?;
        register_runners(rig.gitlab(), settings.shape.runners);
        Ok(Self {
            scenario,
            settings,
            proxy,
            rig,
        })
    }

    pub fn start_workload(&self) -> Workload {
        let routes = Routes::all_through(self.rig.pods.target(), self.rig.backend.control());
        let managers = Managers::per_token(self.settings.managers);
        Workload::start_with(routes, self.settings.shape, managers)
    }

    /// One step of the rollout: of a pod, or in the case that rolls GitLab, of the Puma `index`.
    pub async fn replace(&mut self, index: usize, workload: &Workload) -> Result<Replacement> {
        let Self {
            scenario,
            settings,
            proxy,
            rig,
        } = self;
        if *scenario == Scenario::Upstream {
            let (delay, at) = (settings.drain_delay, workload.elapsed());
            return rig
                .backend
                .replace_puma(index, delay, settings.lag, at)
                .await;
        }
        let termination = Termination {
            sigterm_after: scenario.sigterm_after(settings),
            grace: scenario.grace(settings),
            lag: settings.lag,
        };
        rig.pods.add(proxy).await?;
        let pod = rig
            .pods
            .terminate_oldest(termination, workload.elapsed())
            .await?;
        pod.ended().await
    }

    /// A runner's first poll only fetches a `last_update`; its second parks.
    pub async fn warm_up(&self, fleet: &Fleet) -> Result<()> {
        let started = async || fleet.tally().polls.total() >= self.settings.shape.runners as u64;
        wait::until("the runners' first polls", started).await?;
        sleep(self.settings.shape.warm_up()).await;
        wait::until("polls to park", async || {
            self.rig.pods.census.parked().await > 0
        })
        .await
    }
}

fn proxy(scenario: Scenario, settings: &Settings) -> Proxy {
    if let (Scenario::Workhorse, Some(binary)) = (scenario, &settings.workhorse) {
        return Proxy::Workhorse {
            binary: binary.clone(),
            poll_duration: settings.poll_duration,
        };
    }
    let time = |duration| format_duration(duration).to_string();
    // The same ratio as Paddock's defaults, 2 s and 5 s.
    let health_interval = time((settings.drain_delay * 2 / 5).max(Duration::from_millis(100)));
    let health_path = Endpoint::READINESS;
    let paddock = Pod::launch(&settings.paddock)
        .config(format!(
            "[upstream]\nhealth_path = {health_path:?}\nhealth_interval = {health_interval:?}\n"
        ))
        .args(
            settings
                .on_wake
                .map(|it| format!("--on-wake={}", it.name())),
        )
        .args(
            settings
                .share_searches
                .map(|it| format!("--share-searches={}", time(it))),
        )
        .args(["--poll-duration", &time(settings.poll_duration)])
        .args(["--drain-delay", &time(scenario.drain_delay(settings))])
        .args(["--drain-timeout", &time(settings.drain_timeout())]);
    Proxy::Paddock(paddock)
}
