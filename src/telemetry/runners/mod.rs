//! What this process has seen of each runner, for whoever is on call.
//!
//! A pod keeps a [`directory`] and hands out [`notes`] from it. A [`report`] is made in the same way
//! from one pod's notes, or from those of all pods, [`merged`].

mod answers;
mod directory;
mod manager;
mod merged;
mod moment;
mod name;
mod notes;
mod profile;
mod query;
mod report;
mod sighting;

pub use self::{
    answers::{Answers, Failing, RailsStatus},
    directory::{Directory, ManagerId, RecentJob},
    manager::{PollEnd, Setback},
    merged::MergedNotes,
    moment::{Moment, Time},
    name::{RunnerName, ShortToken, SystemId, without_prefix},
    notes::{Notes, Part},
    profile::{Profile, Profiles, Tags},
    query::Query,
    report::{JobEntry, ManagerEntry, OutcomeEntry, Report, RunnerEntry},
    sighting::{Ruling, State},
};
