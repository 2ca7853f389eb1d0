//! Carries the scheduler's errands over a link, notices when the link dies, and makes a new one.

use std::{convert::Infallible, pin::pin, sync::Arc, time::Duration};

use futures_util::{StreamExt, stream::BoxStream};
use tokio::{
    select,
    sync::oneshot,
    time::{Instant, sleep, timeout_at},
};
use tracing::{info, warn};

use super::Driver;
use crate::{
    config::RedisSettings,
    poll::scheduler::{BATCH, Scheduler, SubscriptionChange},
    telemetry::Throttle,
    watch::{Connected, Fault, Link, Notification, within},
};

const FIRST_RETRY: Duration = Duration::from_millis(50);
/// Short enough for several attempts within the gap that parked polls outlast.
const LAST_RETRY: Duration = Duration::from_secs(1);
/// While new subscriptions keep coming, they gather this long for each command. Their polls wait
/// meanwhile, so it must stay well below a check's patience.
const GATHER: Duration = Duration::from_millis(300);
/// After a quiet spell, this many commands go without gathering.
const BURST: u32 = 20;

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
        select! {
            never = self.deliver(notifications) => never,
            never = self.read(&link) => never,
            never = self.subscribe(&link) => never,
            never = self.ping(&link) => never,
            never = self.sweep() => never,
        }
    }

    async fn deliver(&self, mut stream: BoxStream<'_, Result<Notification, Fault>>) -> Never {
        let metrics = &self.driver.process.metrics.watch;
        loop {
            let Notification { token, payload } = stream.next().await.ok_or(Fault::Closed)??;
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

    /// One command at a time: reads stay in order, and those that queue meanwhile form a batch.
    async fn read(&self, link: &impl Link) -> Never {
        loop {
            self.driver.reads_queued.notified().await;
            let Some(reads) = self.driver.step(|scheduler, _| scheduler.take_reads()) else {
                continue;
            };
            let revisions = self.command(link.read(&reads.tokens)).await?;
            let is_found_left = self.driver.step(|scheduler, now| {
                let was_left = scheduler.is_redis_left();
                scheduler.on_reads(&reads, revisions, now);
                scheduler.is_redis_left() && !was_left
            });
            if is_found_left {
                self.driver.process.metrics.poll.redis_mismatches.inc();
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

    async fn subscribe(&self, link: &impl Link) -> Never {
        let metrics = &self.driver.process.metrics.watch;
        // When the commands sent so far would have ended, had each taken `GATHER`.
        let mut spent_until = Instant::now();
        loop {
            self.driver.subscriptions_queued.notified().await;
            match self
                .driver
                .step(|scheduler, _| scheduler.take_subscription_change())
            {
                Some(SubscriptionChange::Subscribe(tokens)) => {
                    self.command(link.subscribe(&tokens)).await?;
                    self.driver
                        .step(|scheduler, _| scheduler.on_subscribed(&tokens));
                    metrics.subscribed.inc_by(tokens.len() as u64);
                    if tokens.len() < BATCH {
                        spent_until = spent_until.max(Instant::now()) + GATHER;
                        let owed = spent_until - Instant::now();
                        sleep(owed.saturating_sub(GATHER * BURST)).await;
                    }
                }
                Some(SubscriptionChange::Unsubscribe(tokens)) => {
                    self.command(link.unsubscribe(&tokens)).await?;
                    metrics.unsubscribed.inc_by(tokens.len() as u64);
                }
                None => {}
            }
        }
    }

    /// A dead connection looks like a quiet one, and middleboxes drop quiet ones.
    async fn ping(&self, link: &impl Link) -> Never {
        loop {
            sleep(self.settings.ping_interval).await;
            self.command(link.ping()).await?;
        }
    }

    async fn sweep(&self) -> Never {
        loop {
            sleep(self.settings.reread_interval).await;
            self.driver.step(Scheduler::on_sweep);
        }
    }

    async fn command<T>(&self, answer: impl Future<Output = Result<T, Fault>>) -> Result<T, Fault> {
        let metrics = &self.driver.process.metrics.watch;
        metrics.requests.inc();
        let _timer = metrics.request_seconds.start_timer();
        within(self.settings.timeout, answer).await
    }
}
