//! Workhorse's listeners. Those for metrics and health both become admin listeners.

use std::time::Duration;

use toml::{Table, Value};

use super::{
    WorkhorseFlags,
    document::Section,
    settings::{Settings, table},
    tls,
};
use crate::config::{Config, ConfigError};

/// Returns the drain delay, which Workhorse keeps with its health listener.
pub fn translate(
    flags: &mut WorkhorseFlags,
    file: &mut Section,
    settings: &mut Settings,
) -> Result<Option<Duration>, ConfigError> {
    let from_flags = flag_listener(flags)?;
    let more = file.tables("listeners", Listener::read)?;
    let umask = flags.number("listenUmask")?;
    let listeners = from_flags
        .into_iter()
        .chain(more)
        .map(|listener| listener.into_table(umask));
    settings.set("listeners", Some(listeners.collect::<Vec<_>>()));

    let prometheus = flags
        .text("prometheusListenAddr")
        .map(|addr| Listener { addr, tls: None });
    let metrics = file.table("metrics_listener", Listener::read)?;
    if prometheus.is_some() && metrics.is_some() {
        return Err(file.refusal(
            "metrics_listener",
            "give it or -prometheusListenAddr, not both",
        ));
    }
    let health = file.table("health_check_listener", |health| {
        Ok((
            Listener::read(health)?,
            health.duration("graceful_shutdown_delay")?,
        ))
    })?;
    let (health, delay) = health.unzip();
    let admin = [prometheus, metrics, health].into_iter().flatten();
    let admin: Vec<_> = admin.map(|listener| listener.into_table(None)).collect();
    settings.set(
        "admin_listeners",
        Some(admin).filter(|admin| !admin.is_empty()),
    );
    Ok(delay.flatten())
}

/// Workhorse has this one beside any that the file lists.
fn flag_listener(flags: &mut WorkhorseFlags) -> Result<Vec<Listener>, ConfigError> {
    let network = flags.text("listenNetwork");
    let addrs = match flags.text("listenAddr") {
        Some(addr) => vec![address(network, addr).map_err(ConfigError::on("-listenNetwork"))?],
        None if network.as_deref().is_some_and(|network| network != "tcp") => {
            return Err(ConfigError::new("-listenNetwork", "needs -listenAddr"));
        }
        None => Config::default()
            .listeners
            .iter()
            .map(|default| default.addr.to_string())
            .collect(),
    };
    Ok(addrs
        .into_iter()
        .map(|addr| Listener { addr, tls: None })
        .collect())
}

struct Listener {
    /// In Paddock's spelling.
    addr: String,
    tls: Option<Table>,
}

impl Listener {
    fn read(section: &mut Section) -> Result<Self, ConfigError> {
        let network = section.text("network")?;
        let addr = section
            .text("addr")?
            .ok_or_else(|| section.refusal("addr", "is missing"))?;
        Ok(Self {
            addr: address(network, addr).map_err(|problem| section.refusal("network", problem))?,
            tls: section.table("tls", tls::server)?,
        })
    }

    fn into_table(self, umask: Option<u32>) -> Table {
        let umask = umask.filter(|_| self.addr.starts_with("unix:"));
        table([
            ("addr", Some(self.addr.into())),
            (
                "socket_mode",
                umask.map(|umask| format!("{:04o}", 0o777 & !umask).into()),
            ),
            ("tls", self.tls.map(Value::from)),
        ])
    }
}

fn address(network: Option<String>, addr: String) -> Result<String, String> {
    match network.as_deref() {
        Some("unix") => Ok(format!("unix:{addr}")),
        Some("tcp4") if addr.starts_with(':') => Ok(format!("0.0.0.0{addr}")),
        None | Some("tcp" | "tcp4" | "tcp6") => Ok(addr),
        Some(other) => Err(format!("{other:?} is not tcp, tcp4, tcp6 or unix")),
    }
}
