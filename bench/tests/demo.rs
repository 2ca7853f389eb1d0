//! `paddock-bench demo`, the first thing that a new user runs.

mod support;

use std::process::Command;

use anyhow::Result;
use paddock_bench::process::{Process, Signal};
use support::{bench, expect_exit, start, text_after};

#[tokio::test]
async fn the_demo_needs_no_other_program_and_ends_by_itself() -> Result<()> {
    let mut demo = bench(["demo"]);
    demo.env("PATH", "");
    let demo = start(demo)?;
    expect_exit(&demo, 0).await?;

    let drain = text_after(&demo, "polls in the drain      204: ").await?;
    assert!(drain.parse::<u32>()? > 0, "{}", demo.log());
    let jobs = text_after(&demo, "  jobs                    ").await?;
    assert!(
        !jobs.starts_with("0 queued") && jobs.ends_with(" 0 lost"),
        "{jobs}"
    );
    let polls = text_after(&demo, "polls before the drain  ").await?;
    assert!(polls.contains("307: "), "no poll was recalled: {polls}");
    // Unshared, a single job costs a search for each of the 200 runners.
    let searches = text_after(&demo, "  afterwards              ").await?;
    assert!(searches.parse::<u32>()? < 200, "{}", demo.log());
    Ok(())
}

fn shell(line: &str) -> Result<Process> {
    let mut shell = Command::new("sh");
    shell.args(["-c", line]).env("no_proxy", "*");
    start(shell)
}

#[tokio::test]
async fn the_printed_curl_lines_get_a_job_and_ctrl_c_drains() -> Result<()> {
    let demo = start(bench(["demo", "--keep"]))?;
    let poll = text_after(&demo, "take the job:\n").await?;
    let queue = text_after(&demo, "Queue that job:\n").await?;

    expect_exit(&shell(&queue)?, 0).await?;
    assert_eq!(
        text_after(&shell(&poll)?, "HTTP/1.1 ").await?.trim(),
        "201 Created"
    );

    demo.signal(Signal::INT);
    expect_exit(&demo, 0).await?;
    assert!(demo.log().contains("What the runners saw"));
    Ok(())
}
