//! `config_command`: a program whose JSON output is laid over the file, usually to add a password.

use std::{process::Stdio, time::Duration};

use tokio::{io::AsyncReadExt, process::Command, runtime, time::timeout};

use super::document::Entries;

const PATIENCE: Duration = Duration::from_secs(30);
const LARGEST_OUTPUT: u64 = 1024 * 1024;

/// Splits at spaces and uses no shell, like Workhorse. An error quotes neither the arguments nor
/// anything that the program wrote.
pub fn run(command: &str) -> Result<Entries, String> {
    let runtime = runtime::Builder::new_current_thread().enable_all().build();
    runtime
        .map_err(|error| error.to_string())?
        .block_on(entries(command))
}

async fn entries(command: &str) -> Result<Entries, String> {
    let mut words = command.split_ascii_whitespace();
    let program = words.next().ok_or("names no program")?;
    let finished = timeout(PATIENCE, output(Command::new(program).args(words))).await;
    finished
        .unwrap_or_else(|_| Err(format!("did not finish within {PATIENCE:?}")))
        .and_then(|output| parse(&output))
        .map_err(|problem| format!("{program:?} {problem}"))
}

async fn output(command: &mut Command) -> Result<Vec<u8>, String> {
    let failed = |error| format!("cannot be run: {error}");
    command
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::null());
    let mut child = command.kill_on_drop(true).spawn().map_err(failed)?;
    let mut output = Vec::new();
    if let Some(stdout) = child.stdout.take() {
        stdout
            .take(LARGEST_OUTPUT + 1)
            .read_to_end(&mut output)
            .await
            .map_err(failed)?;
    }
    if output.len() as u64 > LARGEST_OUTPUT {
        return Err("wrote more than the limit of 1 MiB".into());
    }
    match child.wait().await.map_err(failed)? {
        status if status.success() => Ok(output),
        status => Err(format!(
            "failed ({status}); run it by hand to see its messages"
        )),
    }
}

fn parse(output: &[u8]) -> Result<Entries, String> {
    match serde_json::from_slice(output) {
        Ok(serde_json::Value::Object(entries)) => Ok(entries),
        Ok(_) => Err("must write a JSON object".into()),
        Err(error) => Err(format!("did not write JSON: {error}")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_shell_reads_the_command() {
        assert_eq!(run(r#"echo {"a":"$HOME;*"}"#).unwrap()["a"], "$HOME;*");
    }

    #[test]
    fn a_refusal_says_what_went_wrong_and_quotes_no_password() {
        for (command, words) in [
            ("/no/such/program hunter2", "cannot be run"),
            ("false hunter2", "exit status: 1"),
            ("echo password: hunter2", "did not write JSON"),
            ("echo \"hunter2\"", "a JSON object"),
            ("yes hunter2", "1 MiB"),
            (&format!("echo {}", "[".repeat(10_000)), "recursion limit"),
        ] {
            let message = run(command).unwrap_err();
            assert!(
                message.contains(words) && !message.contains("hunter2"),
                "{message}"
            );
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_program_that_hangs_is_given_up() {
        let message = entries("sleep 600").await.unwrap_err();
        assert_eq!(message, r#""sleep" did not finish within 30s"#);
    }
}
