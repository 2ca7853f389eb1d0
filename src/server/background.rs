//! Tasks that the proxy cannot do without. If one panics, the proxy drains and exits as failed,
//! so that it is restarted and does not go on half dead.

use std::collections::HashMap;

use futures_util::{Stream, stream};
use tokio::task::{Id, JoinSet};
use tracing::error;

use super::drain::{Exit, Stop};
use crate::telemetry::log::ESSENTIAL;

/// Dropping it ends the tasks.
#[derive(Default)]
pub struct Background {
    tasks: JoinSet<()>,
    names: HashMap<Id, &'static str>,
    failure: Option<String>,
}

impl Background {
    pub fn spawn(&mut self, name: &'static str, task: impl Future<Output = ()> + Send + 'static) {
        self.names.insert(self.tasks.spawn(task).id(), name);
    }

    /// Asks once for a drain, when the first task panics.
    pub fn failures(&mut self) -> impl Stream<Item = Stop> {
        stream::unfold(self, |this| async {
            while this.failure.is_none() {
                if let Err(error) = this.tasks.join_next().await? {
                    let name = this.names.get(&error.id()).unwrap_or(&"a task");
                    let failure = format!("{name} failed, which is a bug in Paddock; stopping");
                    error!(target: ESSENTIAL, "{failure}");
                    this.failure = Some(failure);
                    return Some((Stop::Terminate, this));
                }
            }
            None
        })
    }

    pub fn conclude(self, exit: Exit) -> Exit {
        match (self.failure, exit) {
            (None, exit) => exit,
            (Some(failure), Exit::Drained) => Exit::Cut(failure),
            (Some(failure), Exit::Cut(cut)) => Exit::Cut(format!("{failure}; {cut}")),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::future::pending;

    use super::*;
    use crate::{config::DrainSettings, lifecycle::Lifecycle, server::drain::serve_then_drain};

    #[tokio::test(start_paused = true)]
    async fn a_panic_drains_the_proxy_and_fails_its_exit() {
        let mut background = Background::default();
        background.spawn("a listener that closed", async {});
        background.spawn("the clock", pending());
        background.spawn("the link to Redis", async { panic!("on purpose") });

        let lifecycle = Lifecycle::default();
        let exit =
            serve_then_drain(background.failures(), &lifecycle, &DrainSettings::default()).await;
        assert!(lifecycle.is_draining());
        let Exit::Cut(summary) = background.conclude(exit) else {
            panic!("the exit is clean");
        };
        assert!(summary.starts_with("the link to Redis failed"), "{summary}");
    }
}
