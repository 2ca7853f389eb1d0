//! From a key's hash to the number of its entry, which is kept elsewhere.

use hashbrown::HashTable;

/// Each doubles by itself.
const PARTS: usize = 64;

pub struct Lookup {
    parts: Vec<HashTable<Link>>,
}

/// It holds the hash, so that a part grows without reading any entry.
#[derive(Clone, Copy, PartialEq)]
struct Link {
    hash: u32,
    number: u32,
}

/// hashbrown uses both ends of a hash.
fn widen(hash: u32) -> u64 {
    u64::from(hash) << 32 | u64::from(hash)
}

/// From the bits in the middle, which hashbrown leaves unused.
fn part_of(hash: u32) -> usize {
    (hash >> 19) as usize % PARTS
}

impl Default for Lookup {
    fn default() -> Self {
        Self {
            parts: vec![HashTable::new(); PARTS],
        }
    }
}

impl Lookup {
    pub fn find(&self, hash: u32, has_key: impl Fn(u32) -> bool) -> Option<u32> {
        let is_wanted = |link: &Link| link.hash == hash && has_key(link.number);
        let link = self.parts[part_of(hash)].find(widen(hash), is_wanted)?;
        Some(link.number)
    }

    pub fn insert(&mut self, hash: u32, number: u32) {
        let part = &mut self.parts[part_of(hash)];
        part.insert_unique(widen(hash), Link { hash, number }, |link| widen(link.hash));
    }

    /// Gives back the memory of a past crowd as it goes.
    pub fn remove(&mut self, hash: u32, number: u32) {
        let part = &mut self.parts[part_of(hash)];
        if let Ok(link) = part.find_entry(widen(hash), |link| *link == Link { hash, number }) {
            link.remove();
        }
        if part.capacity() > 8 * part.len().max(8) {
            part.shrink_to(2 * part.len(), |link| widen(link.hash));
        }
    }

    #[cfg(test)]
    pub fn len(&self) -> usize {
        self.parts.iter().map(HashTable::len).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn entries_with_one_hash_stay_apart_and_a_crowd_leaves_little_behind() {
        let hash = |number: u32| (number / 2).wrapping_mul(0x9e37_79b9);
        let mut lookup = Lookup::default();
        (0..20_000).for_each(|number| lookup.insert(hash(number), number));
        assert!(lookup.parts.iter().all(|part| part.len() < 20_000 / 32));

        (1..20_000).for_each(|number| lookup.remove(hash(number), number));
        let found = [0, 1, 2].map(|number| lookup.find(hash(number), |other| other == number));
        assert_eq!(found, [Some(0), None, None]);
        assert!(lookup.parts.iter().all(|part| part.capacity() <= 64));
    }
}
