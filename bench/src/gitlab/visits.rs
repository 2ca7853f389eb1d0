//! What the Pumas did with each traced request.

use std::collections::HashMap;
use std::time::Instant;

use hyper::StatusCode;
use parking_lot::Mutex;

use crate::net::RequestId;

#[derive(Clone, Copy, Debug)]
pub struct Visit {
    /// When a Puma read the request's head.
    pub at: Instant,
    /// Rails' answer, if it got that far.
    pub status: Option<StatusCode>,
    /// Whether the Puma saw the connection out. One that crashes does not.
    pub is_over: bool,
}

#[derive(Default)]
pub(super) struct Visits(Mutex<HashMap<RequestId, Visit>>);

impl Visits {
    pub fn begin(&self, id: RequestId) {
        let visit = Visit {
            at: Instant::now(),
            status: None,
            is_over: false,
        };
        self.0.lock().insert(id, visit);
    }

    pub fn update(&self, id: Option<&RequestId>, change: impl FnOnce(&mut Visit)) {
        if let Some(id) = id
            && let Some(visit) = self.0.lock().get_mut(id)
        {
            change(visit);
        }
    }

    pub fn all(&self) -> HashMap<RequestId, Visit> {
        self.0.lock().clone()
    }
}
