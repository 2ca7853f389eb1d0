//! What GitLab has told each manager, and for how long managers go without the search that they
//! are owed. A real GitLab keeps only the time of the last contact.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use crate::{Manager, SystemId, Token};

/// A spell runs from a tick that leaves a manager stale until a search of its own finds no job.
#[derive(Clone, Debug, Default)]
pub struct Spells {
    /// How many have ended, by their length to a hundredth of a second.
    pub ended: BTreeMap<Duration, u64>,
    /// The length so far of each that has not.
    pub open: Vec<Duration>,
}

#[derive(Default)]
pub(super) struct Contacts {
    managers: HashMap<Token, HashMap<SystemId, Contact>>,
    ended: BTreeMap<Duration, u64>,
}

struct Contact {
    at: Instant,
    /// The value in the last 204.
    last_update: Option<String>,
    stale_since: Option<Instant>,
}

impl Contacts {
    pub fn heard_from(&mut self, manager: &Manager) {
        let at = Instant::now();
        let first = Contact {
            at,
            last_update: None,
            stale_since: None,
        };
        let managers = self.managers.entry(manager.token.clone()).or_default();
        let contact = managers.entry(manager.system_id.clone());
        contact.or_insert(first).at = at;
    }

    pub fn on_tick(&mut self, token: &Token, now: Instant) {
        let managers = self.managers.get_mut(token).into_iter();
        for contact in managers.flat_map(HashMap::values_mut) {
            contact.stale_since.get_or_insert(now);
        }
    }

    /// A search has found no job. `told` is the value in its 204, if that was the answer, and
    /// `stale_again` is when the manager's next spell began, if one has.
    pub fn on_no_job(
        &mut self,
        manager: &Manager,
        told: Option<&str>,
        stale_again: Option<Instant>,
    ) {
        let managers = self.managers.get_mut(&manager.token);
        let Some(contact) = managers.and_then(|all| all.get_mut(&manager.system_id)) else {
            return;
        };
        if let Some(told) = told {
            contact.last_update = Some(told.to_owned());
        }
        if let Some(since) = std::mem::replace(&mut contact.stale_since, stale_again) {
            let length = Duration::from_millis(since.elapsed().as_millis() as u64 / 10 * 10);
            *self.ended.entry(length).or_default() += 1;
        }
    }

    pub fn last_contact(&self, manager: &Manager) -> Option<Instant> {
        let managers = self.managers.get(&manager.token)?;
        Some(managers.get(&manager.system_id)?.at)
    }

    pub fn last_updates_told(&self) -> Vec<(Token, Option<String>)> {
        self.all()
            .map(|(token, contact)| (token.clone(), contact.last_update.clone()))
            .collect()
    }

    /// Leaves out the open spells of managers that have been silent for longer than `silence`.
    pub fn spells(&self, silence: Duration) -> Spells {
        let open = self
            .all()
            .filter(|(_, contact)| contact.at.elapsed() <= silence)
            .filter_map(|(_, contact)| Some(contact.stale_since?.elapsed()));
        Spells {
            ended: self.ended.clone(),
            open: open.collect(),
        }
    }

    fn all(&self) -> impl Iterator<Item = (&Token, &Contact)> {
        let managers = self.managers.iter();
        managers.flat_map(|(token, all)| all.values().map(move |contact| (token, contact)))
    }
}
