//! What may be shown of a runner: the start of its token, and the id of one of its managers.

use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// Printable ASCII of at most `N` bytes, kept without an allocation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Snippet<const N: usize>([u8; N]);

impl<const N: usize> Default for Snippet<N> {
    fn default() -> Self {
        Self([0; N])
    }
}

impl<const N: usize> Snippet<N> {
    pub fn new(text: impl IntoIterator<Item = char>) -> Self {
        let mut bytes = [0; N];
        for (byte, c) in bytes.iter_mut().zip(text) {
            *byte = if c.is_ascii_graphic() { c as u8 } else { b'?' };
        }
        Self(bytes)
    }

    pub fn text(&self) -> Option<&str> {
        let text = str::from_utf8(&self.0).ok()?.trim_end_matches('\0');
        Some(text).filter(|text| !text.is_empty())
    }
}

impl<const N: usize> Serialize for Snippet<N> {
    fn serialize<S: Serializer>(&self, output: S) -> Result<S::Ok, S::Error> {
        output.serialize_str(self.text().unwrap_or_default())
    }
}

impl<'de, const N: usize> Deserialize<'de> for Snippet<N> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        Ok(Self::new(String::deserialize(input)?.chars()))
    }
}

/// The eight characters by which GitLab's pages name a runner.
pub type ShortToken = Snippet<8>;
/// gitlab-runner's ids have 14 characters.
pub type SystemId = Snippet<14>;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Deserialize, Serialize)]
pub struct RunnerName {
    pub runner: ShortToken,
    pub system_id: SystemId,
}

impl RunnerName {
    pub fn new(token: &str, system_id: &str) -> Self {
        let secret = without_prefix(token);
        // A real token is far longer than what is shown. Of any other, half stays hidden.
        let shown = secret.chars().take(16).count() / 2;
        Self {
            runner: Snippet::new(secret.chars().take(shown)),
            system_id: Snippet::new(system_id.chars()),
        }
    }

    pub fn known_system_id(&self) -> Option<SystemId> {
        self.system_id.text().map(|_| self.system_id)
    }
}

/// Leaves out what all tokens of a kind have in common, and any prefix of the instance before it.
pub fn without_prefix(token: &str) -> &str {
    let strip = |text, prefixes: &[&str]| {
        let stripped = prefixes.iter().find_map(|p| str::strip_prefix(text, p));
        stripped.unwrap_or(text)
    };
    let prefixed = ["-glrt-", "-glrtr-"].map(|kind| Some(token.split_once(kind)?.1));
    let rest = prefixed.into_iter().flatten().next();
    let rest = rest.unwrap_or_else(|| strip(token, &["glrt-", "glrtr-"]));
    let rest = strip(rest, &["t1_", "t2_", "t3_"]);
    match rest.strip_prefix("GR").and_then(|r| r.split_at_checked(7)) {
        Some((digits, rest)) if digits.bytes().all(|b| b.is_ascii_hexdigit()) => rest,
        _ => rest,
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_token_is_named_as_on_gitlabs_pages() {
        let usual = ["", "glrt-", "glrtr-", "glrt-t2_", "t3_", "GR1348941"];
        let of_instances = ["examplecorporation-glrt-", "a-b-glrtr-", "glrt-glrt-t1_"];
        for prefix in usual.into_iter().chain(of_instances) {
            let name = RunnerName::new(&format!("{prefix}AbCd-f_hIJKLMNOPQRST"), "s_0123456789ab");
            assert_eq!(name.runner.text(), Some("AbCd-f_h"), "{prefix}");
            assert_eq!(name.system_id.text(), Some("s_0123456789ab"));
        }
        assert_eq!(RunnerName::new("", "").runner.text(), None);
    }

    proptest! {
        #![proptest_config(crate::seeded(256))]

        #[test]
        fn most_of_any_token_stays_hidden(token in "(glrt-|a-glrt-|GR|t1_)?(?s:.){0,24}", id in "(?s).{0,40}") {
            let name = RunnerName::new(&token, &id);
            let shown = name.runner.text().unwrap_or_default();
            prop_assert!(shown.len() <= 8.min(without_prefix(&token).chars().count() / 2));
            let id = name.system_id.text().unwrap_or_default();
            prop_assert!(shown.bytes().chain(id.bytes()).all(|byte| byte.is_ascii_graphic()));
        }
    }
}
