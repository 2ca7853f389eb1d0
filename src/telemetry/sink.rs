//! The buffer between those who log and an output that may block.

use std::{
    collections::VecDeque,
    io::{self, ErrorKind, Write},
    os::fd::AsFd,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    thread,
    time::Duration,
};

use parking_lot::{Condvar, Mutex, MutexGuard};
use rustix::event::{PollFd, PollFlags, poll};

use crate::memory::{Budget, Charge};

/// Enough for the access lines of a drain of some 30,000 polls.
const MOST_BYTES: usize = 16 * 1024 * 1024;
/// Lines wait and are written in blocks of this size, so an essential one waits for one at most.
const BLOCK: usize = 64 * 1024;
/// The writer's pause when it has caught up, in which lines gather without waking it.
const GATHER: Duration = Duration::from_millis(5);

/// A line that finds its share of the buffer full is dropped and counted.
#[derive(Clone, Copy, PartialEq)]
pub enum Priority {
    Ordinary,
    /// Waits apart from ordinary lines, and is written ahead of them.
    Essential,
    /// The same, and half of that buffer is kept for it.
    Critical,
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
    essential: Queue,
    ordinary: Queue,
    is_writing: bool,
    /// `None` until the process has a budget.
    memory: Option<Charge>,
}

#[derive(Default)]
struct Queue {
    /// Each holds whole lines.
    blocks: VecDeque<Vec<u8>>,
    bytes: usize,
}

impl Queue {
    fn push(&mut self, line: &[u8]) {
        let has_space = |block: &&mut Vec<u8>| block.len() + line.len() <= BLOCK;
        if let Some(block) = self.blocks.back_mut().filter(has_space) {
            return block.extend_from_slice(line);
        }
        let mut block = Vec::with_capacity(BLOCK.max(line.len()));
        block.extend_from_slice(line);
        self.bytes += block.capacity();
        self.blocks.push_back(block);
    }

    fn pop(&mut self) -> Option<Vec<u8>> {
        let block = self.blocks.pop_front()?;
        self.bytes -= block.capacity();
        Some(block)
    }
}

impl Backlog {
    fn is_empty(&self) -> bool {
        self.essential.blocks.is_empty() && self.ordinary.blocks.is_empty()
    }

    /// Together the queues take under 5% of the limit. That fits between the two ceilings, so a
    /// blocked output cannot keep a job from being passed on.
    fn try_push(&mut self, line: &[u8], priority: Priority) -> bool {
        let limit = self.memory.as_ref().map_or(usize::MAX, Charge::limit);
        let share = MOST_BYTES.min(limit / 32);
        let (queue, share) = match priority {
            Priority::Ordinary => (&mut self.ordinary, share),
            Priority::Essential => (&mut self.essential, share / 4),
            Priority::Critical => (&mut self.essential, share / 2),
        };
        let fits = queue.bytes <= share;
        if fits {
            queue.push(line);
            self.count();
        }
        fits
    }

    fn pop(&mut self) -> Option<Vec<u8>> {
        let block = self.essential.pop().or_else(|| self.ordinary.pop());
        self.count();
        block
    }

    /// The block in which lines gather while the output keeps up belongs to the program.
    fn count(&mut self) {
        if let Some(memory) = &mut self.memory {
            memory.resize((self.essential.bytes + self.ordinary.bytes).saturating_sub(BLOCK));
        }
    }
}

impl Sink {
    pub fn start(output: impl Write + AsFd + Send + 'static) -> io::Result<Arc<Self>> {
        let sink = Arc::new(Self::default());
        let writer = sink.clone();
        thread::Builder::new()
            .name("log".into())
            .spawn(move || writer.write_to(output))?;
        Ok(sink)
    }

    /// Counts waiting lines against `budget`, and keeps them to a share of its limit.
    pub fn count_in(&self, budget: &Arc<Budget>) {
        self.backlog.lock().memory = Some(budget.nothing());
    }

    /// Never waits for the output.
    pub fn push(&self, line: &[u8], priority: Priority) {
        if !self.backlog.lock().try_push(line, priority) {
            self.dropped.fetch_add(1, Relaxed);
        }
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

    fn write_to(&self, mut output: impl Write + AsFd) {
        // A failure, such as a full disk, has left half a line, which the next must not join.
        let mut is_torn = false;
        loop {
            let block = self.next_block();
            is_torn = is_torn && write_patiently(&mut output, b"\n") == 0;
            let written = match is_torn {
                true => 0,
                false => write_patiently(&mut output, &block),
            };
            let (written, lost) = block.split_at(written);
            is_torn |= written.last().is_some_and(|byte| *byte != b'\n');
            let lost = lost.iter().filter(|byte| **byte == b'\n').count();
            self.dropped.fetch_add(lost as u64, Relaxed);
        }
    }

    fn next_block(&self) -> Vec<u8> {
        let mut backlog = self.backlog.lock();
        backlog.is_writing = false;
        self.emptied.notify_all();
        if backlog.essential.bytes + backlog.ordinary.bytes <= BLOCK {
            MutexGuard::unlocked(&mut backlog, || thread::sleep(GATHER));
        }
        loop {
            if let Some(block) = backlog.pop() {
                backlog.is_writing = true;
                return block;
            }
            self.filled.wait(&mut backlog);
        }
    }
}

/// Writes until the output fails, and says how many bytes it took. Waits for one that is full even
/// if it is non-blocking: that flag is shared with other processes, and is not Paddock's to clear.
fn write_patiently(output: &mut (impl Write + AsFd), bytes: &[u8]) -> usize {
    let mut written = 0;
    while written < bytes.len() {
        match output.write(&bytes[written..]).map_err(|e| e.kind()) {
            Ok(count @ 1..) => written += count,
            Err(ErrorKind::Interrupted) => {}
            Err(ErrorKind::WouldBlock) => {
                let _ = poll(&mut [PollFd::new(output, PollFlags::OUT)], None);
            }
            Ok(0) | Err(_) => break,
        }
    }
    written
}

#[cfg(test)]
mod tests {
    use std::{
        io::{BufRead, BufReader, PipeWriter, Read},
        os::fd::BorrowedFd,
    };

    use rustix::fs::{OFlags, fcntl_setfl};

    use super::*;

    const LIMIT: usize = 64 << 20;

    fn line(text: &str) -> Vec<u8> {
        format!("{text:999}\n").into()
    }

    #[test]
    fn a_blocked_output_holds_a_counted_share_and_each_priority_outlasts_those_below() {
        let (reader, writer) = io::pipe().unwrap();
        let (sink, budget) = (
            Sink::start(writer).unwrap(),
            Budget::new(Some(LIMIT as u64)),
        );
        sink.count_in(&budget);
        for _ in 0..10_000 {
            sink.push(&line("access"), Priority::Ordinary);
        }
        for _ in 0..10_000 {
            sink.push(&line("unanswered"), Priority::Essential);
        }
        sink.push(&line("job 7"), Priority::Critical);
        assert!((LIMIT / 32..LIMIT / 20).contains(&budget.used()));

        let kept = 20_001 - sink.dropped() as usize;
        let lines = BufReader::new(reader).lines().take(kept);
        let lines: Vec<_> = lines.map(|line| line.unwrap().trim().to_owned()).collect();
        assert!(lines.iter().filter(|line| *line == "unanswered").count() > 500);
        let position = lines.iter().position(|line| line == "job 7").unwrap();
        assert!(position < kept / 2, "it waited behind ordinary lines");
        assert_eq!(budget.used(), 0);
    }

    #[test]
    fn a_full_pipe_that_does_not_block_loses_nothing() {
        let (reader, writer) = io::pipe().unwrap();
        fcntl_setfl(&writer, OFlags::NONBLOCK).unwrap();
        let sink = Sink::start(writer).unwrap();
        let lines = (0..1000).map(|number| line(&number.to_string()));
        lines
            .clone()
            .for_each(|l| sink.push(&l, Priority::Ordinary));
        // Returns early only if the writer gives the lines up.
        sink.flush(Duration::from_millis(100));
        assert_eq!(sink.dropped(), 0);
        let mut written = Vec::new();
        reader.take(1_000_000).read_to_end(&mut written).unwrap();
        assert!(written == lines.flatten().collect::<Vec<_>>());
    }

    /// Fails once, when it has taken this many bytes.
    struct Disk(PipeWriter, Option<usize>);

    impl Write for Disk {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            match self.1.take() {
                None => self.0.write(bytes),
                Some(0) => Err(ErrorKind::StorageFull.into()),
                Some(free) => self.0.write(&bytes[..free]).inspect(|_| self.1 = Some(0)),
            }
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }

    impl AsFd for Disk {
        fn as_fd(&self) -> BorrowedFd<'_> {
            self.0.as_fd()
        }
    }

    #[test]
    fn a_line_that_a_full_disk_cut_is_counted_and_does_not_spoil_the_next() {
        let (reader, writer) = io::pipe().unwrap();
        let sink = Sink::start(Disk(writer, Some(6))).unwrap();
        sink.push(b"one\ntwo\n", Priority::Ordinary);
        sink.flush(Duration::from_secs(60));
        sink.push(b"three\n", Priority::Ordinary);
        let lines = BufReader::new(reader).lines().take(3);
        let lines: Vec<_> = lines.map(Result::unwrap).collect();
        assert_eq!(lines, ["one", "tw", "three"]);
        assert_eq!(sink.dropped(), 1);
    }
}
