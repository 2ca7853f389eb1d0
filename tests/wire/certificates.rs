//! A listener's certificate and key, as OpenSSL's everyday commands write them.

use std::process::Command;

use crate::support::{OpenSsl, PADDOCK, Site};

const SIGN: &str = "openssl req -x509 -key tls.key -subj /CN=localhost -out tls.crt";
const VERSION_1: &str = "openssl req -new -key tls.key -subj /CN=localhost |
                         openssl x509 -req -CA ca.crt -CAkey ca.key -out tls.crt";

fn made_by(script: &str) -> OpenSsl {
    let openssl = OpenSsl::new();
    openssl.run(&format!("{SIGN}\n{}", script.replace("SIGN", SIGN)));
    openssl
}

/// What `paddock check` has against the pair, if anything.
fn refusal(openssl: &OpenSsl) -> Option<String> {
    let output = Command::new(PADDOCK)
        .env_clear()
        .current_dir(openssl.path(""))
        .args("check --upstream unix:none --tls-cert tls.crt --tls-key tls.key".split(' '))
        .output()
        .unwrap();
    (!output.status.success()).then(|| String::from_utf8(output.stderr).unwrap())
}

#[tokio::test]
async fn what_openssl_writes_is_served() {
    for script in [
        "",
        VERSION_1,
        "openssl genrsa -traditional -out tls.key 2048; SIGN",
        "openssl genpkey -algorithm ed25519 -out tls.key; SIGN",
        "openssl ecparam -genkey -name secp384r1 -out tls.key; SIGN -text",
        "openssl pkcs12 -export -in tls.crt -inkey tls.key -name Zürich -passout pass: -out p12
         openssl pkcs12 -nodes -in p12 -passin pass: -out tls.crt; cp tls.crt tls.key",
        r"sed -i '1s/^/\xef\xbb\xbf/; s/$/\r/' tls.crt tls.key",
        "sed -i 's/^/    /' tls.crt tls.key",
    ] {
        let openssl = made_by(script);
        let site = Site::setup().tls(&openssl.pair()).start().await;
        openssl.run(&format!(
            "openssl s_client -connect {} </dev/null | grep -q 'subject=CN *= *localhost'",
            site.pod.addr()
        ));
    }
}

#[tokio::test]
async fn a_chain_joined_without_a_line_break_is_served_whole() {
    let openssl = made_by(&format!(
        "{VERSION_1}\nprintf %s \"$(cat tls.crt)\" | cat - ca.crt > both; mv both tls.crt"
    ));
    let site = Site::setup().tls(&openssl.pair()).start().await;
    openssl.run(&format!(
        "openssl s_client -connect {} </dev/null | grep -q '1 s:CN *= *authority'",
        site.pod.addr()
    ));
}

#[test]
fn another_format_is_refused_with_a_command_that_mends_it() {
    for (file, converter, answers) in [
        (
            "key",
            "pkey -aes256 -passout pass:word",
            "-passin pass:word",
        ),
        ("key", "ec -aes256 -passout pass:word", "-passin pass:word"),
        ("key", "pkey -outform DER", ""),
        ("key", "ec -no_public", ""),
        (
            "key",
            "ec -no_public -in tls.key -out bare.key; openssl pkey -in bare.key",
            "",
        ),
        ("key", "ec -conv_form compressed", ""),
        ("key", "ec -param_enc explicit", ""),
        ("crt", "x509 -outform DER", ""),
        ("crt", "x509 -trustout", ""),
        ("crt", "crl2pkcs7 -nocrl -certfile tls.crt", ""),
    ] {
        let openssl = made_by(&format!(
            "openssl {converter} < tls.{file} > other; mv other tls.{file}"
        ));
        let message = refusal(&openssl).expect(converter);
        let command = OpenSsl::advised_in(&message);
        openssl.run(&format!("{command} {answers}; mv new.{file} tls.{file}"));
        assert_eq!(refusal(&openssl), None, "{message}");
    }
}

#[test]
fn any_other_refusal_names_its_cause() {
    let unsupported = "is not RSA of 2048 to 4096 bits";
    for (script, cause) in [
        ("openssl genrsa -out tls.key 1024; SIGN", unsupported),
        (
            "openssl ecparam -genkey -name secp521r1 -out tls.key; SIGN",
            unsupported,
        ),
        (
            "openssl ecparam -genkey -name prime256v1 -param_enc explicit -out tls.key",
            "named curve",
        ),
        (
            "openssl pkcs12 -export -in tls.crt -inkey tls.key -passout pass: -out p12; mv p12 tls.key",
            "pkcs12 -nodes",
        ),
        (
            "openssl req -new -key tls.key -subj /CN=a -out tls.crt",
            "a signing request",
        ),
        ("cp ca.key tls.key", "issued for another key"),
        (
            "cat ca.crt tls.crt > both; mv both tls.crt",
            "not the first",
        ),
        ("cp tls.crt tls.key", "may be swapped"),
        ("cp tls.key tls.crt", "may be swapped"),
        ("sed -i '$d' tls.crt", "damaged"),
        ("echo $(cat tls.crt) > one; mv one tls.crt", "line breaks"),
        ("sed -i 3d tls.crt", "damaged"),
        (": > tls.key", "tls.key is empty"),
    ] {
        let message = refusal(&made_by(script)).expect(script);
        assert!(message.contains(cause), "{script}: {message}");
    }
}
