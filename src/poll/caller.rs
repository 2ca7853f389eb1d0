//! The other end of a poll, as far as it can be told to be there.

pub trait Caller {
    /// Resolves when the caller hangs up. May be dropped and begun again.
    fn departure(&mut self) -> impl Future<Output = ()>;

    /// The last look before a poll is written upstream, with news as fresh as can be had.
    fn has_left(&self) -> impl Future<Output = bool>;
}
