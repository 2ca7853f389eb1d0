//! Watches pods that the harness did not start, and marks when each stops and comes back.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};

use crate::metrics::Metrics;
use crate::net::Target;
use crate::report::{Event, Mark, Seconds};
use crate::wait::PATIENCE;
use crate::workload::Workload;

const PAUSE: Duration = Duration::from_millis(500);
/// The address of a deleted pod may swallow what is sent to it.
const LOOK_TIMEOUT: Duration = Duration::from_secs(2);

pub struct Watch {
    urls: Vec<Target>,
    roll: Mutex<Roll>,
}

/// What a pod's metrics say. Paddock and Workhorse both have the time at which they started.
#[derive(Clone, Copy)]
struct Sighting {
    started: u64,
    is_draining: bool,
    parked: u64,
}

impl Sighting {
    async fn of(addr: SocketAddr) -> Result<Self> {
        let metrics = Metrics::scrape(addr).await?;
        let started = metrics.sum("process_start_time_seconds", &[]) as u64;
        ensure!(started > 0, "{addr}/metrics does not say when it started");
        let phase = |labels| metrics.sum("paddock_drain_phase", labels);
        Ok(Self {
            started,
            is_draining: phase(&[]) > phase(&[("phase", "serving")]),
            parked: metrics.parked(),
        })
    }
}

impl Watch {
    /// Fails unless each URL leads to a pod.
    pub async fn begin(urls: Vec<Target>) -> Result<Self> {
        let mut roll = Roll::default();
        for url in &urls {
            let wrong = || format!("--pod: {url} does not lead to a pod's metrics");
            for addr in url.addresses().await.with_context(wrong)? {
                let sighting = timeout(PATIENCE, Sighting::of(addr)).await;
                let sighting = sighting.with_context(wrong)?.with_context(wrong)?;
                roll.pods.insert(addr, Pod::seen(sighting, Seconds(0.0)));
            }
        }
        let roll = roll.into();
        Ok(Self { urls, roll })
    }

    pub async fn run(&self, workload: &Workload) -> ! {
        loop {
            self.look(workload).await;
            sleep(PAUSE).await;
        }
    }

    async fn look(&self, workload: &Workload) {
        // A name may lead to other pods by now, and one that it has dropped may still drain.
        let mut addrs = self.roll.lock().answering();
        for url in &self.urls {
            let found = timeout(LOOK_TIMEOUT, url.addresses()).await;
            addrs.extend(found.into_iter().flatten().flatten());
        }
        join_all(addrs.into_iter().map(async |addr| {
            let at = workload.elapsed().into();
            let sighting = timeout(LOOK_TIMEOUT, Sighting::of(addr)).await;
            let sighting = sighting.ok().and_then(Result::ok);
            self.roll.lock().on_look(addr, sighting, at);
        }))
        .await;
    }

    /// Nothing if no pod is watched.
    pub fn parked(&self) -> Option<u64> {
        let roll = self.roll.lock();
        let pods = roll.pods.values().map(|pod| pod.parked.unwrap_or(0));
        pods.reduce(|sum, parked| sum + parked)
    }

    pub async fn finish(self, workload: &Workload) -> Vec<Mark> {
        self.look(workload).await;
        self.roll.into_inner().marks
    }
}

#[derive(Default)]
struct Roll {
    pods: BTreeMap<SocketAddr, Pod>,
    marks: Vec<Mark>,
}

struct Pod {
    started: u64,
    last_serving: Seconds,
    /// Absent if it did not answer the last look.
    parked: Option<u64>,
    /// The place of its mark, for as long as it is out of service.
    absence: Option<usize>,
}

impl Pod {
    fn seen(sighting: Sighting, at: Seconds) -> Self {
        Self {
            started: sighting.started,
            last_serving: at,
            parked: Some(sighting.parked),
            absence: None,
        }
    }
}

impl Roll {
    fn answering(&self) -> BTreeSet<SocketAddr> {
        let pods = self.pods.iter().filter(|(_, pod)| pod.parked.is_some());
        pods.map(|(addr, _)| *addr).collect()
    }

    /// An absence is dated to the last look before it, so that its damage follows its mark.
    fn on_look(&mut self, addr: SocketAddr, sighting: Option<Sighting>, at: Seconds) {
        let mark = |event, at| Mark {
            at,
            event,
            subject: addr.to_string(),
            back_after: None,
        };
        let Some(pod) = self.pods.get_mut(&addr) else {
            if let Some(sighting) = sighting {
                self.pods.insert(addr, Pod::seen(sighting, at));
                self.marks.push(mark(Event::Started, at));
            }
            return;
        };
        pod.parked = sighting.map(|it| it.parked);
        let is_same = sighting.is_some_and(|it| it.started == pod.started);
        let serving = sighting.filter(|it| !it.is_draining);
        if pod.absence.is_none() && !(is_same && serving.is_some()) {
            pod.absence = Some(self.marks.len());
            self.marks.push(mark(Event::Stopped, pod.last_serving));
        }
        if let Some(absence) = pod.absence.map(|place| &mut self.marks[place]) {
            if is_same {
                absence.event = serving.map_or(Event::Drained, |_| Event::Stalled);
            }
            absence.back_after = serving.map(|_| Seconds(at.0 - absence.at.0));
        }
        if let Some(sighting) = serving {
            *pod = Pod::seen(sighting, at);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A look each second: a digit is the start of a serving pod, `d` is pod 1 draining, and `-` is
    /// no answer.
    fn marks(looks: &str) -> Vec<(Event, f64, Option<f64>)> {
        let (mut roll, addr) = (Roll::default(), ([127, 0, 0, 1], 1).into());
        for (at, look) in (0..).zip(looks.chars()) {
            let sighting = (look != '-').then(|| Sighting {
                started: look.to_digit(10).unwrap_or(1).into(),
                is_draining: look == 'd',
                parked: 0,
            });
            roll.on_look(addr, sighting, Seconds(f64::from(at)));
        }
        let marks = roll.marks.into_iter();
        marks
            .map(|mark| (mark.event, mark.at.0, mark.back_after.map(|it| it.0)))
            .collect()
    }

    #[test]
    fn each_way_of_leaving_gets_one_mark() {
        for (looks, expected) in [
            ("111", vec![]),
            ("11--22", vec![(Event::Stopped, 1.0, Some(3.0))]),
            ("1122", vec![(Event::Stopped, 1.0, Some(1.0))]),
            ("11dd-2", vec![(Event::Drained, 1.0, Some(4.0))]),
            ("1-dd--", vec![(Event::Drained, 0.0, None)]),
            ("1--11", vec![(Event::Stalled, 0.0, Some(3.0))]),
            (
                "1-2-",
                vec![
                    (Event::Stopped, 0.0, Some(2.0)),
                    (Event::Stopped, 2.0, None),
                ],
            ),
        ] {
            assert_eq!(marks(looks)[1..], expected, "{looks}");
        }
        assert_eq!(marks("--11"), [(Event::Started, 2.0, None)]);
    }
}
