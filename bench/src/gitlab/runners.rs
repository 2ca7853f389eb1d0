//! The runners that GitLab knows.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use super::matching::{Demand, Registration, Tag};
use crate::Token;

#[derive(Default)]
pub(super) struct Runners {
    /// Oldest first.
    rows: Vec<(Token, Arc<Registration>)>,
    by_token: HashMap<Token, usize>,
    by_tag: HashMap<Tag, BTreeSet<usize>>,
}

impl Runners {
    /// Adds a runner, or replaces its settings.
    pub fn set(&mut self, token: Token, registration: Arc<Registration>) {
        let row = *self.by_token.entry(token.clone()).or_insert_with(|| {
            self.rows.push((token, registration.clone()));
            self.rows.len() - 1
        });
        for tag in &self.rows[row].1.tags {
            self.by_tag.entry(*tag).or_default().remove(&row);
        }
        for tag in &registration.tags {
            self.by_tag.entry(*tag).or_default().insert(row);
        }
        self.rows[row].1 = registration;
    }

    pub fn get(&self, token: &Token) -> Option<Arc<Registration>> {
        Some(self.rows[*self.by_token.get(token)?].1.clone())
    }

    pub fn all(&self) -> &[(Token, Arc<Registration>)] {
        &self.rows
    }

    pub fn that_take(&self, job: &Demand) -> Vec<Token> {
        let taker =
            |(token, runner): &(Token, Arc<Registration>)| runner.takes(job).then(|| token.clone());
        match job.tags.first() {
            Some(tag) => (self.by_tag.get(tag).into_iter().flatten())
                .filter_map(|row| taker(&self.rows[*row]))
                .collect(),
            None => self.rows.iter().filter_map(taker).collect(),
        }
    }
}
