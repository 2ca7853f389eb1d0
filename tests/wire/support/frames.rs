//! HTTP/2 frame by frame, for what no well-behaved client library would send.

use paddock_bench::fleet::POLL_PATH;

use super::Socket;

pub const DATA: u8 = 0;
pub const HEADERS: u8 = 1;
pub const RST_STREAM: u8 = 3;
pub const PING: u8 = 6;
pub const GOAWAY: u8 = 7;
pub const WINDOW_UPDATE: u8 = 8;
pub const CONTINUATION: u8 = 9;

pub struct Frame {
    pub kind: u8,
    pub stream: u32,
    pub payload: Vec<u8>,
}

impl Frame {
    pub async fn read(socket: &mut Socket) -> Self {
        let head = socket.read_exactly(9).await;
        let length = u32::from_be_bytes([0, head[0], head[1], head[2]]);
        Self {
            kind: head[3],
            stream: u32::from_be_bytes([head[5], head[6], head[7], head[8]]),
            payload: socket.read_exactly(length as usize).await,
        }
    }
}

pub fn frame(kind: u8, flags: u8, stream: u32, payload: &[u8]) -> Vec<u8> {
    let length = (payload.len() as u32).to_be_bytes();
    [&length[1..], &[kind, flags], &stream.to_be_bytes(), payload].concat()
}

/// The preface, and a SETTINGS frame with this payload.
pub fn settings(payload: &[u8]) -> Vec<u8> {
    let preface = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
    [&preface[..], &frame(4, 0, 0, payload)].concat()
}

/// GET, http and / from HPACK's static table, then the authority "a".
pub fn get(stream: u32) -> Vec<u8> {
    frame(HEADERS, 0x05, stream, &[0x82, 0x86, 0x84, 0x01, 1, b'a'])
}

/// POST and http from the static table, then the authority, the path and the content type.
pub fn poll_fields() -> Vec<u8> {
    let text = |value: &str| [&[value.len() as u8], value.as_bytes()].concat();
    let (path, json) = (text(POLL_PATH), text("application/json"));
    [
        &[0x83, 0x86, 0x01, 1, b'a', 0x04][..],
        &path,
        &[0x0f, 0x10],
        &json,
    ]
    .concat()
}

pub fn poll(stream: u32, body: &str) -> Vec<u8> {
    let head = frame(HEADERS, 0x04, stream, &poll_fields());
    [head, frame(DATA, 0x01, stream, body.as_bytes())].concat()
}

pub fn cancel(stream: u32) -> Vec<u8> {
    frame(RST_STREAM, 0, stream, &8u32.to_be_bytes())
}

pub fn widen(stream: u32, by: u32) -> Vec<u8> {
    frame(WINDOW_UPDATE, 0, stream, &by.to_be_bytes())
}
