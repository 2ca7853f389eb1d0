//! Why hyper refused a request. Its own 400 has no body, so only the log can say.

use tracing::warn;

use super::proxy_protocol;
use crate::telemetry::Throttle;

const TLS_HANDSHAKE: &[u8] = b"\x16\x03";

/// `unread` is what hyper left of the request. It may hold a token, and is never logged.
pub fn report(error: &hyper::Error, unread: &[u8], complaints: &Throttle) {
    let cause = if proxy_protocol::begins(unread) {
        "it begins with a PROXY header; set proxy_protocol on this listener, or have the balancer \
         send none"
    } else if unread.starts_with(TLS_HANDSHAKE) {
        "the client speaks TLS, and this listener does not"
    } else if error.to_string().contains("URI") {
        // hyper offers no other way to tell this error from the rest.
        "its target has a character that the client must percent-encode: a space, < or >, a \" in \
         the query, a ` in the path, or a byte that is not UTF-8"
    } else {
        "it breaks the rules of HTTP/1.1"
    };
    if let Some(suppressed) = complaints.admit(cause) {
        warn!(%error, suppressed, "answered 400 to a request, since {cause}");
    }
}
