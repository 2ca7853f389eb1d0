//! What can be known of the container image without building it.

use crate::{PADDOCK, deploy_file, isolated, stdout_of};

/// The rest of the final stage's line that starts with `keyword`.
fn instruction(keyword: &str) -> String {
    let dockerfile = deploy_file("Dockerfile");
    let mut final_stage = dockerfile.rsplit("\nFROM ").next().unwrap().lines();
    final_stage
        .find_map(|line| line.strip_prefix(keyword))
        .expect(keyword)
        .trim()
        .into()
}

/// Docker hands anything that is not a JSON array to a shell, which would keep SIGTERM to itself.
fn exec_form(keyword: &str) -> Vec<String> {
    serde_json::from_str(&instruction(keyword)).unwrap()
}

#[test]
fn paddock_itself_is_the_entrypoint_and_takes_the_default_arguments() {
    assert_eq!(exec_form("ENTRYPOINT"), ["/usr/local/bin/paddock"]);
    let arguments = exec_form("CMD");
    assert_eq!(arguments[0], "serve");
    let mut check = isolated(PADDOCK);
    stdout_of(
        check
            .arg("check")
            .args(&arguments[1..])
            .env("PADDOCK_JOBS_UPSTREAM", "http://127.0.0.1:1"),
    );
}

#[test]
fn the_user_is_a_number_that_kubernetes_can_tell_from_root() {
    for id in instruction("USER").split(':') {
        assert_ne!(id.parse::<u32>().unwrap(), 0);
    }
}
