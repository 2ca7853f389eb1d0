//! Gives freed memory back to the system.

use std::time::Duration;

use tokio::time::sleep;

const INTERVAL: Duration = Duration::from_secs(1);

/// mimalloc returns pages a while after they are freed, but looks at the clock only when it
/// allocates. An idle process would keep the memory of its busiest moment.
pub async fn purge_while_idle() {
    loop {
        sleep(INTERVAL).await;
        mimalloc::collect(false);
    }
}
