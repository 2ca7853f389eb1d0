//! What pods do, and what can happen next in the world.

use std::time::Duration;

use super::{fleet::Request, gitlab::Reply, paddock::Errand};
use crate::poll::scheduler::{PollId, Verdict};

/// What a pod does.
pub enum Effect {
    Told(Request, Verdict),
    Forward(Request, Option<PollId>),
    Reply(Request, Reply),
    Redis(Errand),
}

impl Effect {
    pub fn no_job(request: Request) -> Self {
        Self::Reply(request, Reply::NoJob(None))
    }
}

#[derive(Clone, Copy)]
pub struct Forwarded {
    pub pod: usize,
    pub request: Request,
    pub poll: Option<PollId>,
    pub sent: Duration,
}

pub enum Event {
    Send(usize),
    SendMadeUp(Duration),
    Arrive(Request),
    Serve(Forwarded, Duration),
    Answer(Forwarded, Reply, Option<Duration>),
    Receive(usize, Reply),
    JobEnds(usize),
    JobCreated(usize),
    Tick(usize),
    Alarm(usize),
    /// For a pod, in one life of its link.
    Redis(usize, usize, Errand),
    RedisLost,
    Connect(usize),
    LongGap(usize),
    Sweep(usize),
    /// With whether the listing has worked.
    List(usize, bool),
    Restart(usize),
    Inspect,
}
