//! A vector whose entries never move.

use std::ops::{Index, IndexMut};

const PAGE: usize = 1024;

pub struct Pages<T> {
    /// All but the last are full, and none is empty.
    pages: Vec<Vec<T>>,
}

impl<T> Default for Pages<T> {
    fn default() -> Self {
        Self { pages: Vec::new() }
    }
}

impl<T> Pages<T> {
    pub fn len(&self) -> usize {
        let length = |last: &Vec<T>| (self.pages.len() - 1) * PAGE + last.len();
        self.pages.last().map_or(0, length)
    }

    pub fn push(&mut self, entry: T) {
        match self.pages.last_mut() {
            Some(last) if last.len() < PAGE => last.push(entry),
            _ => self.pages.push_mut(Vec::with_capacity(PAGE)).push(entry),
        }
    }

    pub fn pop_if(&mut self, is_unwanted: impl FnOnce(&mut T) -> bool) -> Option<T> {
        let entry = self.pages.last_mut()?.pop_if(is_unwanted);
        self.pages.pop_if(|last| last.is_empty());
        entry
    }

    /// The entries, about a thousand at a time. `None` past the last.
    pub fn page(&self, number: usize) -> Option<&[T]> {
        self.pages.get(number).map(Vec::as_slice)
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.pages.iter().flatten()
    }
}

impl<T> Index<usize> for Pages<T> {
    type Output = T;

    fn index(&self, index: usize) -> &T {
        &self.pages[index / PAGE][index % PAGE]
    }
}

impl<T> IndexMut<usize> for Pages<T> {
    fn index_mut(&mut self, index: usize) -> &mut T {
        &mut self.pages[index / PAGE][index % PAGE]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_stays_where_it_is_while_pages_come_and_go() {
        let mut pages = Pages::default();
        pages.push(0);
        let first = &raw const pages[0];
        (1..3 * PAGE).for_each(|number| pages.push(number));
        assert!(pages.iter().copied().eq(0..3 * PAGE));

        while pages.pop_if(|number| *number >= PAGE).is_some() {}
        assert_eq!((pages.len(), pages.page(1)), (PAGE, None));
        pages.push(7);
        assert_eq!((pages[PAGE], &raw const pages[0]), (7, first));
    }
}
