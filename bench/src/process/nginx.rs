//! nginx as a [`Balancer`](super::Balancer), steered through symbolic links.
//!
//! A reload closes idle client connections, and the requests that race with that would be blamed
//! on the pods. ingress-nginx avoids reloads with Lua. Stock nginx can do it too: a request hashes
//! to a bucket, the bucket is a link to a directory, and the directory's name is the upstream's.

use std::collections::BTreeSet;
use std::fs;
use std::net::SocketAddr;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};

use super::{BalancerOptions, Program, Routing};

/// Each takes 1% of the requests.
const BUCKETS: usize = 100;

pub(super) fn prepare(
    dir: &Path,
    addr: SocketAddr,
    options: &BalancerOptions,
    descriptors: u64,
) -> Result<Command> {
    let hashed = match options.routing {
        Routing::Spread => "$request_id",
        Routing::ByToken => "$http_runner_token",
    };
    let buckets: String = (1..BUCKETS)
        .map(|bucket| format!("1% {bucket}; "))
        .collect();
    let mut upstreams = String::new();
    for (index, pod) in options.pods.iter().enumerate() {
        fs::create_dir(dir.join(format!("pod{index}")))?;
        upstreams +=
            &format!("upstream pod{index} {{ server {pod} max_fails=0; keepalive 64; }}\n");
    }
    let config = format!(
        r#"
daemon off;
master_process off;
pid nginx.pid;
error_log stderr;
events {{ worker_connections {descriptors}; }}
http {{
    access_log off;
    client_body_temp_path tmp;
    proxy_temp_path tmp;
    fastcgi_temp_path tmp;
    scgi_temp_path tmp;
    uwsgi_temp_path tmp;
    keepalive_timeout 10m;

    {upstreams}
    split_clients {hashed} $bucket {{ {buckets} * 0; }}
    map $realpath_root $pod {{ ~([^/]+)$ $1; }}

    server {{
        listen {addr} backlog=4096;
        root bucket$bucket;
        client_max_body_size 0;
        location / {{
            proxy_pass http://$pod;
            proxy_http_version 1.1;
            proxy_set_header Connection "";
            proxy_set_header Host $http_host;
            proxy_request_buffering off;
            proxy_next_upstream off;
            proxy_read_timeout 10m;
        }}
    }}
}}
"#
    );
    fs::write(dir.join("nginx.conf"), config)?;
    let mut command = Program::NGINX.command()?;
    command
        .arg("-p")
        .arg(dir)
        .args(["-e", "stderr", "-c", "nginx.conf"]);
    Ok(command)
}

pub(super) fn route_to(dir: &Path, pods: &BTreeSet<usize>) -> Result<()> {
    ensure!(!pods.is_empty(), "nginx needs at least one pod");
    for (bucket, pod) in (0..BUCKETS).zip(pods.iter().cycle()) {
        // A rename is atomic, so no request finds the link missing.
        let next = dir.join("next");
        symlink(format!("pod{pod}"), &next)?;
        fs::rename(next, dir.join(format!("bucket{bucket}")))?;
    }
    Ok(())
}
