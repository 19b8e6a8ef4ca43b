//! What the data say about one factor while the other is held.
//!
//! Let v run over the rows of the held factor. A row a of the free factor meets its data D only through
//! G = Σ w v vᵀ and b = Σ w D v, because its χ² is Σ w D² − 2 a·b + aᵀG a.

use std::ops::Range;

use super::observations::{BASE_WEIGHT, Entries, Observations};
use crate::Result;
use crate::cogaps::atoms::Element;
use crate::numeric::gram::Sums;
use crate::numeric::panel::{Panel, add_multiple};
use crate::runtime::Monitor;

/// Half of a typical second-level cache.
const CACHED_BYTES: usize = 1 << 19;
/// A sum that falls below this share of its base has lost too many bits to cancellation.
const CANCELLED: f32 = 1.0 / 128.0;

/// Adding δ changes the log-likelihood by δ (m − s δ / 2).
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Parabola {
    pub s: f32,
    pub m: f32,
}

impl Parabola {
    #[inline(always)]
    pub fn gain(self, delta: f32) -> f32 {
        delta * (self.m - self.s * delta / 2.0)
    }

    /// The parabola once `delta` has been added.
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
    fn parabola(&mut self, element: Element) -> Parabola {
        let (s, m, _) = self.moments(element, element.pattern);
        Parabola { s: self.temperature() * s, m: self.temperature() * m }
    }

    /// The parabola for mass that passes between two elements.
    #[inline(always)]
    fn transfer_parabola(&mut self, to: Element, from: Element) -> Parabola {
        let (s_to, m_to, overlap) = self.moments(to, from.pattern);
        let (s_from, m_from, _) = self.moments(from, from.pattern);
        let overlap = if to.row == from.row { overlap } else { 0.0 };
        Parabola { s: self.temperature() * (s_to + s_from - 2.0 * overlap), m: self.temperature() * (m_to - m_from) }
    }
}

/// State that follows the factor as its elements change.
pub trait Tally {
    fn add(&mut self, element: Element, delta: f32);
}

/// The data of one side, and the held factor of the other.
pub struct Conditional<'a> {
    pub observations: &'a Observations,
    held: &'a Panel,
    /// G for a row with no stored entry. Any other row corrects it, so zeros cost nothing.
    base: Panel,
}

impl<'a> Conditional<'a> {
    pub fn new(observations: &'a Observations, held: &'a Panel) -> Self {
        let [mut base, mut unused] = [held.width(), 1].map(|height| Panel::zeros(height, held.width()));
        add_zeros(held, &[], &mut Sums::Both(base.padded_mut(), unused.padded_mut()));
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
    pub fn projection(&self, row: usize, out: &mut [f32]) {
        out.fill(0.0);
        self.held.add_sums(self.observations.stored(row), &mut Sums::Vector(out));
    }

    /// Writes one row of a row's G.
    pub fn gram_row(&self, row: usize, pattern: usize, out: &mut [f32]) {
        let (entries, base) = (self.observations.reweighted(row), self.base.row(pattern));
        if self.is_sparse(entries) {
            out.copy_from_slice(base);
            self.held.add_sums(entries.less(BASE_WEIGHT), &mut Sums::GramRow(pattern, out));
            if out[pattern] >= CANCELLED * base[pattern] {
                return;
            }
        }
        out.fill(0.0);
        self.held.add_sums(entries, &mut Sums::GramRow(pattern, out));
        self.add_the_rest(entries, &mut Sums::GramRow(pattern, out));
    }

    /// Rows are read in this many pieces, each of which visits a stretch of the held factor that fits in cache.
    pub fn n_pieces(&self) -> usize {
        size_of_val(self.held.padded()).div_ceil(CACHED_BYTES)
    }

    /// Writes G (K rows of `grams`) and b (one of `projections`) for each of `rows`.
    #[inline(always)]
    pub fn write_sums(
        &self,
        rows: Range<usize>,
        grams: &mut Panel,
        projections: &mut Panel,
        monitor: &Monitor,
    ) -> Result<()> {
        let (k, base, n_pieces) = (self.n_patterns(), self.base.padded(), self.n_pieces());
        grams.padded_mut().fill(0.0);
        projections.padded_mut().fill(0.0);
        for piece in 0..n_pieces {
            for (index, row) in rows.clone().enumerate() {
                monitor.check()?;
                let (gram, projection) = (grams.rows_mut(index * k..(index + 1) * k), projections.row_mut(index));
                let (reweighted, others) = (self.observations.reweighted(row), self.observations.at_base_weight(row));
                let discount = if self.is_sparse(reweighted) { BASE_WEIGHT } else { 0.0 };
                self.held.add_sums(reweighted.piece(piece, n_pieces).less(discount), &mut Sums::Both(gram, projection));
                self.held.add_sums(others.piece(piece, n_pieces), &mut Sums::Vector(projection));
            }
        }
        for (index, row) in rows.enumerate() {
            let (gram, projection) = (grams.rows_mut(index * k..(index + 1) * k), projections.row_mut(index));
            let reweighted = self.observations.reweighted(row);
            if self.is_sparse(reweighted) {
                add_multiple(gram, 1.0, base);
                if (0..gram.len()).step_by(projection.len() + 1).all(|i| gram[i] >= CANCELLED * base[i]) {
                    continue;
                }
                monitor.check()?;
                gram.fill(0.0);
                self.held.add_sums(reweighted, &mut Sums::Both(gram, Panel::zeros(1, k).padded_mut()));
            }
            self.add_the_rest(reweighted, &mut Sums::Both(gram, projection));
        }
        Ok(())
    }

    /// Whether correcting the base is likely to leave enough bits.
    #[inline(always)]
    fn is_sparse(&self, reweighted: Entries) -> bool {
        8 * reweighted.columns.len() <= 7 * self.observations.n_columns()
    }

    /// Completes a sum over `reweighted` with no subtraction, at the cost of visiting the other columns.
    #[inline(always)]
    fn add_the_rest(&self, reweighted: Entries, sums: &mut Sums) {
        if reweighted.columns.len() < self.observations.n_columns() {
            add_zeros(self.held, reweighted.columns, sums);
        }
    }
}

/// Adds every column but the ascending `skipped`, as if it held a zero.
fn add_zeros(held: &Panel, mut skipped: &[u32], sums: &mut Sums) {
    const CHUNK: usize = 512;
    for start in (0..held.n_rows()).step_by(CHUNK) {
        let end = held.n_rows().min(start + CHUNK);
        let (mut is_kept, mut columns, mut count) = ([true; CHUNK], [0; CHUNK], 0);
        let skipped_here;
        (skipped_here, skipped) = skipped.split_at(skipped.partition_point(|&column| (column as usize) < end));
        skipped_here.iter().for_each(|&column| is_kept[column as usize - start] = false);
        for (column, is_kept) in (start..end).zip(is_kept) {
            columns[count] = column as u32;
            count += usize::from(is_kept);
        }
        held.add_sums(Entries::new(&columns[..count], &[0.0; CHUNK], None), sums);
    }
}

#[cfg(test)]
mod tests;
