//! Names that a test decides, looked up by the system's own resolver.

use std::{env, fs, io::Write, net::UdpSocket, thread, time::Duration};

use tempfile::TempDir;
use tokio::process::Command;

const IS_INSIDE: &str = "TEST_HAS_ITS_OWN_NETWORK";
const SET_UP: &str = r#"
    PATH=$PATH:/usr/sbin ip link set lo up
    echo 'hosts: files' > nsswitch.conf
    touch hosts resolv.conf
    for file in hosts nsswitch.conf resolv.conf; do mount --bind $file /etc/$file; done
    exec "$@""#;

/// Exists only in a namespace whose `/etc` files are the test's own.
pub struct Names(());

impl Names {
    /// Runs the calling test again, alone in a network and a mount namespace, where it does `test`.
    pub async fn private(test: impl AsyncFnOnce(Self)) {
        if env::var_os(IS_INSIDE).is_some() {
            return test(Self(())).await;
        }
        let dir = TempDir::new().unwrap();
        let mut command = Command::new("unshare");
        command
            .args(["--map-root-user", "--net", "--mount"])
            .args(["sh", "-ec", SET_UP, "sh"])
            .arg(env::current_exe().unwrap())
            .args(["--exact", thread::current().name().unwrap()])
            .env(IS_INSIDE, "yes")
            .current_dir(&dir);
        let output = command.output().await.unwrap();
        let report = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert!(report.contains("ok. 1 passed"), "{report}");
    }

    /// Replaces every name, with lines as in `/etc/hosts`.
    pub fn set(&self, hosts: &str) {
        // One write of a fixed length, so that no lookup finds the file cut short.
        let mut file = fs::File::options().write(true).open("hosts").unwrap();
        let padded = format!("{hosts:1023}\n");
        file.write_all(padded.as_bytes()).unwrap();
    }

    /// Has each lookup first wait for a silent name server, for as long as that is held.
    pub fn delay(&self, by: Duration) -> UdpSocket {
        let options = format!("options timeout:{} attempts:1", by.as_secs());
        let resolver = format!("nameserver 127.0.0.53\nsearch .\n{options}\n");
        fs::write("resolv.conf", resolver).unwrap();
        fs::write("nsswitch.conf", "hosts: dns files\n").unwrap();
        UdpSocket::bind("127.0.0.53:53").unwrap()
    }
}
