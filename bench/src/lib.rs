//! Paddock's load-test harness.
//!
//! Only GitLab ([`gitlab`]) and the runners ([`fleet`]) are simulated. Redis, the balancers and
//! the proxies are real programs, started by [`process`].
//!
//! ```no_run
//! use paddock_bench::fleet::{self, Fleet};
//! use paddock_bench::gitlab::{self, GitLab, Store, Tag};
//! use paddock_bench::process::{Pod, Redis};
//! use paddock_bench::{net::Address, runner_tokens};
//!
//! # async fn example() -> anyhow::Result<()> {
//! let redis = Redis::start().await?;
//! let gitlab = GitLab::new(Store::redis(&redis.url())?, gitlab::Options::default());
//! gitlab.register(runner_tokens(100), Tag::default());
//! let puma = gitlab.listen(&Address::ANY_PORT)?;
//!
//! let pod = Pod::launch("target/debug/paddock")
//!     .args(["--upstream", &puma.url(), "--redis", &redis.url()])
//!     .start()
//!     .await?;
//! let fleet = Fleet::start(pod.addr().into(), runner_tokens(100), fleet::Options::default());
//! pod.wait_for_parked(100).await?;
//! gitlab.queue_job(Tag::default()).await;
//! # Ok(())
//! # }
//! ```

pub mod fleet;
pub mod gitlab;
pub mod interrupt;
pub mod ledger;
pub mod metrics;
pub mod net;
pub mod process;
pub mod report;
mod token;
pub mod wait;
pub mod workload;

#[cfg(feature = "commands")]
pub mod chaos;
#[cfg(feature = "commands")]
pub mod compare;
#[cfg(feature = "commands")]
pub mod demo;
#[cfg(feature = "commands")]
pub mod fanout;
#[cfg(feature = "commands")]
pub mod herd;
#[cfg(feature = "commands")]
pub mod load;
#[cfg(feature = "commands")]
mod measure;
#[cfg(feature = "commands")]
pub mod rig;
#[cfg(feature = "commands")]
pub mod storm;
#[cfg(feature = "commands")]
pub mod workhorse_model;

pub use token::{Manager, SystemId, Token, runner_tokens};
