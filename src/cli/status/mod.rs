//! `paddock status`: asks each pod how it is doing, and shows the deployment on one screen.

mod deployment;
mod problems;
mod text;

use std::process::ExitCode;

use clap::Args;

use self::deployment::{Answered, Deployment};
use super::{
    pods::Pods,
    terminal::{print, print_json},
};

const PROBLEM: u8 = 1;
const NO_ANSWER: u8 = 3;

#[derive(Args)]
#[command(
    after_help = "Exits with 0 if nothing is wrong, 1 on a problem, 2 on a mistake in the \
                        command, and 3 if no pod answered."
)]
pub struct Options {
    #[command(flatten)]
    pods: Pods,

    /// Print JSON, with every pod and set
    #[arg(long)]
    json: bool,
}

pub fn run(options: Options) -> anyhow::Result<ExitCode> {
    let (answered, silent) = options.pods.ask(async |mut pod| {
        Ok(Answered {
            address: pod.address.to_string(),
            status: pod.get("/status").await?,
        })
    })?;
    let mut deployment = Deployment::new(answered, silent);
    let problems = problems::find(&deployment);
    problems::put_first(&mut deployment.pods, &problems);
    match options.json {
        true => print_json(&problems::Verdict {
            ok: problems.is_empty(),
            problems: &problems,
            deployment: &deployment,
        })?,
        false => print(&text::render(&deployment, &problems)),
    }
    Ok(match (deployment.pods.is_empty(), problems.is_empty()) {
        (true, _) => NO_ANSWER.into(),
        (_, false) => PROBLEM.into(),
        _ => ExitCode::SUCCESS,
    })
}
