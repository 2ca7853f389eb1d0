//! `compare`, `fanout` and `herd` at a tiny size. Each fails by itself if a poll ends wrongly, so
//! these check counts and rows, and never a time.

use std::process::Command;

const DEFAULTS: &str = "Paddock, recall and sharing";

/// Runs `paddock-bench` and returns its tables.
fn bench(args: &str) -> Tables {
    let output = Command::new(env!("CARGO_BIN_EXE_paddock-bench"))
        .args(args.split(' '))
        .current_dir(env!("CARGO_TARGET_TMPDIR"))
        .output()
        .unwrap();
    let stdout = String::from_utf8(output.stdout).unwrap();
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{stdout}{stderr}");
    Tables(stdout)
}

struct Tables(String);

impl Tables {
    fn cell(&self, title: &str, subject: &str, figure: &str) -> f64 {
        let find = || {
            let table = self.0.split("### ").find(|table| table.contains(title))?;
            let mut rows = (table.lines().filter(|line| line.starts_with('|')))
                .map(|line| line.split('|').map(str::trim).collect::<Vec<_>>());
            let column = rows.next()?.iter().position(|cell| *cell == figure)?;
            let row = rows.find(|row| row[1] == subject)?;
            row[column].replace(',', "").parse().ok()
        };
        find().unwrap_or_else(|| panic!("no {figure:?} for {subject:?} in:\n{}", self.0))
    }
}

fn compare(measures: &str) -> Tables {
    bench(&format!(
        "compare --scale 0.002 --rounds 1 --seconds 1 --only {measures}"
    ))
}

#[test]
fn every_holder_parks_wakes_and_drains() {
    let tables = compare("memory,tls-memory,park-cpu,wake,drain");
    for holder in ["Paddock", "nginx with Nchan"] {
        assert!(tables.cell("CPU to park", holder, "µs, next poll") > 0.0);
        assert!(tables.cell("From a tick", holder, "Wake-up p50, µs") > 0.0);
    }
    assert!(tables.cell("From a tick", "Redis alone", "Wake-up p50, µs") > 0.0);
    assert!(tables.cell("SIGTERM", "Bare loop", "Paddock ÷ this") > 0.0);
}

#[test]
fn every_proxy_carries_wrk_without_an_error() {
    let tables = compare("small");
    for proxy in ["Paddock", "HAProxy", "nginx"] {
        assert!(tables.cell("Small", proxy, "Requests per CPU second") > 0.0);
    }
}

#[test]
fn paddock_serves_through_scale_and_slow_clients() {
    let tables = compare("http2,threads,slow-clients");
    assert!(tables.cell("HTTP/2", "2,000", "Last 204, ms") > 0.0);
    assert!(tables.cell("stampede", "2 threads", "CPU for that, ms") > 0.0);
    let served = tables.cell("honest", "Within the connection limit", "Runners served");
    assert_eq!(served, 2.0);
}

#[test]
fn fanout_counts_fewer_commands_for_paddock_than_for_workhorse() {
    let tables = bench("fanout --runners 100 --pods 2 --speed 100");
    for window in ["no ticks", "1 ticks"] {
        let commands = |design| tables.cell(window, design, "Commands");
        for design in ["Paddock, hashed, 2", "Paddock, round robin, 2"] {
            assert!(commands(design) > 0.0);
            assert!(tables.cell("1 ticks", design, "Longest, ms") > 0.0);
            assert!(tables.cell("leaves", design, "Drained") > 0.0);
            assert!(tables.cell("leaves", design, "Killed") > 0.0);
        }
        assert!(commands("Paddock, hashed, 2") < commands("Workhorse (replay), 2"));
    }
}

/// These mostly wait for the runners' clocks, so they do it at the same time.
#[test]
fn herd_takes_its_measures() {
    std::thread::scope(|threads| {
        threads.spawn(a_parked_fleet_takes_every_job);
        threads.spawn(searches_that_are_only_put_off_are_counted);
        every_job_of_a_listed_fleet_is_taken_and_a_full_runners_jobs_overflow();
    });
}

fn a_parked_fleet_takes_every_job() {
    let tables = bench("herd --runners 200 --speed 30 --only pickup");
    let jobs = tables.cell("assignment", &format!("{DEFAULTS}; simulated"), "Jobs");
    assert_eq!(jobs, 4.0);
}

fn searches_that_are_only_put_off_are_counted() {
    let tables = bench("herd --runners 1000 --speed 10 --only burst --pods 2 --out herd");
    let cell = |figure| tables.cell("2 bursts", &format!("{DEFAULTS}; 2 pods"), figure);
    // In each burst, a search for each of 5 jobs and an empty one for each of 20 managers.
    assert!(cell("Searches") >= 2.0 * (5.0 + 20.0), "{}", tables.0);
    assert_eq!(cell("Jobs"), 10.0);
    let page = std::fs::read_to_string(concat!(env!("CARGO_TARGET_TMPDIR"), "/herd/report.html"));
    assert!(page.unwrap().contains("2 bursts of 5 jobs"));
}

#[test]
fn lone_runners_take_every_job_with_and_without_a_lagging_replica() {
    let tables = bench("herd --runners 600 --speed 8 --seconds 24 --only lone");
    let cell = |load, figure| tables.cell("a token each", &format!("{DEFAULTS}; {load}"), figure);
    assert_eq!(
        cell("12 runners, a job every 500ms, replica lag 0s", "Jobs"),
        48.0
    );
    assert_eq!(
        cell("2 runners, a job every 4s, replica lag 50ms", "Jobs"),
        6.0
    );
}

fn every_job_of_a_listed_fleet_is_taken_and_a_full_runners_jobs_overflow() {
    let tables = bench("herd --runners 100 --speed 15 --pods 1 --only sets,spread,overflow");
    let row = format!("{DEFAULTS}; 1 pod");
    assert_eq!(tables.cell("in one set", &row, "Jobs"), 240.0);
    assert!(tables.cell("10 jobs at", &row, "Most for one runner") >= 5.0);
    let row = format!("{DEFAULTS}; simulated; is full");
    assert_eq!(
        tables.cell("a delay", &row, "To the delayed half, %"),
        100.0
    );
}

#[test]
fn a_runner_whose_only_worker_polls_a_busy_token_takes_its_own_jobs() {
    let tables = bench("herd --runners 1000 --speed 8 --seconds 26 --only workers");
    assert_eq!(tables.cell("only worker", DEFAULTS, "Jobs"), 4.0);
}

#[test]
fn the_adaptive_gate_puts_fewer_searches_ahead_of_a_page_on_a_real_puma() {
    let tables = bench("herd --runners 4000 --speed 2 --only gate-puma --pods 2");
    let cell = |gate, figure| {
        let row = format!("{DEFAULTS}; 2 pods; {gate}");
        tables.cell("real Puma", &row, figure)
    };
    let ahead = |gate| cell(gate, "Searches during a page, median");
    assert!(ahead("adaptive") < ahead("fixed") / 2.0, "{}", tables.0);
    assert_eq!(cell("adaptive", "Searches"), 800.0);
}

#[test]
fn a_users_fleet_is_set_against_a_model_and_charged_for_what_is_put_off() {
    let tables = bench("herd --tokens 2 --managers 20 --jobs-per-second 2 --speed 4 --out fleet");
    let cell = |row, figure| tables.cell("40 managers on 2 tokens", row, figure);
    assert_eq!(cell("Model of Workhorse", "Of them put off"), 0.0);
    for row in ["Paddock", "Paddock with an API token"] {
        // One for each job, and at most one a minute of each manager's own.
        let put_off = cell(row, "Of them put off");
        assert!(put_off > 0.0 && put_off <= 40.0, "{}", tables.0);
        assert!(cell(row, "For each job") > 1.0, "{}", tables.0);
        assert!(cell(row, "÷ Workhorse's") < 1.0, "{}", tables.0);
    }
    let page = std::fs::read_to_string(concat!(env!("CARGO_TARGET_TMPDIR"), "/fleet/report.html"));
    for text in [page.unwrap(), tables.0] {
        assert!(text.contains("No Workhorse was run"), "{text}");
    }
}

#[test]
fn an_absurd_fleet_is_refused_before_anything_starts() {
    for (shape, reason) in [
        ("--tokens=0 --jobs-per-second=1", "0 is not in 1.."),
        ("--tokens=9", "--jobs-per-second <RATE>"),
        ("--managers=9", "--tokens <N>"),
        ("--tokens=9 --jobs-per-second=NaN", "a number above 0"),
        ("--tokens=9 --jobs-per-second -1", "a number above 0"),
        ("--tokens=9 --jobs-per-second=1e9", "jobs a second, and"),
        ("--tokens=900 --jobs-per-second=0.01", "too few to measure"),
        (
            "--tokens=9 --jobs-per-second=1 --sets=10",
            "at most --tokens",
        ),
        ("--tokens=9 --jobs-per-second=1 --pods=1,2", "one number"),
        (
            "--tokens=9 --jobs-per-second=1 --only=lone",
            "cannot be used",
        ),
        (
            "--tokens=999 --jobs-per-second=1 --managers=999",
            "for each token",
        ),
        ("--tokens=999 --jobs-per-second=99", "ticks a second"),
    ] {
        let mut herd = Command::new(env!("CARGO_BIN_EXE_paddock-bench"));
        let output = herd.arg("herd").args(shape.split(' ')).output().unwrap();
        let message = String::from_utf8_lossy(&output.stderr);
        assert_eq!(output.status.code(), Some(2), "{shape}: {message}");
        assert!(message.contains(reason), "{shape}: {message}");
        assert!(output.stdout.is_empty(), "{shape}");
    }
}
