//! Listening sockets.

mod bind;
mod setup;
mod socket;
mod socket_file;

pub use self::{
    bind::Binder,
    setup::Setup,
    socket::{Accepted, Listener},
};
