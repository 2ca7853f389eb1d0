//! Sends tracing's events to standard error, without ever blocking the one who logs.

use std::{
    cell::RefCell,
    io::{self, IsTerminal},
    sync::{Arc, OnceLock},
    time::Duration,
};

use tracing::{Event, Level, Subscriber};
use tracing_subscriber::{Layer, Registry, filter::Targets, layer::Context, prelude::*, reload};

use super::{
    line::{self, Style},
    sink::{Priority, Sink},
};
use crate::{
    config::{LogFormat, LogLevel, LogSettings},
    memory::Budget,
};

/// The target of access lines.
pub const ACCESS: &str = "paddock::access";
/// The target of lines that no flood of others may push out. Errors among them are kept longest.
pub const ESSENTIAL: &str = "paddock::essential";

static SINK: OnceLock<Arc<Sink>> = OnceLock::new();
static TARGETS: OnceLock<reload::Handle<Targets, Registry>> = OnceLock::new();

pub fn start(settings: &LogSettings) -> io::Result<()> {
    let style = match settings.format {
        LogFormat::Text => Style::Text,
        LogFormat::Auto if io::stderr().is_terminal() => Style::Text,
        LogFormat::Auto | LogFormat::Json => Style::Json,
    };
    let sink = Sink::start(io::stderr())?;
    let lines = Lines {
        style,
        sink: SINK.get_or_init(|| sink).clone(),
    };
    let (targets, handle) = reload::Layer::new(targets(settings.level));
    let _ = TARGETS.set(handle);
    tracing_subscriber::registry()
        .with(targets)
        .with(lines)
        .try_init()
        .map_err(io::Error::other)
}

/// Does nothing unless the log was started.
pub fn set_level(level: LogLevel) {
    if let Some(handle) = TARGETS.get() {
        let _ = handle.reload(targets(level));
    }
}

/// Has lines that wait for the output count against `budget`.
pub fn count_in(budget: &Arc<Budget>) {
    if let Some(sink) = SINK.get() {
        sink.count_in(budget);
    }
}

/// Only Paddock's own events: those of its libraries may quote headers, and so tokens.
fn targets(level: LogLevel) -> Targets {
    let level = match level {
        LogLevel::Error => Level::ERROR,
        LogLevel::Warn => Level::WARN,
        LogLevel::Info => Level::INFO,
        LogLevel::Debug => Level::DEBUG,
    };
    Targets::new()
        .with_target("paddock", level)
        .with_target(ACCESS, Level::INFO)
        .with_target(ESSENTIAL, Level::INFO)
}

/// Gives the lines logged so far up to `patience` to be written.
pub fn flush(patience: Duration) {
    if let Some(sink) = SINK.get() {
        sink.flush(patience);
    }
}

pub fn dropped_lines() -> u64 {
    SINK.get().map_or(0, |sink| sink.dropped())
}

struct Lines {
    style: Style,
    sink: Arc<Sink>,
}

impl<S: Subscriber> Layer<S> for Lines {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        thread_local!(static LINE: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) });
        let priority = match (event.metadata().target(), *event.metadata().level()) {
            (ESSENTIAL, Level::ERROR) => Priority::Critical,
            (ESSENTIAL, _) => Priority::Essential,
            _ => Priority::Ordinary,
        };
        LINE.with_borrow_mut(|line| {
            line.clear();
            line::write(line, self.style, event);
            self.sink.push(line, priority);
        });
    }
}
