//! The waiting room: for each token, its parked polls, its searches and GitLab's last word.
//!
//! [`rooms`] and [`searches`] decide, and do no I/O. [`waiting`] gives them a lock and a clock.

#[cfg(test)]
mod model;
mod patience;
mod rooms;
mod searches;
mod waiting;

pub use self::{
    rooms::{Applicant, Wake},
    searches::SearchResult,
    waiting::{Parking, Placement, Search, WaitingRoom},
};
