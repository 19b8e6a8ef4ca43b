//! What the data say about one factor while the other is held.
//!
//! Let v run over the rows of the held factor. A row a of the free factor meets its data D only through
//! G = Σ w v vᵀ and b = Σ w D v, because its χ² is Σ w D² − 2 a·b + aᵀG a.

use std::ops::Range;

use super::atoms::Element;
use super::observations::{BASE_WEIGHT, Entries, Observations};
use crate::numeric::panel::Panel;

/// Entries summed at a time: few enough to stay in cache, and to keep single-precision sums accurate.
const BATCH: usize = 256;
/// A sum that falls below this share of its base has lost too many bits to cancellation.
const CANCELLED: f32 = 1.0 / 128.0;

/// Adding δ changes the log-likelihood by δ (m − s δ / 2).
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Terms {
    pub s: f32,
    pub m: f32,
}

impl Terms {
    #[inline(always)]
    pub fn gain(self, delta: f32) -> f32 {
        delta * (self.m - self.s * delta / 2.0)
    }

    /// The terms once `delta` has been added.
    #[inline(always)]
    pub fn after(self, delta: f32) -> Self {
        Self { s: self.s, m: self.m - self.s * delta }
    }
}

/// The likelihood, as the moves see it.
pub trait Likelihood {
    fn temperature(&self) -> f32;

    /// Whether the held factor is all zero in this pattern.
    fn is_blind_to(&self, pattern: usize) -> bool;

    /// For an element of pattern k: G[k, k], (b − G a)[k] and G[k, `other`].
    fn moments(&mut self, element: Element, other: usize) -> (f32, f32, f32);

    #[inline(always)]
    fn terms(&mut self, element: Element) -> Terms {
        let (s, m, _) = self.moments(element, element.pattern);
        Terms { s: self.temperature() * s, m: self.temperature() * m }
    }

    /// The terms for mass that passes between two elements.
    #[inline(always)]
    fn transfer_terms(&mut self, to: Element, from: Element) -> Terms {
        let (s_to, m_to, overlap) = self.moments(to, from.pattern);
        let (s_from, m_from, _) = self.moments(from, from.pattern);
        let overlap = if to.row == from.row { overlap } else { 0.0 };
        Terms { s: self.temperature() * (s_to + s_from - 2.0 * overlap), m: self.temperature() * (m_to - m_from) }
    }
}

/// State that follows the factor as its elements change.
pub trait Tally {
    fn add(&mut self, element: Element, delta: f32);
}

/// The data of one side, and the held factor of the other.
pub struct Given<'a> {
    pub observations: &'a Observations,
    held: &'a Panel,
    /// G for a row with no stored entry. Any other row corrects it, so zeros cost nothing.
    base: Panel,
}

/// A thread's working space.
pub struct Scratch {
    weights: [f32; BATCH],
    columns: [u32; BATCH],
}

impl Default for Scratch {
    fn default() -> Self {
        Self { weights: [0.0; BATCH], columns: [0; BATCH] }
    }
}

impl<'a> Given<'a> {
    pub fn new(observations: &'a Observations, held: &'a Panel) -> Self {
        let mut base = Panel::zeros(held.width(), held.width());
        sum_every_column(held, Entries::default(), 0..held.width(), &mut Scratch::default(), base.padded_mut());
        Self { observations, held, base }
    }

    #[inline(always)]
    pub fn n_patterns(&self) -> usize {
        self.held.width()
    }

    #[inline(always)]
    pub fn is_blind_to(&self, pattern: usize) -> bool {
        self.base.row(pattern)[pattern] == 0.0
    }

    /// Writes a row's b.
    #[inline(always)]
    pub fn projection(&self, row: usize, scratch: &mut Scratch, out: &mut [f32]) {
        let entries = self.observations.stored(row);
        out.fill(0.0);
        for (batch, columns) in entries.columns.chunks(BATCH).enumerate() {
            let weights = &mut scratch.weights[..columns.len()];
            entries.map_into(batch * BATCH, weights, |value, weight| weight * value);
            self.held.add_weighted_sum(columns, weights, out);
        }
    }

    /// Writes rows `patterns` of a row's G: either one of them, or all.
    #[inline(always)]
    pub fn gram(&self, row: usize, patterns: Range<usize>, scratch: &mut Scratch, out: &mut [f32]) {
        let (entries, stride) = (self.observations.reweighted(row), self.held.stride());
        if 2 * entries.columns.len() <= self.held.n_rows() {
            let base = &self.base.padded()[patterns.start * stride..patterns.end * stride];
            out.copy_from_slice(base);
            for (batch, columns) in entries.columns.chunks(BATCH).enumerate() {
                let weights = &mut scratch.weights[..columns.len()];
                entries.map_into(batch * BATCH, weights, |_, weight| weight - BASE_WEIGHT);
                self.held.add_gram(columns, weights, patterns.clone(), out);
            }
            if (patterns.start..out.len()).step_by(stride + 1).all(|index| out[index] >= CANCELLED * base[index]) {
                return self.held.finish_gram(out);
            }
        }
        sum_every_column(self.held, entries, patterns, scratch, out);
    }
}

/// [`Given::gram`] with no subtraction, at the cost of visiting the zeros too.
#[inline(always)]
fn sum_every_column(held: &Panel, reweighted: Entries, patterns: Range<usize>, scratch: &mut Scratch, out: &mut [f32]) {
    out.fill(0.0);
    let mut next = 0;
    for start in (0..held.n_rows()).step_by(BATCH) {
        let length = BATCH.min(held.n_rows() - start);
        let (columns, weights) = (&mut scratch.columns[..length], &mut scratch.weights[..length]);
        for (offset, (column, weight)) in columns.iter_mut().zip(&mut *weights).enumerate() {
            (*column, *weight) = ((start + offset) as u32, BASE_WEIGHT);
        }
        while let Some(weight) = reweighted.columns.get(next).and_then(|&c| weights.get_mut(c as usize - start)) {
            *weight = reweighted.weight(next);
            next += 1;
        }
        held.add_gram(columns, weights, patterns.clone(), out);
    }
    held.finish_gram(out);
}

#[cfg(test)]
mod tests;
