//! The fan-out against real Redis servers: what it costs, how it connects, and how it fails.

mod certificates;
mod check;
mod connecting;
mod cost;
mod faults;
mod findings;
mod gathering;
mod logins;
mod moving;
mod names;
mod relay;
mod renewals;
mod rig;
mod sentinel;
mod waking;
