//! Keeps credentials in a URL out of the access log.

use std::borrow::Cow;

use percent_encoding::percent_decode_str;

const ENDS_WORD: [char; 5] = ['/', '?', '#', '&', '='];

/// Hides logins, and the values of parameters whose names suggest a credential. Also takes a host.
pub fn mask(url: &str) -> Cow<'_, str> {
    // Nearly every poll takes this way.
    if !url
        .bytes()
        .any(|byte| matches!(byte, b'@' | b'%' | b'?' | b'#'))
    {
        return url.into();
    }
    let url = mask_logins(url);
    let Some(start) = url.find(['?', '#']) else {
        return url;
    };
    let (path, query) = url.split_at(start + 1);
    let mut masked = path.to_owned();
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

/// A URL may also stand in the path or the query of another, and may be percent-encoded there.
pub fn mask_logins(url: &str) -> Cow<'_, str> {
    if !url.contains(['@', '%']) {
        return url.into();
    }
    let mut masked = String::with_capacity(url.len());
    for piece in url.split_inclusive(['/', '?', '#']) {
        let is_authority = masked.is_empty() || masked.ends_with("//");
        let piece = match piece.rfind('@') {
            Some(at) if is_authority && at > 0 => {
                masked.push_str("[FILTERED]");
                &piece[at..]
            }
            _ => piece,
        };
        for word in piece.split_inclusive(ENDS_WORD) {
            let text = word.trim_end_matches(ENDS_WORD);
            match has_encoded_login(text) {
                true => masked.extend(["[FILTERED]", &word[text.len()..]]),
                false => masked.push_str(word),
            }
        }
    }
    masked.into()
}

fn has_encoded_login(word: &str) -> bool {
    let decoded = percent_decode_str(word).decode_utf8_lossy();
    let has_login = |rest: &str| {
        rest.split('/')
            .next()
            .is_some_and(|host| host.contains('@'))
    };
    decoded.split("://").skip(1).any(has_login)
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

    #[test]
    fn a_login_is_masked_in_any_url_and_other_at_signs_are_kept() {
        for (url, masked) in [
            ("https://me:p@ss@host/a@b", "https://[FILTERED]@host/a@b"),
            ("https://glpat-x@host", "https://[FILTERED]@host"),
            ("me:pass@host:80", "[FILTERED]@host:80"),
            ("/a?u=git://me:p&s@h/r&b=1", "/a?u=git://[FILTERED]@h/r&b=1"),
            ("/a?u=git%3A%2F%2Fme%3Ap%40h&b", "/a?u=[FILTERED]&b"),
            ("/to/git%3a%2f%2fme:p@h/b", "/to/[FILTERED]/b"),
            (
                "https://h/#access_token=s",
                "https://h/#access_token=[FILTERED]",
            ),
        ] {
            assert_eq!(mask(url), masked);
        }
        for url in ["/npm/@scope%2Fname", "/go/m/@v/list?to=me@example.com"] {
            assert_eq!(mask(url), url);
        }
    }

    proptest! {
        #![proptest_config(crate::seeded(256))]

        #[test]
        fn a_password_is_masked_wherever_its_url_stands(before in "[a-z/=&?%@é]{0,12}", odd in "[a-z=&%@:;é]{0,6}") {
            let url = format!("{before}https://me:{odd}SECRET{odd}@host/");
            prop_assert!(!mask(&url).contains("SECRET"));
        }

        #[test]
        fn a_token_is_masked_wherever_it_stands(before in "[a-z=&?%;]{0,12}", after in "[a-z=&?%;]{0,12}") {
            let url = format!("/p?{before}&private_token=SECRET{after}");
            prop_assert!(!mask(&url).contains("SECRET"));
        }
    }
}
