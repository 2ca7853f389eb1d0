//! What GitLab's list of runners says of each, by its short token.

use std::{collections::HashMap, sync::Arc};

use crate::telemetry::runners::ShortToken;

#[derive(Clone, Debug, Default)]
pub struct Roster {
    pub runners: HashMap<ShortToken, Listed>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Listed {
    /// GitLab offers the same jobs to all runners of one set. `None` for one that stays alone.
    pub set: Option<Arc<str>>,
    pub tags: Arc<[String]>,
}
