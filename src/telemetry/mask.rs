//! Keeps credentials in a URL out of the access log.

use std::borrow::Cow;

use percent_encoding::percent_decode_str;

/// Hides the values of query parameters whose names suggest a credential.
pub fn mask(url: &str) -> Cow<'_, str> {
    let Some((path, query)) = url.split_once('?') else {
        return url.into();
    };
    let mut masked = format!("{path}?");
    for pair in query.split_inclusive(['&', ';']) {
        match pair.split_once('=') {
            Some((name, value)) if is_credential(name) || is_credential(value) => {
                let separator = value.trim_start_matches(|c| c != '&' && c != ';');
                masked.extend([name, "=[FILTERED]", separator]);
            }
            _ => masked.push_str(pair),
        }
    }
    masked.into()
}

/// Also true of a value that holds a URL with such a parameter.
fn is_credential(text: &str) -> bool {
    const PARTS: [&str; 7] = [
        "token",
        "password",
        "secret",
        "signature",
        "credential",
        "jwt",
        "key",
    ];
    let text = percent_decode_str(text)
        .decode_utf8_lossy()
        .to_ascii_lowercase();
    matches!(&*text, "code" | "otp_attempt") || PARTS.iter().any(|part| text.contains(part))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn credentials_in_a_query_are_masked_and_the_rest_is_kept() {
        assert_eq!(
            mask("/a?page=2&Job_%54oken=s;x"),
            "/a?page=2&Job_%54oken=[FILTERED];x"
        );
        assert_eq!(mask("/a?back=%2Fb%3Ftoken%3Ds&q="), "/a?back=[FILTERED]&q=");
        assert_eq!(mask("/tokens/1"), "/tokens/1");
    }

    proptest! {
        #![proptest_config(crate::seeded(256))]

        #[test]
        fn a_token_is_masked_wherever_it_stands(before in "[a-z=&?%;]{0,12}", after in "[a-z=&?%;]{0,12}") {
            let url = format!("/p?{before}&private_token=SECRET{after}");
            prop_assert!(!mask(&url).contains("SECRET"));
        }
    }
}
