//! The pages that `paddock status` and `paddock runners` read.

use std::sync::Arc;

use arc_swap::ArcSwap;
use hyper::Uri;
use url::form_urlencoded;

use crate::{
    lifecycle::Phase,
    poll::Driver,
    process::Process,
    telemetry::{
        runners::{Moment, Notes, Profiles, Query, Report, Time},
        status::PodStatus,
    },
    upstream::Pools,
};

pub enum Question {
    Status,
    Runners(Query),
    Notes { query: Query, part: usize },
}

impl Question {
    pub fn of(uri: &Uri) -> Option<Self> {
        let pairs = form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes());
        let pairs: Vec<_> = pairs.into_owned().collect();
        match (uri.path(), &pairs[..]) {
            ("/status", _) => Some(Self::Status),
            ("/runners", pairs) => Query::from_pairs(pairs).map(Self::Runners),
            ("/notes", [(name, part), pairs @ ..]) if name == "part" => Some(Self::Notes {
                query: Query::from_pairs(pairs)?,
                part: part.parse().ok()?,
            }),
            _ => None,
        }
    }
}

pub struct Pages {
    pub(super) driver: Arc<Driver>,
    profiles: Arc<ArcSwap<Profiles>>,
    pools: Arc<ArcSwap<Pools>>,
    process: Process,
    process_id: u32,
}

impl Pages {
    pub fn new(
        driver: Arc<Driver>,
        profiles: Arc<ArcSwap<Profiles>>,
        pools: Arc<ArcSwap<Pools>>,
        process: &Process,
    ) -> Self {
        Self {
            driver,
            profiles,
            pools,
            process: process.clone(),
            process_id: fastrand::u32(..),
        }
    }

    /// May go through a million entries.
    pub fn render(&self, question: &Question) -> String {
        let json = match question {
            Question::Status => serde_json::to_string(&self.status()),
            Question::Runners(query) => serde_json::to_string(&self.report(query)),
            Question::Notes { query, part } => serde_json::to_string(&self.notes(query, *part)),
        };
        json.unwrap_or_default() + "\n"
    }

    fn status(&self) -> PodStatus {
        let (
            driver,
            Process {
                lifecycle, metrics, ..
            },
        ) = (&self.driver, &self.process);
        let phase = match (
            lifecycle.is_draining(),
            lifecycle.has_reached(Phase::Closing),
        ) {
            (_, true) => "closing",
            (true, _) => "draining",
            _ => "serving",
        };
        PodStatus {
            name: sysinfo::System::host_name().unwrap_or_default(),
            process: self.process_id,
            version: env!("CARGO_PKG_VERSION").into(),
            phase: phase.into(),
            started: Time(driver.started()),
            now: Time(Moment::now()),
            polls: driver.open_polls(),
            redis: metrics.watch.history.report(driver.redis_state()),
            pumas: self.pools.load().jobs.statuses(),
            rails: driver.rails(),
            rules: driver.rules(),
            reload_failed: metrics.server.reload_errors.get() > 0
                && metrics.server.last_reload_ok.get() == 0,
            listing_works: metrics.listing.is_up(),
            sets: driver.sets(),
        }
    }

    fn notes(&self, query: &Query, number: usize) -> Notes {
        let (part, jobs) = (self.driver.managers(number), self.driver.jobs());
        Notes::new(
            self.process_id,
            number,
            part,
            jobs,
            &self.profiles.load(),
            query,
        )
    }

    fn report(&self, query: &Query) -> Report {
        let (started, now) = (self.driver.started(), Moment::now());
        let managers = || {
            let parts = (0..).map(|number| self.driver.managers(number).managers);
            let managers = parts.take_while(|part| !part.is_empty()).flatten();
            managers.map(move |sighting| sighting.dated(started))
        };
        let jobs = self.driver.jobs().into_iter().map(|job| job.dated(started));
        Report::new(managers, jobs.collect(), &self.profiles.load(), query, now)
    }
}
