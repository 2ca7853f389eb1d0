//! Entries with small numbers, which are given out again once they are free.

use std::ops::{Index, IndexMut};

use super::Pages;

pub struct Slots<T> {
    slots: Pages<Option<T>>,
    /// The last is used first.
    vacant: Vec<u32>,
}

impl<T> Default for Slots<T> {
    fn default() -> Self {
        Self {
            slots: Pages::default(),
            vacant: Vec::new(),
        }
    }
}

impl<T> Slots<T> {
    pub fn len(&self) -> usize {
        self.slots.len() - self.vacant.len()
    }

    /// Above the number of every entry.
    pub fn end(&self) -> u32 {
        self.slots.len() as u32
    }

    /// The number that the next entry will get.
    pub fn next_number(&self) -> u32 {
        self.vacant.last().copied().unwrap_or(self.end())
    }

    pub fn insert(&mut self, entry: T) -> u32 {
        let number = self.next_number();
        match self.vacant.pop() {
            Some(_) => self.slots[number as usize] = Some(entry),
            None => self.slots.push(Some(entry)),
        }
        number
    }

    pub fn remove(&mut self, number: u32) -> T {
        let entry = self.slots[number as usize].take().expect(VACANT);
        self.vacant.push(number);
        entry
    }

    pub fn contains(&self, number: u32) -> bool {
        number < self.end() && self.slots[number as usize].is_some()
    }

    pub fn numbers(&self) -> impl Iterator<Item = u32> {
        let slots = self.slots.iter().zip(0..);
        slots.filter_map(|(slot, number)| slot.as_ref().and(Some(number)))
    }

    /// Frees the slots above the last entry, and has new entries take the lowest numbers.
    pub fn shrink(&mut self) {
        while self.slots.pop_if(|slot| slot.is_none()).is_some() {}
        let numbers = (0..self.end()).rev();
        self.vacant = numbers.filter(|number| !self.contains(*number)).collect();
    }
}

const VACANT: &str = "a number is not used after its entry is removed";

impl<T> Index<u32> for Slots<T> {
    type Output = T;

    fn index(&self, number: u32) -> &T {
        self.slots[number as usize].as_ref().expect(VACANT)
    }
}

impl<T> IndexMut<u32> for Slots<T> {
    fn index_mut(&mut self, number: u32) -> &mut T {
        self.slots[number as usize].as_mut().expect(VACANT)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_used_again_and_shrinking_keeps_every_entry() {
        let mut slots = Slots::default();
        let numbers = ['a', 'b', 'c', 'd', 'e'].map(|entry| slots.insert(entry));
        assert_eq!(numbers, [0, 1, 2, 3, 4]);
        assert_eq!([0, 1, 4, 3].map(|n| slots.remove(n)), ['a', 'b', 'e', 'd']);
        assert_eq!((slots.len(), slots.next_number()), (1, 3));

        slots.shrink();
        assert!(slots.numbers().eq([2]) && slots.end() == 3);
        assert_eq!(['f', 'g', 'h'].map(|entry| slots.insert(entry)), [0, 1, 3]);
        assert_eq!((slots[2], slots[3]), ('c', 'h'));
    }
}
