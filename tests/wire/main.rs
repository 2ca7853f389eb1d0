//! The real binary, seen from its sockets, with a real Redis behind it.

mod answers;
mod certificates;
mod clients;
mod drain;
mod failing_endpoints;
mod gate;
mod hand_back;
mod http2;
mod http2_streams;
mod jobs;
mod limits;
mod listeners;
mod memory;
mod pacing;
mod parking;
mod pools;
mod proxying;
mod recall;
mod redis;
mod reload;
mod runners;
mod support;
mod survey;
mod telemetry;
mod tls;
mod transfers;
