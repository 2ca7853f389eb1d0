//! Which certificates of a Redis are believed, and what is said of the others.

use std::fs;

use paddock_bench::{net::Port, process::Redis};
use rcgen::{BasicConstraints, CertificateParams, IsCa, KeyPair, date_time_ymd};

use super::findings::Findings;
use crate::support::OpenSsl;

const SELF_SIGNED: &str = "openssl req -x509 -key tls.key -out tls.crt";
const VERSION_1: &str = "openssl req -new -key tls.key -subj /CN=localhost |
                         openssl x509 -req -CA ca.crt -CAkey ca.key";

/// Checks a Redis that serves `tls.crt` as `localhost`. With `client`, it demands a certificate.
async fn check(openssl: &OpenSsl, ca_file: &str, client: Option<&str>) -> Findings {
    let (pair, port) = (openssl.pair(), Port::reserve().unwrap());
    let (port, demand) = (port.addr().port(), client.map_or("no", |_| "yes"));
    let settings = [
        ["--tls-port".into(), port.to_string().into()],
        ["--tls-auth-clients".into(), demand.into()],
        ["--tls-cert-file".into(), pair.cert],
        ["--tls-key-file".into(), pair.key.clone()],
        ["--tls-ca-cert-file".into(), openssl.path("ca.crt")],
    ];
    let _redis = Redis::start_with(settings.concat()).await.unwrap();
    let mut config = format!(
        "[redis]\nurl = 'rediss://localhost:{port}'\n[redis.tls]\nca_file = {:?}\n",
        openssl.path(ca_file)
    );
    if let Some(cert) = client.map(|name| openssl.path(name)) {
        config += &format!("cert_file = {cert:?}\nkey_file = {:?}", pair.key);
    }
    Findings::of_config(&config).await
}

fn self_signed(options: &str) -> OpenSsl {
    let openssl = OpenSsl::new();
    openssl.run(&format!("{SELF_SIGNED} {options}"));
    openssl
}

#[tokio::test]
async fn a_certificate_that_is_itself_in_the_ca_file_is_believed() {
    for options in [
        "-subj /CN=localhost",
        "-subj /CN=redis -addext subjectAltName=DNS:localhost",
    ] {
        check(&self_signed(options), "tls.crt", None)
            .await
            .assert_connects();
    }
}

#[tokio::test]
async fn its_name_purpose_and_dates_are_still_checked() {
    for (options, cause) in [
        ("-subj /CN=other", "not for localhost"),
        (
            "-subj /CN=localhost -addext subjectAltName=DNS:other",
            "not for localhost",
        ),
        (
            "-subj /CN=localhost -addext extendedKeyUsage=clientAuth",
            "lacks serverAuth",
        ),
    ] {
        check(&self_signed(options), "tls.crt", None)
            .await
            .assert("failed", cause);
    }
    for (year, cause) in [(2001, "has expired"), (2201, "not valid yet")] {
        let (openssl, key) = (OpenSsl::new(), KeyPair::generate().unwrap());
        let mut params = CertificateParams::new(["localhost".into()]).unwrap();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.not_before = date_time_ymd(year, 1, 1);
        params.not_after = date_time_ymd(year + 1, 1, 1);
        fs::write(openssl.pair().cert, params.self_signed(&key).unwrap().pem()).unwrap();
        fs::write(openssl.pair().key, key.serialize_pem()).unwrap();
        check(&openssl, "tls.crt", None)
            .await
            .assert("failed", cause);
    }
}

#[tokio::test]
async fn a_lookalike_is_not_believed() {
    let openssl = self_signed("-subj /CN=localhost");
    openssl.run("openssl req -x509 -key ca.key -subj /CN=localhost -out other.crt");
    check(&openssl, "other.crt", None)
        .await
        .assert("failed", "name this very certificate");
}

#[tokio::test]
async fn a_certificate_that_cannot_be_believed_is_refused_with_a_command_that_mends_it() {
    let extensions = |line| format!("echo {line} > ext; {VERSION_1} -extfile ext -out tls.crt");
    for (script, cause) in [
        (
            extensions("keyUsage=digitalSignature"),
            "has no subjectAltName",
        ),
        // From OpenSSL 3.2 on this is of version 3, and lacks only the name.
        (format!("{VERSION_1} -out tls.crt"), "issue it again"),
    ] {
        let openssl = OpenSsl::new();
        openssl.run(&script);
        let findings = check(&openssl, "ca.crt", None).await;
        findings.assert("failed", cause);
        assert!(!findings.text.contains("UnsupportedCertVersion"));
        openssl.run(&OpenSsl::advised_in(&findings.text).replace("HOST", "localhost"));
        check(&openssl, "ca.crt", None).await.assert_connects();
    }
}

#[tokio::test]
async fn a_client_certificate_of_version_1_logs_in() {
    let openssl = self_signed("-subj /CN=localhost");
    openssl.run(&format!("{VERSION_1} -out client.crt"));
    check(&openssl, "tls.crt", Some("client.crt"))
        .await
        .assert_connects();
}
