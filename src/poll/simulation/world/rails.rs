//! What happens on GitLab's side: jobs are queued, and polls wait for Puma.

use super::{Event, Fault, Forwarded, Reply, Request, Shape, World, ms};

impl World<'_> {
    /// Its ticks follow one by one, in any order.
    pub(super) fn create_job(&mut self, job: usize) {
        self.gitlab.pending.push(job);
        let scenario = self.scenario;
        for (runner, shape) in scenario.runners.iter().enumerate() {
            if shape.tag == scenario.jobs[job].tag && !scenario.is_paused(runner, self.now) {
                let at = self.now + scenario.ticking.mul_f64(self.tick_rng.f64());
                self.gitlab.ticks.insert((job, runner), at);
                self.at(at, Event::Tick(runner));
            }
        }
        if scenario.shape != Shape::Crowded {
            self.keep_inspecting();
        }
    }

    pub(super) fn keep_inspecting(&mut self) {
        if !self.gitlab.pending.is_empty() && self.next_inspection <= self.now {
            self.next_inspection = self.now + ms(250);
            self.at(self.next_inspection, Event::Inspect);
        }
    }

    pub(super) fn enter_puma(&mut self, forwarded: Forwarded) {
        let Request { runner, seen, .. } = forwarded.request;
        if seen.is_none() || seen != self.gitlab.key(runner, self.now) {
            self.searches.push(self.now);
        }
        if self.scenario.fault_at(self.now) == Some(Fault::Hang) {
            self.judge
                .on_served(forwarded.request, Reply::Error, self.now);
            let timeout = self.config.jobs_upstream.header_timeout;
            return self.after(timeout, Event::Answer(forwarded, Reply::Error, None));
        }
        self.threads.retain(|free| self.now < *free);
        self.threads.sort_unstable();
        let start = match self.threads.len() < self.scenario.threads {
            true => self.now,
            false => self.threads.remove(0),
        };
        let runtime = self.scenario.search.mul_f64(0.5 + self.rng.f64());
        self.threads.push(start + runtime);
        self.at(start, Event::Serve(forwarded, runtime));
    }
}
