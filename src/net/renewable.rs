//! What is made from certificate files, and made again when they change.

use std::{convert::Infallible, path::PathBuf, sync::Arc};

use arc_swap::ArcSwap;
use tokio::{sync::Mutex, task::spawn_blocking};
use tracing::{info, warn};

use crate::{config::Followed, telemetry::Metrics};

pub struct Renewable<T> {
    current: ArcSwap<T>,
    make: Arc<dyn Fn() -> Result<T, String> + Send + Sync>,
    files: Mutex<Followed>,
    /// The file that the log names.
    first_file: PathBuf,
}

impl<T: Send + Sync + 'static> Renewable<T> {
    pub fn new(
        paths: Vec<PathBuf>,
        make: impl Fn() -> Result<T, String> + Send + Sync + 'static,
    ) -> Result<Self, String> {
        Ok(Self {
            first_file: paths.first().cloned().unwrap_or_default(),
            files: Followed::new(paths).into(),
            current: ArcSwap::from_pointee(make()?),
            make: Arc::new(make),
        })
    }

    pub fn current(&self) -> Arc<T> {
        self.current.load_full()
    }

    /// Resolves once a renewal is in use. A bad one is reported once, and the old files stay in use.
    pub async fn renew(&self, metrics: &Metrics) {
        let (mut files, file) = (self.files.lock().await, self.first_file.display());
        loop {
            files.due().await;
            let make = self.make.clone();
            let made = spawn_blocking(move || make()).await;
            let made = made.unwrap_or_else(|error| Err(error.to_string()));
            let is_news = files.conclude(&made);
            match made {
                Ok(renewed) => {
                    self.current.store(renewed.into());
                    metrics.server.tls_reloads.inc();
                    return info!(%file, "using a renewed certificate");
                }
                Err(error) if is_news => {
                    metrics.server.tls_reload_errors.inc();
                    warn!(%file, error, "cannot use the renewed certificate; keeping the old one");
                }
                Err(_) => {}
            }
        }
    }

    pub async fn keep_renewed(&self, metrics: &Metrics) -> Infallible {
        loop {
            self.renew(metrics).await;
        }
    }
}
