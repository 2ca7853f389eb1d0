//! What the targets in `fuzz/` call. Each check stands beside its parser, and panics on a finding.

macro_rules! targets {
    ($($name:ident => $check:path),+ $(,)?) => {$(
        pub fn $name(input: &[u8]) {
            $check(input);
        }

        #[cfg(test)]
        mod $name {
            #[test]
            fn the_seeds_pass() {
                let seeds = concat!(env!("CARGO_MANIFEST_DIR"), "/fuzz/seeds/", stringify!($name));
                for seed in std::fs::read_dir(seeds).unwrap() {
                    super::$name(&std::fs::read(seed.unwrap().path()).unwrap());
                }
            }
        }
    )+};
}

targets! {
    forwarded_addresses => crate::server::fuzz_forwarded_addresses,
    job => crate::poll::fuzz_job,
    poll_body => crate::poll::fuzz_body,
    proxy_header => crate::server::fuzz_proxy_header,
    workhorse_flags => crate::config::fuzz_workhorse_flags,
}
