//! The real binary, seen from its sockets, with a real Redis behind it.

mod answers;
mod certificates;
mod clients;
mod drain;
mod failing_endpoints;
mod gate;
mod http2;
mod jobs;
mod limits;
mod listeners;
mod parking;
mod pools;
mod proxying;
mod redis;
mod support;
mod survey;
mod telemetry;
mod tls;
