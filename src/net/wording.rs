//! Failed TLS handshakes, reworded for operators. rustls gives little more than a variant's name.

use std::io;

use rustls::{
    AlertDescription as Alert, CertificateError as Flaw, Error, InvalidMessage, PeerMisbehaved,
};

const REISSUE: &str = "issue it again with `openssl req -x509 -CA ca.crt -CAkey ca.key -key tls.key \
     -subj /CN=HOST -addext subjectAltName=DNS:HOST -addext basicConstraints=CA:FALSE -days 365 \
     -out tls.crt`";

/// Leaves an error of the network as it is.
pub fn in_plain_words(error: io::Error) -> io::Error {
    match error.get_ref().and_then(|inner| inner.downcast_ref()) {
        Some(tls) => io::Error::new(error.kind(), handshake(tls)),
        None => error,
    }
}

fn handshake(error: &Error) -> String {
    let cause = match error {
        Error::InvalidCertificate(flaw) => {
            return format!("invalid peer certificate: {}", certificate(flaw));
        }
        Error::PeerMisbehaved(PeerMisbehaved::ServerNameMustContainOneHostName) => {
            "the client's server name (SNI) is not a bare host name, most likely because it has a \
             port; in HAProxy write `sni req.hdr(host),field(1,:)`, and in nginx \
             `proxy_ssl_name $host`"
        }
        Error::InvalidMessage(
            InvalidMessage::InvalidContentType | InvalidMessage::UnknownProtocolVersion,
        ) => {
            "only Paddock expects TLS: the peer sent plain text, or a PROXY header that no \
             proxy_protocol setting announced"
        }
        Error::AlertReceived(
            Alert::UnknownCA
            | Alert::BadCertificate
            | Alert::CertificateUnknown
            | Alert::UnsupportedCertificate,
        ) => {
            "the peer does not accept Paddock's certificate; check its names, that its issuers \
             follow it in the file, and that the peer trusts them"
        }
        Error::AlertReceived(Alert::CertificateExpired) => {
            "the peer says that Paddock's certificate has expired"
        }
        Error::AlertReceived(Alert::CertificateRequired | Alert::HandshakeFailure) => {
            "the peer wants a client certificate, or shares no cipher with Paddock"
        }
        Error::PeerIncompatible(_)
        | Error::AlertReceived(Alert::ProtocolVersion | Alert::InsufficientSecurity) => {
            "the peer shares no version or cipher with Paddock, which needs TLS 1.2 or 1.3 with \
             ECDHE, and AES-GCM or ChaCha20"
        }
        Error::NoApplicationProtocol => {
            "the client offers no HTTP version by ALPN that is served here"
        }
        Error::AlertReceived(_) => "the peer broke off the TLS handshake",
        _ => "the peer broke the rules of TLS",
    };
    format!("{cause} ({error})")
}

fn certificate(flaw: &Flaw) -> String {
    const TRUST: &str = "name the certificate of its issuer, or this one itself, in ca_file \
                         (Workhorse's ca_certificate)";
    match flaw {
        Flaw::UnknownIssuer => format!("its issuer is not trusted; {TRUST}"),
        Flaw::BadSignature => {
            format!("another key signed it than the trusted one of that name; {TRUST}")
        }
        Flaw::Expired | Flaw::ExpiredContext { .. } => {
            "it or its issuer has expired; renew it, or check the clock".into()
        }
        Flaw::NotValidYet | Flaw::NotValidYetContext { .. } => {
            "it or its issuer is not valid yet; check the clocks".into()
        }
        Flaw::NotValidForNameContext {
            expected,
            presented,
        } => match presented.as_slice() {
            [] => format!(
                "it has no subjectAltName, so it is not for {}; {REISSUE}",
                expected.to_str()
            ),
            names => format!(
                "it is not for {} but for {}; connect by such a name, or with `paddock serve` \
                 give one in server_name",
                expected.to_str(),
                names.join(", ")
            ),
        },
        Flaw::InvalidPurpose | Flaw::InvalidPurposeContext { .. } => {
            format!("its extendedKeyUsage lacks serverAuth; {REISSUE}")
        }
        Flaw::UnsupportedSignatureAlgorithmContext { .. }
        | Flaw::UnsupportedSignatureAlgorithmForPublicKeyContext { .. } => format!(
            "it is signed with SHA-1, or by a key that is not RSA, P-256, P-384 or Ed25519; {REISSUE}"
        ),
        Flaw::Other(other) => match other.0.downcast_ref() {
            Some(webpki::Error::UnsupportedCertVersion) => {
                format!("it is of version 1, which cannot name a host; {REISSUE}")
            }
            Some(webpki::Error::CaUsedAsEndEntity) => {
                "it is marked as an authority's, as `openssl req -x509` does; name this very \
                 certificate in ca_file (Workhorse's ca_certificate)"
                    .into()
            }
            _ => format!("its chain breaks a rule of X.509 ({other}); {REISSUE}"),
        },
        other => format!("it cannot be used ({other}); {REISSUE}"),
    }
}
