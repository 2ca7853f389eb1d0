//! Everybody else: API clients, and uploads slow enough to be in flight at any signal.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;
use hyper::{Method, header};
use tokio::time::{Instant, sleep, sleep_until};

use super::Shared;
use crate::net::{Client, Target, full};
use crate::wait::PATIENCE;

const PAUSE: Duration = Duration::from_millis(100);
const UPLOAD_CHUNKS: u32 = 16;
static UPLOAD_CHUNK: [u8; 16 << 10] = [0; _];

pub(super) async fn browse(workload: Arc<Shared>, target: Target) -> Result<()> {
    let mut client = Client::new(target, PATIENCE);
    while workload.go_on_after(jittered_pause()).await {
        let request = client
            .request(Method::GET, "/api/v4/version")
            .body(full(""))?;
        let outcome = client.send(request).await;
        workload.api.lock().record(&outcome);
    }
    Ok(())
}

pub(super) async fn upload(workload: Arc<Shared>, target: Target) -> Result<()> {
    let duration = workload.shape.upload_duration;
    let mut client = Client::new(target, duration + PATIENCE);
    // Uploaders that started together would all be between two uploads at the same moment.
    workload
        .go_on_after(sleep(duration.mul_f64(fastrand::f64())))
        .await;
    while workload.go_on_after(jittered_pause()).await {
        // On a fixed schedule, or a busy machine's delays would add up and outlast the drain.
        let started = Instant::now();
        let chunks = stream::iter(1..=UPLOAD_CHUNKS).then(move |chunk| async move {
            sleep_until(started + duration * chunk / UPLOAD_CHUNKS).await;
            Ok(Frame::data(Bytes::from_static(&UPLOAD_CHUNK)))
        });
        // With a declared length, GitLab answers 201 only to an upload that arrives whole.
        let request = client
            .request(Method::POST, "/api/v4/projects/1/uploads")
            .header(
                header::CONTENT_LENGTH,
                UPLOAD_CHUNK.len() * UPLOAD_CHUNKS as usize,
            )
            .body(StreamBody::new(chunks).boxed_unsync())?;
        let outcome = client.send(request).await;
        workload.api.lock().record(&outcome);
    }
    Ok(())
}

async fn jittered_pause() {
    sleep(PAUSE.mul_f64(0.5 + fastrand::f64())).await;
}
