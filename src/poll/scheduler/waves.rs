//! Telling a new job from the rest of an old one's ticks, in a set of several tokens.
//!
//! One job ticks each token of the set once, one after another. So a token that has had more ticks
//! than the set has had *waves* begins a new one. This only decides how soon a search follows: every
//! tick needs one that began after it.

use std::{collections::VecDeque, time::Duration};

use tokio::time::Instant;

use crate::watch::Token;

/// GitLab may take two seconds over the ticks of one job.
const LONGEST_WAVE: Duration = Duration::from_millis(2500);

#[derive(Default)]
pub struct Waves {
    ended: u64,
    /// When the last began that is over and ticked several tokens.
    pub last_shared: Option<Instant>,
    /// Oldest first.
    open: VecDeque<Wave>,
}

struct Wave {
    began: Instant,
    /// The token that it has ticked, while that is only one.
    only: Option<Token>,
}

impl Waves {
    /// `had` counts the waves that have ticked `token`. Returns whether this tick begins one.
    pub fn on_tick(&mut self, token: &Token, had: &mut u64, now: Instant) -> bool {
        let index = (had.saturating_sub(self.ended) as usize).min(self.open.len());
        *had = self.ended + index as u64 + 1;
        if let Some(wave) = self.open.get_mut(index) {
            wave.only = None;
            return false;
        }
        self.open.push_back(Wave {
            began: now,
            only: Some(token.clone()),
        });
        true
    }

    pub fn next_end(&self) -> Option<Instant> {
        Some(self.open.front()?.began + LONGEST_WAVE)
    }

    /// Ends the waves that are over, and returns the tokens whose tick no other shared.
    pub fn end(&mut self, now: Instant) -> Vec<Token> {
        let mut lone = Vec::new();
        while let Some(wave) = self.open.pop_front_if(|it| it.began + LONGEST_WAVE <= now) {
            self.ended += 1;
            match wave.only {
                Some(token) => lone.push(token),
                None => self.last_shared = Some(wave.began),
            }
        }
        lone
    }
}
