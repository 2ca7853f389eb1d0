//! `load --render`: saved runs, shown again or side by side.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use super::{CASE_ID, UNNAMED};
use crate::report::Report;

const FILE: &str = "results.json";

/// Each path is a results file or its directory.
pub fn open(paths: &[PathBuf], out: &Path) -> Result<Report> {
    let file = |path: &PathBuf| match path.is_dir() {
        true => path.join(FILE),
        false => path.clone(),
    };
    let files: Vec<_> = paths.iter().map(file).collect();
    let [first, second] = files.as_slice() else {
        return Report::open(&files[0]);
    };
    Ok(Report::side_by_side(side(first, out)?, side(second, out)?))
}

fn side(file: &Path, out: &Path) -> Result<Report> {
    let mut run = Report::open(file)?;
    ensure!(
        run.cases.len() == 1 && run.cases[0].id == CASE_ID,
        "--render: {} is not the result of one run of `load`",
        file.display()
    );
    let file = fs::canonicalize(file)?;
    ensure!(
        fs::canonicalize(out.join(FILE)).ok().as_ref() != Some(&file),
        "--out: the comparison would replace {}; choose another directory",
        file.display()
    );
    // A run with no name goes by what its file or directory is called.
    let place = match file.ends_with(FILE) {
        true => file.parent().and_then(Path::file_name),
        false => file.file_stem(),
    };
    if let Some(place) = place.filter(|_| run.cases[0].title == UNNAMED) {
        run.cases[0].title = place.display().to_string();
    }
    Ok(run)
}
