//! Faster-than-life time, for scenarios that would otherwise take many minutes.

use std::fmt;
use std::time::Duration;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::Args)]
pub struct Speed {
    /// Divide every interval by this: the scenario's, the runners' and Paddock's
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..=500))]
    speed: u32,
}

impl Speed {
    pub const TRUE: Self = Self::times(1);

    pub const fn times(speed: u32) -> Self {
        Self { speed }
    }

    pub fn scale(self, duration: Duration) -> Duration {
        duration / self.speed
    }

    pub fn seconds(self, seconds: u64) -> Duration {
        self.scale(Duration::from_secs(seconds))
    }

    /// How long `real` would have lasted at true speed.
    pub fn true_seconds(self, real: Duration) -> f64 {
        (real * self.speed).as_secs_f64()
    }

    pub fn true_millis(self, real: Duration) -> f64 {
        self.true_seconds(real) * 1e3
    }

    pub fn poll_duration(self) -> Duration {
        self.seconds(50)
    }

    pub fn check_interval(self) -> Duration {
        self.seconds(3)
    }

    pub fn share_searches(self) -> Duration {
        self.seconds(60)
    }

    pub fn linger(self) -> Duration {
        self.seconds(10)
    }

    /// Paddock's default intervals at this speed. Its timeouts stay, since Redis is no faster.
    pub fn paddock_config(self) -> String {
        if self == Self::TRUE {
            return String::new();
        }
        let intervals = [
            ("drain.delay", self.seconds(5)),
            ("poll.duration", self.poll_duration()),
            ("poll.outage_hold", self.seconds(10)),
            ("redis.linger", self.linger()),
            ("redis.max_gap", self.seconds(5)),
            ("redis.ping_interval", self.seconds(3)),
            ("redis.reread_interval", self.seconds(30)),
        ];
        let line = |(key, value): (_, Duration)| format!("{key} = '{}ms'\n", value.as_millis());
        intervals.map(line).concat()
    }
}

impl fmt::Display for Speed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.speed {
            1 => f.write_str("in true time"),
            speed => write!(f, "run {speed} times as fast and given in true time"),
        }
    }
}
