//! Progress while a case runs.

use std::sync::LazyLock;

use indicatif::{MultiProgress, ProgressBar, ProgressFinish, ProgressStyle};

static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

/// Says something on standard error, above any bars.
pub fn announce(line: &str) {
    BARS.suspend(|| eprintln!("{line}"));
}

/// Names the step on standard error and, on a terminal, keeps a bar of `steps` beneath.
pub fn progress(title: &str, steps: u64) -> ProgressBar {
    announce(title);
    let style = ProgressStyle::with_template("  {elapsed:>3} {bar:20} {pos}/{len}  {wide_msg}");
    BARS.add(ProgressBar::new(steps))
        .with_style(style.expect("the template is valid"))
        .with_finish(ProgressFinish::AndClear)
}
