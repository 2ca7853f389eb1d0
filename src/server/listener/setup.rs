//! What a listener expects of its clients.

use std::sync::Arc;

use crate::{
    config::{ConfigError, ListenerSettings},
    server::tls::TlsServer,
};

pub struct Setup {
    pub settings: ListenerSettings,
    pub tls: Option<Arc<TlsServer>>,
}

impl Setup {
    /// `protocols` are offered by ALPN.
    pub fn new(settings: &ListenerSettings, protocols: &[&[u8]]) -> Result<Arc<Self>, ConfigError> {
        let files = settings.tls.as_ref();
        let tls = files.map(|files| TlsServer::new(files, protocols));
        let setting = format!("tls (--tls-cert, --tls-key) of listener {}", settings.addr);
        Ok(Arc::new(Self {
            settings: settings.clone(),
            tls: tls.transpose().map_err(ConfigError::on(setting))?,
        }))
    }
}
