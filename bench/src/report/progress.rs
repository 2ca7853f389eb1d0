//! Progress while a case runs.

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// Names the step on standard error and, on a terminal, keeps a bar of `steps` beneath.
pub fn progress(title: &str, steps: u64) -> ProgressBar {
    eprintln!("{title}");
    let style = ProgressStyle::with_template("  {elapsed:>3} {bar:20} {pos}/{len}  {wide_msg}");
    ProgressBar::new(steps)
        .with_style(style.expect("the template is valid"))
        .with_finish(ProgressFinish::AndClear)
}
