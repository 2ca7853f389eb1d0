//! Carries the scheduler's errands over a link, notices when the link dies, and makes a new one.

use std::{convert::Infallible, pin::pin, sync::Arc, time::Duration};

use futures_util::{StreamExt, future::try_join, stream::BoxStream};
use parking_lot::Mutex;
use tokio::{
    select,
    sync::{Notify, oneshot},
    task::yield_now,
    time::{Instant, sleep, timeout, timeout_at},
};
use tracing::{info, warn};

use super::Driver;
use crate::{
    config::RedisSettings,
    poll::scheduler::{Scheduler, SubscriptionChange},
    telemetry::Throttle,
    watch::{Connected, Fault, Link, Notification, within},
};

const FIRST_RETRY: Duration = Duration::from_millis(50);
/// Short enough for several attempts within the gap that parked polls outlast.
const LAST_RETRY: Duration = Duration::from_secs(1);

type Never = Result<Infallible, Fault>;

pub struct Supervisor {
    driver: Arc<Driver>,
    settings: RedisSettings,
    complaints: Throttle,
}

impl Supervisor {
    pub fn new(driver: Arc<Driver>, settings: RedisSettings) -> Self {
        for cause in Fault::CAUSES {
            driver
                .process
                .metrics
                .watch
                .faults
                .with_label_values(&[cause]);
        }
        Self {
            driver,
            settings,
            complaints: Throttle::default(),
        }
    }

    /// Runs until dropped. Dropping `tried` tells that the first attempt to connect has ended.
    pub async fn run<L, F>(self, connect: impl Fn() -> F, tried: oneshot::Sender<Infallible>)
    where
        L: Link,
        F: Future<Output = Result<Connected<L>, Fault>>,
    {
        let up = self.driver.process.metrics.watch.up();
        let mut tried = Some(tried);
        let mut retry = Duration::ZERO;
        let mut lost = Instant::now();
        loop {
            let reconnected = self.reconnect(&connect, &mut retry, &mut tried);
            let connected = self.bridge_gap(lost, reconnected).await;
            self.driver.step(Scheduler::on_link_up);
            tried = None;
            up.set(1);
            info!(
                away_ms = lost.elapsed().as_millis() as u64,
                "connected to Redis"
            );

            let since = Instant::now();
            let Err(fault) = self.serve(connected).await;
            self.driver.step(Scheduler::on_link_down);
            up.set(0);
            self.report(&fault);
            // A link that fails at once neither ends the gap nor earns an immediate retry.
            if since.elapsed() > LAST_RETRY {
                retry = Duration::ZERO;
                lost = Instant::now();
            }
        }
    }

    /// Keeps polls parked while `reconnected` runs, for as long as a gap may last.
    async fn bridge_gap<T>(&self, lost: Instant, reconnected: impl Future<Output = T>) -> T {
        let mut reconnected = pin!(reconnected);
        if let Ok(link) = timeout_at(lost + self.settings.max_gap, &mut reconnected).await {
            return link;
        }
        self.driver.step(Scheduler::on_long_gap);
        reconnected.await
    }

    async fn reconnect<L, F>(
        &self,
        connect: impl Fn() -> F,
        retry: &mut Duration,
        tried: &mut Option<oneshot::Sender<Infallible>>,
    ) -> Connected<L>
    where
        F: Future<Output = Result<Connected<L>, Fault>>,
    {
        loop {
            sleep(retry.mul_f32(0.5 + fastrand::f32() / 2.0)).await;
            *retry = (*retry * 2).clamp(FIRST_RETRY, LAST_RETRY);
            match connect().await {
                Ok(connected) => return connected,
                Err(fault) => self.report(&fault),
            }
            *tried = None;
        }
    }

    fn report(&self, fault: &Fault) {
        let metrics = &self.driver.process.metrics.watch;
        metrics.faults.with_label_values(&[fault.cause()]).inc();
        metrics.history.on_fault(fault.to_string());
        if let Some(suppressed) = self.complaints.admit(fault.cause()) {
            let cause = fault.cause();
            warn!(cause, error = %fault, suppressed, "Redis is away, so new polls go upstream");
        }
    }

    async fn serve(
        &self,
        Connected {
            link,
            notifications,
        }: Connected<impl Link>,
    ) -> Never {
        // When the subscriber's connection last showed that it is alive.
        let heard = Mutex::new(Instant::now());
        select! {
            never = self.deliver(notifications, &heard) => never,
            never = self.read(&link) => never,
            never = self.subscribe(&link, &heard) => never,
            never = self.sweep() => never,
        }
    }

    async fn deliver(
        &self,
        mut stream: BoxStream<'_, Result<Notification, Fault>>,
        heard: &Mutex<Instant>,
    ) -> Never {
        let metrics = &self.driver.process.metrics.watch;
        loop {
            let Notification { token, payload } = stream.next().await.ok_or(Fault::Closed)??;
            *heard.lock() = Instant::now();
            metrics.messages.inc();
            let bytes = payload.as_bytes().len();
            metrics.message_bytes.inc_by(bytes as u64);
            match self
                .driver
                .step(|scheduler, now| scheduler.on_notification(&token, &payload, now))
            {
                0 => metrics.dropped.inc(),
                woken => metrics.delivered.inc_by(woken as u64),
            }
        }
    }

    /// One command at a time, so that reads stay in order.
    async fn read(&self, link: &impl Link) -> Never {
        let mut checked = Instant::now();
        loop {
            let is_quiet = self.is_quiet(&self.driver.reads_queued, checked).await;
            let Some(reads) = self.driver.step(|scheduler, _| scheduler.take_reads()) else {
                if is_quiet {
                    self.command(link.check()).await?;
                    checked = Instant::now();
                }
                continue;
            };
            let read = link.read(&reads.tokens);
            // A check that would soon need a trip of its own goes with the read.
            let revisions = if checked.elapsed() < self.settings.ping_interval / 2 {
                self.command(read).await?
            } else {
                let (revisions, ()) = self.command(try_join(read, link.check())).await?;
                checked = Instant::now();
                revisions
            };
            let is_found_left = self.driver.step(|scheduler, now| {
                let was_left = scheduler.is_redis_left();
                scheduler.on_reads(&reads, revisions, now);
                scheduler.is_redis_left() && !was_left
            });
            if is_found_left {
                warn!(
                    "GitLab and this Redis disagree, so polls are forwarded until it shows a sign \
                     of life; this is likely the wrong Redis or database: use the one that GitLab \
                     gives to Workhorse"
                );
                // The name, or Sentinel, may by now lead to the right one.
                return Err(Fault::Left);
            }
        }
    }

    async fn subscribe(&self, link: &impl Link, heard: &Mutex<Instant>) -> Never {
        let metrics = &self.driver.process.metrics.watch;
        loop {
            let (queued, since) = (&self.driver.subscriptions_queued, *heard.lock());
            let is_quiet = self.is_quiet(queued, since).await && *heard.lock() == since;
            match self
                .driver
                .step(|scheduler, _| scheduler.take_subscription_change())
            {
                Some(SubscriptionChange { ended, begun }) => {
                    self.command(link.change(&ended, &begun)).await?;
                    self.driver
                        .step(|scheduler, now| scheduler.on_subscribed(&begun, now));
                    metrics.unsubscribed.inc_by(ended.len() as u64);
                    metrics.subscribed.inc_by(begun.len() as u64);
                }
                None if is_quiet => self.command(link.ping_subscriber()).await?,
                None => continue,
            }
            *heard.lock() = Instant::now();
        }
    }

    /// Waits for an errand, or else until a ping is due. A dead connection looks like a quiet one,
    /// and middleboxes drop quiet ones.
    async fn is_quiet(&self, errands: &Notify, since: Instant) -> bool {
        let left = self.settings.ping_interval.saturating_sub(since.elapsed());
        timeout(left, errands.notified()).await.is_err()
    }

    async fn sweep(&self) -> Never {
        loop {
            sleep(self.settings.reread_interval).await;
            self.driver.step(Scheduler::on_sweep);
            while self.driver.step(Scheduler::resume_sweep) {
                yield_now().await;
            }
        }
    }

    async fn command<T>(&self, answer: impl Future<Output = Result<T, Fault>>) -> Result<T, Fault> {
        let metrics = &self.driver.process.metrics.watch;
        metrics.requests.inc();
        let _timer = metrics.request_seconds.start_timer();
        within(self.settings.timeout, answer).await
    }
}
