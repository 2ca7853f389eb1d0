//! One HTTP/2 connection carries many runners. What one stream does hurts no other, and a job is
//! delivered in the same sense as over HTTP/1.

use std::time::Duration;

use paddock_bench::{Token, fleet::poll_body, process::Signal};
use tokio::{io::AsyncWriteExt, time::timeout};

use crate::support::{
    Site, Socket,
    frames::{
        self, DATA, Frame, GOAWAY, HEADERS, PING, WINDOW_UPDATE, cancel, frame, settings, widen,
    },
    get, poll_request,
};

const UNDELIVERED: &str = "paddock_undelivered_jobs_total";
const WINDOW: usize = 65_535;
const LARGE: usize = 200_000;

fn poll(stream: u32) -> Vec<u8> {
    frames::poll(stream, &poll_body(&Token::numbered(1), Some("current")))
}

fn streams(range: std::ops::Range<u32>) -> impl Iterator<Item = u32> {
    range.map(|number| 2 * number + 1)
}

async fn park(site: &Site, count: u32) -> Socket {
    site.know(&Token::numbered(1)).await;
    let polls: Vec<_> = streams(0..count).flat_map(poll).collect();
    let mut client = site.send(settings(&[])).await;
    while Frame::read(&mut client).await.kind != WINDOW_UPDATE {}
    client.send(polls).await;
    site.wait_for_parked(count.into()).await;
    client
}

/// Reads DATA until `bytes` have come, and acknowledges pings meanwhile.
async fn take(client: &mut Socket, mut bytes: usize) {
    while bytes > 0 {
        let Frame { kind, payload, .. } = Frame::read(client).await;
        match kind {
            DATA => bytes -= payload.len(),
            PING => client.send(frame(PING, 1, 0, &payload)).await,
            _ => {}
        }
    }
}

/// A client that has taken its first window of a job that is larger than that.
async fn with_part_of_a_job(site: &Site) -> Socket {
    let mut client = site.send([settings(&[]), poll(1)].concat()).await;
    site.puma.next().await.large_job(42, LARGE).await;
    take(&mut client, WINDOW).await;
    client
}

#[tokio::test]
async fn a_burst_of_resets_ends_only_those_streams() {
    let site = Site::start().await;
    let mut client = park(&site, 200).await;
    site.freeze().await;
    let burst = streams(200..700).flat_map(|stream| [frames::get(stream), cancel(stream)].concat());
    client.send(burst.collect::<Vec<_>>()).await;
    site.pod.process().signal(Signal::CONT);

    site.tick(&Token::numbered(1)).await;
    let mut released = 0;
    while released < 200 {
        let Frame { kind, stream, .. } = Frame::read(&mut client).await;
        assert_ne!(kind, GOAWAY);
        released += u32::from(kind == HEADERS && stream < 400);
    }
    site.wait_for_refusals("stream-resets", 0).await;
}

#[tokio::test]
async fn a_flood_of_resets_meets_a_limit_and_is_counted() {
    let site = Site::start().await;
    let mut client = park(&site, 1).await;
    let flood =
        streams(1..200_000).flat_map(|stream| [frames::get(stream), cancel(stream)].concat());
    let _ = client.io().write_all(&flood.collect::<Vec<_>>()).await;
    site.wait_for_refusals("stream-resets", 1).await;
    site.wait_for_log("flood of resets").await;
}

#[tokio::test]
async fn streams_that_were_reset_as_their_turn_came_are_not_forwarded() {
    let site = Site::setup()
        .args(["--jobs-concurrency", "1"])
        .start()
        .await;
    let mut client = park(&site, 0).await;
    let _first = site.send(poll_request(&"inside".into())).await;
    let inside = site.puma.next().await;
    site.tick(&Token::numbered(1)).await;
    client
        .send(streams(0..500).flat_map(poll).collect::<Vec<_>>())
        .await;
    site.wait_for_metric("gitlab_workhorse_queueing_waiting", &[], 500)
        .await;
    site.freeze().await;
    inside.no_job().await;
    client
        .send(streams(0..500).flat_map(cancel).collect::<Vec<_>>())
        .await;
    site.pod.process().signal(Signal::CONT);

    let left = [("outcome", "runner-left")];
    site.wait_for_metric("paddock_polls_total", &left, 500)
        .await;
    site.puma.assert_untouched();
}

#[tokio::test]
async fn a_job_that_is_reset_left_or_stalled_half_way_is_handed_back() {
    let site = Site::setup().config("timeouts.stall = '2s'").start().await;
    let mut resetting = with_part_of_a_job(&site).await;
    resetting.send(cancel(1)).await;
    site.expect_hand_back(42).await;

    drop(with_part_of_a_job(&site).await);
    site.expect_hand_back(42).await;

    let _stalling = with_part_of_a_job(&site).await;
    site.expect_hand_back(42).await;
    assert_eq!(site.metric(UNDELIVERED, &[]).await, 3);
}

#[tokio::test]
async fn a_drain_of_several_batches_answers_and_logs_every_poll() {
    const POLLS: usize = 900;
    let site = Site::setup().args(["--drain-delay", "0s"]).start().await;
    let mut client = park(&site, POLLS as u32).await;
    site.terminate().await;
    for _ in 0..POLLS {
        while Frame::read(&mut client).await.kind != HEADERS {}
    }
    drop(client);
    assert!(site.exited().await.success());
    let logged = r#""status":204,"poll_outcome":"drained""#;
    assert_eq!(site.pod.process().log().matches(logged).count(), POLLS);
}

#[tokio::test]
async fn a_drain_waits_for_a_job_whose_client_pauses() {
    let delay = ["--drain-delay", "0s", "--drain-timeout", "10m"];
    let site = Site::setup().args(delay).start().await;
    let mut client = with_part_of_a_job(&site).await;
    site.terminate().await;
    // Longer than a silent connection is given once its responses are written.
    tokio::time::sleep(Duration::from_secs(6)).await;

    client
        .send([widen(0, 1 << 20), widen(1, 1 << 20)].concat())
        .await;
    take(&mut client, LARGE - WINDOW).await;
    drop(client);
    assert!(site.exited().await.success());
    assert!(!site.pod.process().log().contains("not delivered"));
}

#[tokio::test]
async fn a_connection_with_a_job_still_to_send_is_not_idle() {
    let site = Site::setup().config("limits.connections = 1").start().await;
    let mut client = with_part_of_a_job(&site).await;
    client.assert_quiet(Duration::from_millis(300)).await;
    assert_eq!(site.send(get("/", &[])).await.read().await.status(), 503);

    client
        .send([widen(0, 1 << 20), widen(1, 1 << 20)].concat())
        .await;
    take(&mut client, LARGE - WINDOW).await;
    assert_eq!(site.metric(UNDELIVERED, &[]).await, 0);
}

#[tokio::test]
async fn the_connections_window_is_wide_enough_for_every_stream_to_stall() {
    let site = Site::start().await;
    let mut client = site.send(settings(&[])).await;
    let update = loop {
        match Frame::read(&mut client).await {
            frame if frame.kind == WINDOW_UPDATE => break frame.payload,
            _ => {}
        }
    };
    let window = u32::from_be_bytes(update.try_into().unwrap()) as usize + WINDOW;
    assert!(window >= 2048 * 512 * 1024, "{window}");
}

/// POST / with the authority "a", and more fields, on a stream that stays open.
fn upload(stream: u32, fields: &[u8]) -> Vec<u8> {
    let fields = [b"\x83\x86\x84\x01\x01a", fields].concat();
    frame(HEADERS, 0x04, stream, &fields)
}

#[tokio::test]
async fn an_upload_that_expects_100_gets_it_before_it_sends_its_body() {
    let site = Site::start().await;
    let expecting = upload(1, b"\x0f\x14\x0c100-continue");
    let mut client = site.send([settings(&[]), expecting].concat()).await;
    while Frame::read(&mut client).await.kind != HEADERS {}
    client.send(frame(DATA, 0x01, 1, b"data")).await;
    let request = site.workhorse.next().await.ok().await;
    assert_eq!((request.header("expect"), request.text()), (None, "data"));
    take(&mut client, "ok".len()).await;
}

#[tokio::test]
async fn an_upload_in_tiny_frames_arrives_whole_with_its_trailer() {
    let site = Site::start().await;
    let body: Vec<u8> = (0..60_000).map(|index| (index % 251) as u8).collect();
    let data = body.chunks(5).flat_map(|bytes| frame(DATA, 0, 1, bytes));
    let request = [
        settings(&[]),
        upload(1, b"\0\x07trailer\x03sum"),
        data.collect(),
        frame(HEADERS, 0x05, 1, b"\0\x03sum\x011"),
    ];
    let _client = site.send(request.concat()).await;
    let mut call = site.workhorse.next_head().await;
    call.socket.read_body(&mut call.request).await;
    assert!(call.request.body == body);
    assert_eq!(call.request.trailers[0].value, "1");
}

#[tokio::test]
async fn an_upload_that_is_reset_or_left_does_not_look_whole_upstream() {
    let site = Site::start().await;
    let begun = [settings(&[]), upload(1, &[]), frame(DATA, 0, 1, b"x")].concat();
    let no_error = frame(frames::RST_STREAM, 0, 1, &[0; 4]);
    for reset in [Some(cancel(1)), Some(no_error), None] {
        let mut client = site.send(&begun).await;
        let mut call = site.workhorse.next_head().await;
        assert_eq!(call.socket.read_exactly(6).await, b"1\r\nx\r\n");
        match reset {
            Some(reset) => client.send(reset).await,
            None => drop(client),
        }
        call.socket.assert_closed().await;
    }
}

#[tokio::test]
async fn an_upload_gets_no_more_window_than_its_upstream_takes() {
    let site = Site::start().await;
    let acknowledgement = frame(4, 0x01, 0, &[]);
    let opening = [settings(&[]), acknowledgement, upload(1, &[])];
    let mut client = site.send(opening.concat()).await;
    let _deaf = site.workhorse.next_head().await;
    let (mut window, mut sent) = (512 * 1024, 0);
    loop {
        while window >= 16_384 {
            client.send(frame(DATA, 0, 1, &[0; 16_384])).await;
            (window, sent) = (window - 16_384, sent + 16_384);
        }
        // The kernel's buffers account for some tens of MiB.
        assert!(sent < 128 << 20);
        match timeout(Duration::from_millis(500), Frame::read(&mut client)).await {
            Ok(update) if (update.kind, update.stream) == (WINDOW_UPDATE, 1) => {
                window += u32::from_be_bytes(update.payload.try_into().unwrap());
            }
            Ok(other) => assert!(other.kind != GOAWAY && other.stream == 0),
            Err(_) => break,
        }
    }
}
