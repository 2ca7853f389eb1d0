//! Tables that grow a little at a time.
//!
//! A `Vec` or a `HashMap` doubles in one step. With a million entries that takes most of a second,
//! during which the scheduler's lock is held and no poll moves.

mod lookup;
mod pages;
mod slots;

pub use self::{lookup::Lookup, pages::Pages, slots::Slots};
