//! What GitLab's list of runners says of each, by its short token.

use std::{collections::HashMap, sync::Arc};

use tokio::time::Instant;

use crate::telemetry::runners::ShortToken;

#[derive(Clone, Debug, Default)]
pub struct Roster {
    pub runners: HashMap<ShortToken, Listed>,
    /// A runner that first polled after this may be missing, and the next list will soon tell.
    /// `None` while listings fail or are slow.
    pub complete_at: Option<Instant>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Listed {
    /// GitLab offers the same jobs to all runners of one set. `None` if that cannot be told.
    pub set: Option<Arc<str>>,
    /// Its set has others, and the list is fresh enough for them to search for it.
    pub shares: bool,
    pub tags: Arc<[String]>,
}
