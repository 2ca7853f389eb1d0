//! The buffer between those who log and an output that may block.

use std::{
    io::Write,
    mem,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    thread,
    time::Duration,
};

use parking_lot::{Condvar, Mutex};

/// Enough for the access lines of a drain of some 30,000 polls.
const CAPACITY: usize = 16 * 1024 * 1024;
/// What a buffer keeps after a burst.
const RESTING_CAPACITY: usize = 256 * 1024;
/// The writer's pause between writes, in which lines gather without waking it.
const GATHER: Duration = Duration::from_millis(5);

#[derive(Clone, Copy, PartialEq)]
pub enum Priority {
    /// Dropped and counted when the buffer is full.
    Ordinary,
    /// Never dropped, and written ahead of ordinary lines that are still waiting.
    Essential,
}

#[derive(Default)]
pub struct Sink {
    backlog: Mutex<Backlog>,
    filled: Condvar,
    emptied: Condvar,
    dropped: AtomicU64,
}

#[derive(Default)]
struct Backlog {
    essential: Vec<u8>,
    ordinary: Vec<u8>,
    is_writing: bool,
}

impl Backlog {
    fn is_empty(&self) -> bool {
        self.essential.is_empty() && self.ordinary.is_empty()
    }
}

impl Sink {
    pub fn start(output: impl Write + Send + 'static) -> std::io::Result<Arc<Self>> {
        let sink = Arc::new(Self::default());
        let writer = sink.clone();
        thread::Builder::new()
            .name("log".into())
            .spawn(move || writer.write_to(output))?;
        Ok(sink)
    }

    /// Never waits for the output.
    pub fn push(&self, line: &[u8], priority: Priority) {
        let mut backlog = self.backlog.lock();
        if priority == Priority::Essential {
            backlog.essential.extend_from_slice(line);
        } else if backlog.ordinary.len() + line.len() <= CAPACITY {
            backlog.ordinary.extend_from_slice(line);
        } else {
            self.dropped.fetch_add(1, Relaxed);
        }
        drop(backlog);
        self.filled.notify_one();
    }

    /// Waits until everything pushed so far is written, but no longer than `patience`.
    pub fn flush(&self, patience: Duration) {
        let is_busy = |backlog: &mut Backlog| backlog.is_writing || !backlog.is_empty();
        self.emptied
            .wait_while_for(&mut self.backlog.lock(), is_busy, patience);
    }

    pub fn dropped(&self) -> u64 {
        self.dropped.load(Relaxed)
    }

    fn write_to(&self, mut output: impl Write) {
        let mut ordinary = Vec::new();
        loop {
            let mut backlog = self.backlog.lock();
            backlog.is_writing = false;
            self.emptied.notify_all();
            self.filled
                .wait_while(&mut backlog, |backlog| backlog.is_empty());
            backlog.is_writing = true;
            let essential = mem::take(&mut backlog.essential);
            mem::swap(&mut backlog.ordinary, &mut ordinary);
            drop(backlog);

            for lines in [&essential, &ordinary] {
                if output.write_all(lines).is_err() {
                    let lost = lines.iter().filter(|byte| **byte == b'\n').count();
                    self.dropped.fetch_add(lost as u64, Relaxed);
                }
            }
            ordinary.clear();
            ordinary.shrink_to(RESTING_CAPACITY);
            thread::sleep(GATHER);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::{self, BufRead, BufReader};

    use super::*;

    #[test]
    fn a_blocked_output_costs_ordinary_lines_but_no_essential_one() {
        let (reader, writer) = io::pipe().unwrap();
        let sink = Sink::start(writer).unwrap();
        let line = format!("{}\n", "x".repeat(1024 * 1024 - 1));
        for _ in 0..40 {
            sink.push(line.as_bytes(), Priority::Ordinary);
        }
        sink.push(b"job 7\n", Priority::Essential);
        sink.flush(Duration::from_millis(1));

        let dropped = sink.dropped() as usize;
        assert!(
            dropped >= 8,
            "two buffers hold 32 lines at most, yet {dropped} were dropped"
        );
        let written = BufReader::new(reader).lines().take(41 - dropped);
        assert_eq!(
            written
                .filter(|line| line.as_ref().unwrap() == "job 7")
                .count(),
            1
        );
    }
}
