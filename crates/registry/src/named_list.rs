//! A list that keeps its order, and in which each name is taken once.

use std::collections::HashMap;

/// Records in registration order, of which the first with each name wins.
#[derive(Debug, Clone)]
pub(crate) struct NamedList<T> {
    records: Vec<T>,
    positions: HashMap<String, usize>,
}

impl<T> NamedList<T> {
    pub(crate) fn as_slice(&self) -> &[T] {
        &self.records
    }

    pub(crate) fn get(&self, name: &str) -> Option<&T> {
        Some(&self.records[*self.positions.get(name)?])
    }

    pub(crate) fn get_mut(&mut self, name: &str) -> Option<&mut T> {
        Some(&mut self.records[*self.positions.get(name)?])
    }

    /// Tells whether the name was free.
    pub(crate) fn insert(&mut self, name: &str, record: T) -> bool {
        let is_free = !self.positions.contains_key(name);
        if is_free {
            self.positions.insert(name.to_owned(), self.records.len());
            self.records.push(record);
        }
        is_free
    }

    /// Appends the records of `other` whose names are free.
    pub(crate) fn absorb(&mut self, other: &Self)
    where
        T: Clone,
    {
        let mut names: Vec<_> = other.positions.iter().collect();
        names.sort_unstable_by_key(|&(_, position)| position);
        for (name, &position) in names {
            self.insert(name, other.records[position].clone());
        }
    }
}

impl<T> Default for NamedList<T> {
    fn default() -> Self {
        Self {
            records: Vec::new(),
            positions: HashMap::new(),
        }
    }
}
