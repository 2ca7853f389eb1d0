//! Where the limits on an HTTP/2 client lie, and what each is called.

use std::time::Duration;

use paddock_bench::{Token, fleet::poll_body};
use tokio::{io::AsyncWriteExt, time::sleep};

use crate::support::{
    Site, Socket,
    frames::{
        self, CONTINUATION, DATA, Frame, GOAWAY, HEADERS, PING, RST_STREAM, frame, get, settings,
        widen,
    },
};

const NO_WINDOW: [u8; 6] = [0, 4, 0, 0, 0, 0];

/// Skips to the next frame of this kind. No stream may be reset before it.
async fn next(client: &mut Socket, kind: u8) -> Frame {
    loop {
        match Frame::read(client).await {
            frame if frame.kind == kind => return frame,
            frame => assert_ne!(frame.kind, RST_STREAM),
        }
    }
}

/// A GET with `count` further frames, each of which holds `fields`.
fn long_head(stream: u32, fields: &[u8], count: usize) -> Vec<u8> {
    let start = frame(HEADERS, 0x01, stream, b"\x82\x86\x84\x01\x01a");
    let more = frame(CONTINUATION, 0, stream, fields).repeat(count - 1);
    [start, more, frame(CONTINUATION, 0x04, stream, fields)].concat()
}

#[tokio::test]
async fn a_download_that_keeps_moving_is_not_stalled_however_little_it_takes() {
    let site = Site::setup().config("timeouts.stall = '1s'").start().await;
    let mut client = site.send([settings(&NO_WINDOW), get(1)].concat()).await;
    let call = site.workhorse.next().await;
    call.answer(200, &[], &"x".repeat(1000)).await;
    for _ in 0..30 {
        client.send(widen(1, 10)).await;
        assert_eq!(next(&mut client, DATA).await.payload.len(), 10);
        sleep(Duration::from_millis(50)).await;
    }
    assert_eq!(next(&mut client, RST_STREAM).await.stream, 1);
    site.wait_for_refusals("stall-timeout", 1).await;
}

#[tokio::test]
async fn headers_get_431_up_to_seven_frames_and_then_close_the_connection_under_their_own_name() {
    let site = Site::start().await;
    let field = [b"\0\x01x\x7f\x81\x77".as_slice(), &[b'a'; 15_360]].concat();
    let mut client = site.send(settings(&[])).await;
    client
        .send([long_head(1, &field, 6), get(3)].concat())
        .await;
    assert_eq!(next(&mut client, HEADERS).await.stream, 1);
    site.workhorse.next().await.ok().await;

    let _ = client.io().write_all(&long_head(5, &field, 7)).await;
    site.wait_for_refusals("header-size", 1).await;
    site.wait_for_log("limits.header_bytes").await;

    // One field of 3,967 bytes goes into the table, and each further byte repeats it.
    let repeated = [
        b"\x40\x01x\x7f\x80\x1e".as_slice(),
        &[b'a'; 3967],
        &[0xbe; 70],
    ]
    .concat();
    let _client = site
        .send([settings(&[]), long_head(1, &repeated, 1)].concat())
        .await;
    site.wait_for_refusals("header-size", 2).await;
    site.wait_for_refusals("stream-resets", 0).await;
}

#[tokio::test]
async fn a_connection_bears_100_empty_frames_that_follow_another() {
    let site = Site::start().await;
    let upload = frame(HEADERS, 0x04, 1, b"\x83\x86\x84\x01\x01a");
    let (empty, ping) = (frame(DATA, 0, 1, &[]), frame(PING, 0, 0, &[0; 8]));
    let borne = [settings(&[]), upload, empty.repeat(1 + 100), ping];
    let mut client = site.send(borne.concat()).await;
    next(&mut client, PING).await;
    client.send(empty).await;
    site.wait_for_refusals("stream-resets", 1).await;
    site.wait_for_log("empty frames").await;
}

#[tokio::test]
async fn the_header_timeout_ends_a_connection_that_brings_no_whole_request() {
    let site = Site::setup().config("timeouts.header = '1s'").start().await;
    let mut used = site.send([settings(&[]), get(1)].concat()).await;
    site.workhorse.next().await.ok().await;
    next(&mut used, DATA).await;

    let unfinished = frame(HEADERS, 0x01, 1, b"\x82\x86");
    let silent = site.send(settings(&[])).await;
    let slow = site.send([settings(&[]), unfinished].concat()).await;
    for mut client in [silent, slow] {
        next(&mut client, GOAWAY).await;
    }
    site.wait_for_refusals("header-timeout", 2).await;
    used.send(get(3)).await;
    site.workhorse.next().await.ok().await;
    assert_eq!(Frame::read(&mut used).await.kind, HEADERS);
}

#[tokio::test]
async fn the_end_of_a_drain_resets_a_stuck_job_and_lets_its_neighbour_finish() {
    let setup = Site::setup().args(["--drain-delay", "0s", "--drain-timeout", "8s"]);
    let site = setup.start().await;
    let poll = frames::poll(1, &poll_body(&Token::numbered(1), None));
    let opening = [settings(&NO_WINDOW), poll, get(3), widen(3, 100)];
    let mut client = site.send(opening.concat()).await;
    site.puma.next().await.job(42).await;
    let neighbour = site.workhorse.next().await;
    site.terminate().await;

    site.expect_hand_back(42).await;
    assert_eq!(next(&mut client, RST_STREAM).await.stream, 1);
    // Longer than a connection is given whose socket holds a job.
    client.assert_quiet(Duration::from_millis(300)).await;
    neighbour.ok().await;
    assert_eq!(next(&mut client, DATA).await.payload, b"ok");
    drop(client);
    assert!(site.exited().await.success());
}
