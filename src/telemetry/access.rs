//! The account of one request, which ends as HTTP metrics and a line in the access log.

use std::{borrow::Cow, fmt, net::IpAddr, num::NonZeroU64, sync::Arc, time::Duration};

use hyper::{
    HeaderMap, Method, StatusCode, Version,
    header::{CONTENT_TYPE, HOST, HeaderName, REFERER, USER_AGENT},
    http::request,
};
use tokio::time::Instant;
use tracing::{Level, debug, enabled, info};

use super::{
    label::{Label, labels},
    log::ACCESS,
    mask::mask,
    metrics::{Metrics, RouteLabels},
    outcome::{Outcome, Reason},
    runners::ManagerRef,
};

/// What nginx and Workhorse report when the client left before an answer.
const CLIENT_LEFT: u16 = 499;
/// A logged header or target is cut here, which also bounds what a parked poll can keep.
const LONGEST_FIELD: usize = 2048;

/// Reports when it is dropped, so a request is counted however it ends.
pub struct Record {
    metrics: Arc<Metrics>,
    route: &'static RouteLabels,
    method: MethodLabel,
    started: Instant,
    status: u16,
    first_byte_seconds: Option<f32>,
    fields: Option<RequestFields>,
    pub read_bytes: u64,
    pub written_bytes: u64,
    /// The rest is for polls.
    state: PollState,
    reason: Option<Reason>,
    pub has_searched: bool,
    pub job_id: Option<NonZeroU64>,
    pub manager: Option<ManagerRef>,
}

#[derive(Clone, Copy, PartialEq)]
enum PollState {
    NotAPoll,
    Open,
    Parked,
    Ended(Outcome),
}

/// Copies of what the log shows. A header value itself would pin hyper's whole read buffer.
pub struct RequestFields {
    version: Version,
    client: Option<IpAddr>,
    port: u16,
    /// The request id, the method, the host, the target, the referrer and the user agent.
    texts: Texts<6>,
    content_type: Box<str>,
}

/// Several texts in one allocation, since a parked poll keeps them all.
struct Texts<const N: usize> {
    joined: Box<str>,
    lengths: [u16; N],
}

impl<const N: usize> Texts<N> {
    fn new(texts: [&str; N]) -> Self {
        let texts = texts.map(cut);
        Self {
            joined: texts.concat().into(),
            lengths: texts.map(|text| text.len() as u16),
        }
    }

    fn split(&self) -> [&str; N] {
        let mut rest = &*self.joined;
        self.lengths.map(|length| {
            let text;
            (text, rest) = rest.split_at(length.into());
            text
        })
    }
}

impl RequestFields {
    pub fn new(head: &request::Parts, id: &str, client: Option<IpAddr>, port: u16) -> Self {
        let uri = head
            .uri
            .path_and_query()
            .map_or("", |target| target.as_str());
        Self {
            version: head.version,
            client,
            port,
            texts: Texts::new([
                id,
                head.method.as_str(),
                &mask(&text(&head.headers, HOST)),
                &mask(uri),
                &mask(&text(&head.headers, REFERER)),
                &text(&head.headers, USER_AGENT),
            ]),
            content_type: Box::default(),
        }
    }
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
            status: CLIENT_LEFT,
            first_byte_seconds: None,
            fields,
            read_bytes: 0,
            written_bytes: 0,
            state: PollState::NotAPoll,
            reason: None,
            has_searched: false,
            job_id: None,
            manager: None,
        })
    }

    /// From here on the request gets an outcome: `runner-left`, unless it has ended otherwise.
    pub fn mark_as_poll(&mut self) {
        self.state = PollState::Open;
    }

    pub fn parked(&mut self) {
        self.advance(PollState::Parked);
        self.explain(format_args!("parked the poll"));
    }

    pub fn forwarded(&mut self, reason: Reason) {
        self.advance(PollState::Open);
        self.reason = Some(reason);
        self.explain(format_args!(
            "taking the poll to the gate: {}",
            reason.label()
        ));
    }

    pub fn ended(&mut self, outcome: Outcome) {
        self.advance(PollState::Ended(outcome));
        self.metrics.poll.outcomes.count(outcome);
        self.explain(format_args!("the poll ended as {}", outcome.label()));
    }

    fn advance(&mut self, state: PollState) {
        let is_parked = state == PollState::Parked;
        let was_parked = std::mem::replace(&mut self.state, state) == PollState::Parked;
        let change = i64::from(is_parked) - i64::from(was_parked);
        self.metrics.poll.watching.add(change);
        if let Some(manager) = &mut self.manager {
            manager.set_parked(is_parked);
        }
    }

    /// Tells one step of a poll's way, at the debug level.
    pub fn explain(&self, step: fmt::Arguments<'_>) {
        if enabled!(Level::DEBUG) {
            let name = self
                .manager
                .as_ref()
                .map(ManagerRef::name)
                .unwrap_or_default();
            debug!(
                runner = name.runner.text(),
                system_id = name.system_id.text(),
                correlation_id = self.fields.as_ref().map(|fields| fields.texts.split()[0]),
                after_ms = self.started.elapsed().as_millis() as u64,
                "{step}",
            );
        }
    }

    pub fn elapsed(&self) -> Duration {
        self.started.elapsed()
    }

    /// The memory that the record holds.
    pub fn weight(&self) -> usize {
        size_of::<Self>() + self.fields.as_ref().map_or(0, |f| f.texts.joined.len())
    }

    fn outcome(&self) -> Option<Outcome> {
        match self.state {
            PollState::Ended(outcome) => Some(outcome),
            _ => None,
        }
    }

    pub fn answered(&mut self, status: StatusCode, headers: &HeaderMap) {
        self.status = status.as_u16();
        self.first_byte_seconds = Some(self.started.elapsed().as_secs_f32());
        if let Some(fields) = &mut self.fields {
            fields.content_type = cut(&text(headers, CONTENT_TYPE)).into();
        }
    }

    /// Takes back `answered`, when the answer could not be written.
    pub fn abandoned(&mut self) {
        self.status = CLIENT_LEFT;
    }

    fn log(&self, fields: &RequestFields, elapsed: Duration, first_byte: Duration) {
        let [id, method, host, uri, referrer, user_agent] = fields.texts.split();
        let name = self
            .manager
            .as_ref()
            .map(ManagerRef::name)
            .unwrap_or_default();
        info!(
            target: ACCESS,
            method,
            uri,
            status = self.status,
            poll_outcome = self.outcome().map(Label::label),
            forward_reason = self.reason.map(Label::label),
            runner = name.runner.text(),
            system_id = name.system_id.text(),
            job_id = self.job_id,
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
        if matches!(self.state, PollState::Open | PollState::Parked) {
            self.ended(Outcome::RunnerLeft);
        }
        if let (Some(manager), Some(outcome)) = (&self.manager, self.outcome()) {
            manager.ended(outcome, self.status, self.reason, self.has_searched);
        }
        let elapsed = self.started.elapsed();
        let first_byte = self
            .first_byte_seconds
            .map_or(elapsed, Duration::from_secs_f32);
        self.metrics.http.in_flight.dec();
        self.metrics
            .http
            .with_series(self.route, self.method.label(), self.status, |series| {
                series.requests.inc();
                series.seconds.observe(elapsed.as_secs_f64());
                series.header_seconds.observe(first_byte.as_secs_f64());
                series.request_bytes.observe(self.read_bytes as f64);
                series.response_bytes.observe(self.written_bytes as f64);
            });
        if let Some(fields) = &self.fields {
            self.log(fields, elapsed, first_byte);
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

fn text(headers: &HeaderMap, name: HeaderName) -> Cow<'_, str> {
    String::from_utf8_lossy(headers.get(name).map_or(&[], |value| value.as_bytes()))
}

fn cut(text: &str) -> &str {
    &text[..text.floor_char_boundary(LONGEST_FIELD)]
}
