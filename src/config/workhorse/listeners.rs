//! Workhorse's listeners. Those for metrics and health both become admin listeners.

use std::time::Duration;

use toml::{Table, Value};

use super::{
    WorkhorseFlags,
    document::Section,
    settings::{Settings, table},
    tls,
};
use crate::config::{ConfigError, DEFAULT_LISTEN};

pub fn for_runners(
    flags: &mut WorkhorseFlags,
    file: &mut Section,
    settings: &mut Settings,
) -> Result<(), ConfigError> {
    let umask = flags.number("listenUmask")?;
    // Workhorse has the one from its flags beside any that the file lists.
    let mut listeners = vec![Listener::of_flags(flags)?];
    listeners.extend(file.tables("listeners", Listener::read)?);
    let tables = listeners.into_iter().map(|each| each.into_table(umask));
    settings.set("listeners", Some(tables.collect::<Vec<_>>()));
    Ok(())
}

/// Returns the drain delay, which Workhorse keeps with its health listener.
pub fn for_admin(
    flags: &mut WorkhorseFlags,
    file: &mut Section,
    settings: &mut Settings,
) -> Result<Option<Duration>, ConfigError> {
    let prometheus = flags.text("prometheusListenAddr").map(Listener::plain);
    let metrics = file.table("metrics_listener", Listener::read)?;
    if prometheus.is_some() && metrics.is_some() {
        let problem = "give it or -prometheusListenAddr, not both";
        return Err(file.refusal("metrics_listener", problem));
    }
    let mut delay = None;
    let health = file.table("health_check_listener", |health| {
        delay = health.duration("graceful_shutdown_delay")?;
        Listener::read(health)
    })?;
    let listeners = [prometheus, metrics, health].into_iter().flatten();
    let tables: Vec<_> = listeners.map(|each| each.into_table(None)).collect();
    settings.set("admin_listeners", (!tables.is_empty()).then_some(tables));
    Ok(delay)
}

struct Listener {
    /// In Paddock's spelling.
    addr: String,
    tls: Option<Table>,
}

impl Listener {
    fn plain(addr: String) -> Self {
        Self { addr, tls: None }
    }

    fn of_flags(flags: &mut WorkhorseFlags) -> Result<Self, ConfigError> {
        let network = flags.text("listenNetwork");
        let addr = match flags.text("listenAddr") {
            Some(addr) => address(network, addr),
            None if matches!(network.as_deref(), None | Some("tcp")) => {
                Ok(DEFAULT_LISTEN.to_string())
            }
            None => Err("needs -listenAddr".into()),
        };
        addr.map(Self::plain)
            .map_err(ConfigError::on("-listenNetwork"))
    }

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
        let mode = umask.map(|umask| format!("{:04o}", 0o777 & !umask));
        table([
            ("addr", Some(self.addr.into())),
            ("socket_mode", mode.map(Value::from)),
            ("tls", self.tls.map(Value::from)),
        ])
    }
}

fn address(network: Option<String>, addr: String) -> Result<String, String> {
    match network.as_deref() {
        Some("unix") => unix_address(&addr),
        Some("tcp4") if addr.starts_with(':') => Ok(format!("0.0.0.0{addr}")),
        None | Some("tcp" | "tcp4" | "tcp6") => Ok(addr),
        Some(other) => Err(format!("{other:?} is not tcp, tcp4, tcp6 or unix")),
    }
}

/// Go reads a leading @ as Linux's abstract namespace, where Paddock would look for a file.
pub fn unix_address(path: &str) -> Result<String, String> {
    if path.starts_with('@') {
        return Err(format!(
            "{path:?} is an abstract socket; give the path of a socket file"
        ));
    }
    Ok(format!("unix:{path}"))
}
