//! Asks GitLab which runners it has, and sorts them into sets that are offered the same jobs.
//!
//! Imports run one way: [`lister`] → [`fetch`] → [`sets`] and [`token`] → [`page`] → [`error`].

mod error;
mod fetch;
mod lister;
mod page;
mod sets;
mod token;

pub use self::{
    fetch::{in_time, list},
    lister::Lister,
    sets::Listing,
    token::check_token_file,
};
