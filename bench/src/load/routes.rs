//! A mistyped URL must not send thousands of made-up tokens to a real GitLab.

use anyhow::{Context, Result, ensure};
use hyper::header::HeaderValue;

use crate::Token;
use crate::fleet::poll_request;
use crate::gitlab::{INSTANCE_HEADER, Stats};
use crate::net::{self, Client, Target, full};
use crate::wait::PATIENCE;
use crate::workload::Routes;

/// Proves that the URLs lead to the simulated GitLab, and returns what it has counted so far.
pub async fn verified(target: Target, control: Option<Target>) -> Result<(Routes, Stats)> {
    let Some(control) = control else {
        let cure = "; if it serves only polls, name that GitLab with --control";
        let (stats, _) = stats_from("--target", &target, cure).await?;
        return Ok((Routes::all_through(target.clone(), target), stats));
    };
    let (stats, expected) = stats_from("--control", &control, "").await?;

    // No GitLab knows this token, so wherever the poll ends up, it takes no job.
    let nobody = Token::from("paddock-bench-probe").into();
    let mut client = Client::new(target.clone(), PATIENCE);
    let answer = client
        .send(poll_request(&client, &nobody, None)?.map(full))
        .await;
    let answer = answer.with_context(|| format!("--target: a poll to {target}"))?;
    let instance = answer.headers().get(INSTANCE_HEADER);
    ensure!(
        instance.is_some() && instance == expected.as_ref(),
        "--target: polls to {target} do not reach the `paddock-bench gitlab` at --control: \
         one with a made-up token got {} from something else",
        answer.status()
    );
    let routes = Routes {
        polls: target,
        others: None,
        control,
    };
    Ok((routes, stats))
}

/// Also returns the name of the simulation that answered.
async fn stats_from(flag: &str, url: &Target, cure: &str) -> Result<(Stats, Option<HeaderValue>)> {
    let response = net::get(url.clone(), "/-/sim/stats").await?;
    let stats = serde_json::from_slice(response.body()).ok();
    let stats = stats.with_context(|| {
        format!(
            "{flag}: {url} does not lead to `paddock-bench gitlab`: /-/sim/stats answered {}{cure}",
            response.status()
        )
    })?;
    Ok((stats, response.headers().get(INSTANCE_HEADER).cloned()))
}
