//! A graceful long-poll reverse proxy for GitLab runner traffic.
//!
//! The product is the `paddock` command. This library exists so that the load-test harness can
//! run the same proxy in its own process:
//!
//! ```
//! use futures_util::stream;
//! use paddock::{Config, Exit, MemoryStore, Server, Stop};
//!
//! # #[tokio::main] async fn main() -> Result<(), paddock::ConfigError> {
//! let config = Config::from_toml(
//!     r#"
//!     listeners = [{ addr = "127.0.0.1:0" }]
//!     admin_listeners = []
//!     jobs_upstream.urls = ["http://127.0.0.1:8080"]
//!     "#,
//! )?;
//! let server = Server::bind(config).await?.with_store(MemoryStore::new());
//! assert_eq!(server.run(stream::iter([Stop::Interrupt])).await, Exit::Drained);
//! # Ok(()) }
//! ```

#![warn(missing_docs)]

mod cli;
mod config;
#[cfg(any(test, fuzzing))]
#[doc(hidden)]
pub mod fuzz;
mod lifecycle;
mod listing;
mod memory;
mod net;
mod poll;
mod process;
mod server;
mod table;
mod telemetry;
mod upstream;
mod watch;

#[doc(hidden)]
pub use self::cli::main;
pub use self::{
    config::{Config, ConfigError},
    server::{Exit, Server, Stop},
    watch::MemoryStore,
};

/// Property tests draw the same cases on every run, unless `PROPTEST_RNG_SEED` names others.
#[cfg(test)]
fn seeded(cases: u32) -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    let config = Config {
        cases,
        failure_persistence: None,
        ..Config::default()
    };
    match config.rng_seed {
        RngSeed::Random => Config {
            rng_seed: RngSeed::Fixed(204),
            ..config
        },
        RngSeed::Fixed(_) => config,
    }
}
