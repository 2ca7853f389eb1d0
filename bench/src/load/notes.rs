//! The file to which a person or a script adds a line for each thing that it does during a run.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tokio::time::sleep;

use crate::report::{Event, Mark};
use crate::workload::Workload;

const PAUSE: Duration = Duration::from_millis(100);
const LARGEST_FILE: u64 = 1 << 16;
const LONGEST_NOTE: usize = 120;

pub struct Notes {
    path: PathBuf,
    /// The part of the file that has been dealt with.
    seen: String,
    /// A last line with no newline, which counts once it is the same at the next look.
    unfinished: String,
    marks: Vec<Mark>,
}

impl Notes {
    /// Creates the file if need be. The lines that it has already are those of other runs.
    pub fn open(path: PathBuf) -> Result<Self> {
        let mut notes = Self {
            path,
            seen: String::new(),
            unfinished: String::new(),
            marks: Vec::new(),
        };
        let mut open = || {
            if !notes.path.exists() {
                File::create_new(&notes.path)?;
            }
            let file = fs::metadata(&notes.path)?;
            ensure!(
                file.is_file() && file.len() <= LARGEST_FILE / 2,
                "it must be a plain file of at most {} KiB",
                LARGEST_FILE / 2 / 1024
            );
            notes.seen = notes.text()?;
            Ok(())
        };
        open().with_context(|| format!("--marks: cannot use {}", notes.path.display()))?;
        Ok(notes)
    }

    pub async fn run(&mut self, workload: &Workload) -> ! {
        loop {
            self.look(workload.elapsed());
            sleep(PAUSE).await;
        }
    }

    pub fn finish(mut self, at: Duration) -> Vec<Mark> {
        // The second look takes a line that the first found unfinished.
        self.look(at);
        self.look(at);
        self.marks
    }

    fn look(&mut self, at: Duration) {
        // An editor may be replacing the file.
        let Ok(mut text) = self.text() else {
            return;
        };
        let start = if text.starts_with(&self.seen) {
            self.seen.len()
        } else {
            0
        };
        let last_line = text.rfind('\n').map_or(0, |end| end + 1).max(start);
        self.unfinished = match text[last_line..] == self.unfinished {
            true => String::new(),
            false => text.split_off(last_line),
        };
        let new = text[start..].lines();
        let new = new.map(|line| line.trim_start_matches('\u{feff}').trim());
        self.marks
            .extend(new.filter(|line| !line.is_empty()).map(|line| Mark {
                at: at.into(),
                event: Event::Note,
                subject: line.chars().take(LONGEST_NOTE).collect(),
                back_after: None,
            }));
        self.seen = text;
    }

    fn text(&self) -> io::Result<String> {
        let mut bytes = Vec::new();
        let mut file = File::open(&self.path)?.take(LARGEST_FILE);
        file.read_to_end(&mut bytes)?;
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_new_whole_line_is_a_mark_however_the_file_is_written() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("marks");
        fs::write(&path, "old\n").unwrap();
        let mut notes = Notes::open(path.clone()).unwrap();
        for text in [
            "old\non",
            "old\none\r\n\n",
            "old\none\r\n\n",
            "\u{feff}two\n",
        ] {
            fs::write(&path, text).unwrap();
            notes.look(Duration::ZERO);
        }
        let texts: Vec<_> = notes.marks.iter().map(|mark| &mark.subject).collect();
        assert_eq!(texts, ["one", "two"]);
        assert!(Notes::open(dir.path().into()).is_err());
    }

    #[test]
    fn a_last_line_needs_no_newline() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("marks");
        fs::write(&path, "old").unwrap();
        let mut notes = Notes::open(path.clone()).unwrap();
        for (second, text) in (0..).zip(["old", "old\none", "old\none", "old\none\n"]) {
            fs::write(&path, text).unwrap();
            notes.look(Duration::from_secs(second));
        }
        fs::write(&path, "old\none\ntwo").unwrap();
        let marks = notes.finish(Duration::from_secs(9));
        let marks: Vec<_> = marks.iter().map(|it| (&*it.subject, it.at.0)).collect();
        assert_eq!(marks, [("one", 2.0), ("two", 9.0)]);
    }
}
