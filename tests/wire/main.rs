//! The real binary, seen from its sockets, with a real Redis behind it.

mod answers;
mod support;
