//! A Paddock whose whole command line is the test's own, on ports that outlast a restart.

use std::{net::SocketAddr, process::Command};

use paddock_bench::{
    metrics::Metrics,
    net::{self, Port},
    process::Process,
};

pub struct Ports {
    proxy: Port,
    admin: Port,
}

impl Ports {
    pub fn reserve() -> Self {
        Self {
            proxy: Port::reserve().unwrap(),
            admin: Port::reserve().unwrap(),
        }
    }

    pub fn proxy(&self) -> SocketAddr {
        self.proxy.addr()
    }

    pub fn admin(&self) -> SocketAddr {
        self.admin.addr()
    }

    /// Returns once `command` is ready on the admin port.
    pub async fn start(&self, command: Command) -> Process {
        let process = Process::spawn(command).unwrap();
        let ready = || async { net::get(self.admin(), "/readyz").await.ok() };
        process.wait_for("readiness", ready).await.unwrap();
        process
    }

    pub async fn metrics(&self) -> Metrics {
        Metrics::scrape(self.admin()).await.unwrap()
    }
}
