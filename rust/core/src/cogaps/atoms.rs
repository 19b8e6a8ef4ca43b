//! The atoms of some rows of a factor: points with masses, on a line that has a bin for each element.

use std::ops::Range;

use serde::{Deserialize, Serialize};

/// A position's high bits are its bin.
const BIN_BITS: u32 = 32;
const VACANT: u32 = u32::MAX;

/// An element of a factor. The row is counted from the first that the atoms cover.
#[derive(Clone, Copy, Debug)]
pub struct Element {
    pub row: usize,
    pub pattern: usize,
}

impl PartialEq for Element {
    /// One test for both fields, because a branch on the row alone is hard to predict.
    #[inline(always)]
    fn eq(&self, other: &Self) -> bool {
        (self.row ^ other.row) | (self.pattern ^ other.pattern) == 0
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Atom {
    pub position: u64,
    pub mass: f32,
    /// The slots of its neighbours. The last atom and the first are neighbours.
    pub left: u32,
    pub right: u32,
    /// Kept to save a division in every proposal.
    row: u32,
}

impl Atom {
    #[inline(always)]
    pub fn is_vacant(&self) -> bool {
        self.left == VACANT
    }

    /// The positions that it can take without passing a neighbour, on a line of this `length`.
    #[inline(always)]
    pub fn room(&self, slots: &[Atom], length: u64) -> Range<u64> {
        let (left, right) = (slots[self.left as usize].position, slots[self.right as usize].position);
        (if left < self.position { left + 1 } else { 0 })..(if right > self.position { right } else { length })
    }
}

/// Bins are counted row by row.
#[inline(always)]
pub fn bin_at(position: u64) -> usize {
    (position >> BIN_BITS) as usize
}

/// Atoms live in slots, and are linked in order of position.
///
/// During a sweep slots are only added, one for each birth that is *tried*, and an atom stays in its slot. So which
/// slot a random number picks never depends on how earlier proposals turn out, and they can wait in a queue.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Atoms {
    slots: Vec<Atom>,
    vacated: Vec<u32>,
    count: usize,
    n_rows: usize,
    n_patterns: u32,
}

impl std::ops::Index<u32> for Atoms {
    type Output = Atom;

    #[inline(always)]
    fn index(&self, slot: u32) -> &Atom {
        &self.slots[slot as usize]
    }
}

impl Atoms {
    pub fn new(n_rows: usize, n_patterns: usize) -> Self {
        Self { slots: Vec::new(), vacated: Vec::new(), count: 0, n_rows, n_patterns: n_patterns as u32 }
    }

    /// The number of atoms, without those whose birth is undecided.
    #[inline(always)]
    pub fn count(&self) -> usize {
        self.count
    }

    #[inline(always)]
    pub fn n_slots(&self) -> u32 {
        self.slots.len() as u32
    }

    pub fn n_rows(&self) -> usize {
        self.n_rows
    }

    #[inline(always)]
    pub fn n_bins(&self) -> u64 {
        self.n_rows as u64 * u64::from(self.n_patterns)
    }

    /// The end of the line.
    #[inline(always)]
    pub fn length(&self) -> u64 {
        self.n_bins() << BIN_BITS
    }

    #[inline(always)]
    pub fn is_vacant(&self, slot: u32) -> bool {
        self[slot].is_vacant()
    }

    #[inline(always)]
    pub fn element_at(&self, position: u64) -> Element {
        let bin = (position >> BIN_BITS) as u32;
        Element { row: (bin / self.n_patterns) as usize, pattern: (bin % self.n_patterns) as usize }
    }

    #[inline(always)]
    pub fn element_of(&self, slot: u32) -> Element {
        let Atom { position, row, .. } = self[slot];
        Element { row: row as usize, pattern: ((position >> BIN_BITS) as u32 - row * self.n_patterns) as usize }
    }

    #[inline(always)]
    pub fn room_around(&self, slot: u32) -> Range<u64> {
        self[slot].room(&self.slots, self.length())
    }

    #[inline(always)]
    pub fn set_mass(&mut self, slot: u32, mass: f32) {
        self.slots[slot as usize].mass = mass;
    }

    /// `position` must lie in the atom's [`Self::room_around`].
    #[inline(always)]
    pub fn set_position(&mut self, slot: u32, position: u64) {
        let row = self.element_at(position).row as u32;
        let atom = &mut self.slots[slot as usize];
        (atom.position, atom.row) = (position, row);
    }

    /// For changing masses, and positions within a bin.
    #[inline(always)]
    pub fn slots_mut(&mut self) -> &mut [Atom] {
        &mut self.slots
    }

    /// Takes the next slot for a birth, which [`Self::admit`] or [`Self::vacate`] must then settle.
    pub fn reserve(&mut self, position: u64) {
        if self.slots.len() == self.slots.capacity() {
            // Atoms are much of the chain's memory, so grow by an eighth rather than double.
            self.slots.reserve_exact(self.slots.len() / 8 + 16);
        }
        let (slot, row) = (self.n_slots(), self.element_at(position).row as u32);
        self.slots.push(Atom { position, mass: 0.0, left: slot, right: slot, row });
    }

    /// Puts a reserved atom on the line, unless another has its very position.
    pub fn admit(&mut self, slot: u32, mass: f32) -> bool {
        if let Some(left) = self.left_neighbour_for(slot) {
            if self[left].position == self[slot].position {
                self.vacate(slot);
                return false;
            }
            let right = self[left].right;
            self.link(left, slot);
            self.link(slot, right);
        }
        self.set_mass(slot, mass);
        self.count += 1;
        true
    }

    pub fn remove(&mut self, slot: u32) {
        self.link(self[slot].left, self[slot].right);
        self.vacate(slot);
        self.count -= 1;
    }

    pub fn vacate(&mut self, slot: u32) {
        self.slots[slot as usize].left = VACANT;
        self.vacated.push(slot);
    }

    /// Closes the vacant slots. Only between sweeps, as it moves atoms to other slots.
    pub fn compact(&mut self) {
        self.vacated.sort_unstable();
        while let Some(slot) = self.vacated.pop() {
            self.slots.swap_remove(slot as usize);
            let old = self.n_slots();
            if slot != old {
                let renamed = |neighbour| if neighbour == old { slot } else { neighbour };
                let (left, right) = (renamed(self[slot].left), renamed(self[slot].right));
                self.link(left, slot);
                self.link(slot, right);
            }
        }
    }

    /// Sets each element of the padded `rows` to the sum of its atoms, which must be compact.
    pub fn write_factor(&self, rows: &mut [f32]) {
        let stride = rows.len() / self.n_rows;
        rows.fill(0.0);
        for slot in 0..self.n_slots() {
            let Element { row, pattern } = self.element_of(slot);
            rows[row * stride + pattern] += self[slot].mass;
        }
    }

    fn link(&mut self, left: u32, right: u32) {
        self.slots[left as usize].right = right;
        self.slots[right as usize].left = left;
    }

    /// Jump and walk: from the nearest of some atoms, step right. Births are too rare to repay an ordered index.
    fn left_neighbour_for(&self, slot: u32) -> Option<u32> {
        let distance = |other: u32| self[slot].position.wrapping_sub(self[other].position);
        // Births are settled in order, so an earlier slot is either vacant or on the line.
        let sample = (0..slot).filter(|&other| !self.is_vacant(other)).take(3 * self.count.isqrt());
        let mut left = sample.min_by_key(|&other| distance(other))?;
        while distance(self[left].right) < distance(left) {
            left = self[left].right;
        }
        Some(left)
    }
}

#[cfg(test)]
mod tests;
