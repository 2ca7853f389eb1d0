//! The account of one request, which ends as HTTP metrics and a line in the access log.

use std::{fmt, num::NonZeroU8, sync::Arc, time::Duration};

use hyper::{HeaderMap, Method, StatusCode};
use tokio::time::Instant;
use tracing::{debug, info};

use super::{
    label::{Label, labels},
    log::ACCESS,
    metrics::{Metrics, RouteLabels},
    outcome::Outcome,
    poll_record::PollRecord,
    request_fields::RequestFields,
};

/// What nginx and Workhorse report when the client left before an answer.
pub const CLIENT_LEFT: u16 = 499;

/// Reports when it is dropped, so a request is counted however it ends.
pub struct Record {
    metrics: Arc<Metrics>,
    route: &'static RouteLabels,
    method: MethodLabel,
    started: Instant,
    /// `None` unless an answer was written.
    status: Option<StatusCode>,
    first_byte_seconds: f32,
    fields: Option<RequestFields>,
    pub read_bytes: u64,
    pub written_bytes: u64,
    pub poll: PollRecord,
    /// The rule that held the poll back. It fits here, and would make `poll` eight bytes larger.
    pub rule: Option<NonZeroU8>,
}

impl Record {
    /// Without `fields`, only the metrics are kept.
    pub fn begin(
        metrics: &Arc<Metrics>,
        route: &'static RouteLabels,
        method: &Method,
        fields: Option<RequestFields>,
    ) -> Box<Self> {
        metrics.http.in_flight.inc();
        Box::new(Self {
            metrics: metrics.clone(),
            route,
            method: method.into(),
            started: Instant::now(),
            status: None,
            first_byte_seconds: 0.0,
            fields,
            read_bytes: 0,
            written_bytes: 0,
            poll: PollRecord::default(),
            rule: None,
        })
    }

    /// From here on the request gets an outcome: `runner-left`, unless it has ended otherwise.
    pub fn mark_as_poll(&mut self) {
        self.poll.outcome = Some(Outcome::RunnerLeft);
    }

    /// Counts the outcome at once, so that whoever has the answer finds it in the metrics.
    pub fn poll_ended(&mut self, outcome: Outcome) {
        self.poll.outcome = Some(outcome);
        if outcome != Outcome::RunnerLeft {
            self.count_outcome(outcome);
        }
    }

    fn count_outcome(&self, outcome: Outcome) {
        self.metrics.poll.outcomes.count(outcome);
        self.explain(format_args!("the poll ended as {}", outcome.label()));
    }

    /// Tells one step of a poll's way, at the debug level.
    pub fn explain(&self, step: fmt::Arguments<'_>) {
        debug!(
            runner = self.poll.name.runner.text(),
            system_id = self.poll.name.system_id.text(),
            correlation_id = self.fields.as_ref().map(|fields| fields.texts()[0]),
            after_ms = self.started.elapsed().as_millis() as u64,
            "{step}",
        );
    }

    /// The memory that the record holds.
    pub fn weight(&self) -> usize {
        size_of::<Self>() + self.fields.as_ref().map_or(0, RequestFields::weight)
    }

    pub fn answered(&mut self, status: StatusCode, headers: &HeaderMap) {
        self.status = Some(status);
        self.first_byte_seconds = self.started.elapsed().as_secs_f32();
        if let Some(fields) = &mut self.fields {
            fields.on_answer(headers);
        }
    }

    /// Takes back `answered`, when the answer could not be written.
    pub fn abandoned(&mut self) {
        self.status = None;
    }

    fn status(&self) -> u16 {
        self.status.map_or(CLIENT_LEFT, u16::from)
    }

    fn log(&self, fields: &RequestFields, elapsed: Duration, first_byte: Duration) {
        let [id, method, host, uri, referrer, user_agent] = fields.texts();
        let poll = &self.poll;
        info!(
            target: ACCESS,
            method,
            uri,
            status = self.status(),
            poll_outcome = poll.outcome.map(Label::label),
            forward_reason = poll.reason.map(Label::label),
            runner = poll.name.runner.text(),
            system_id = poll.name.system_id.text(),
            rule = self.rule,
            job_id = poll.job_id,
            duration_ms = elapsed.as_millis() as u64,
            ttfb_ms = first_byte.as_millis() as u64,
            read_bytes = self.read_bytes,
            written_bytes = self.written_bytes,
            remote_ip = fields.client.map(display),
            remote_addr = fields.client.map(|ip| display(std::net::SocketAddr::new(ip, fields.port))),
            correlation_id = id,
            host,
            proto = ?fields.version,
            user_agent,
            referrer,
            content_type = &*fields.content_type,
            route = self.route.pattern,
            route_id = self.route.id,
            backend_id = RouteLabels::BACKEND,
            system = "http",
            "access",
        );
    }
}

impl Drop for Record {
    fn drop(&mut self) {
        if self.poll.outcome == Some(Outcome::RunnerLeft) {
            self.count_outcome(Outcome::RunnerLeft);
        }
        let elapsed = self.started.elapsed();
        let first_byte = match self.status {
            Some(_) => self.first_byte_seconds.into(),
            None => elapsed.as_secs_f64(),
        };
        self.metrics.http.in_flight.dec();
        self.metrics
            .http
            .with_series(self.route, self.method.label(), self.status(), |series| {
                series.requests.inc();
                series.seconds.observe(elapsed.as_secs_f64());
                series.header_seconds.observe(first_byte);
                series.request_bytes.observe(self.read_bytes as f64);
                series.response_bytes.observe(self.written_bytes as f64);
            });
        if let Some(fields) = &self.fields {
            self.log(fields, elapsed, Duration::from_secs_f64(first_byte));
        }
    }
}

labels! {
    /// Lower case, as Go's Prometheus client writes it. Made-up methods share one label.
    enum MethodLabel {
        Get = "get",
        Post = "post",
        Put = "put",
        Patch = "patch",
        Delete = "delete",
        Head = "head",
        Options = "options",
        Unknown = "unknown",
    }
}

impl From<&Method> for MethodLabel {
    fn from(method: &Method) -> Self {
        match *method {
            Method::GET => Self::Get,
            Method::POST => Self::Post,
            Method::PUT => Self::Put,
            Method::PATCH => Self::Patch,
            Method::DELETE => Self::Delete,
            Method::HEAD => Self::Head,
            Method::OPTIONS => Self::Options,
            _ => Self::Unknown,
        }
    }
}
