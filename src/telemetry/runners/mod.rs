//! What this process has seen of each runner, for whoever is on call.

mod directory;
mod manager;
mod name;
mod report;

pub use self::{
    directory::{Directory, ManagerId},
    manager::PollEnd,
    name::{RunnerName, ShortToken, SystemId, without_prefix},
    report::{JobEntry, ManagerEntry, OutcomeEntry, Query, Report, Time},
};
