//! G and h = b − G a for the rows of some blocks. With these, a proposal costs O(K).

use super::source::Source;
use crate::Result;
use crate::cogaps::atoms::Element;
use crate::cogaps::normal::likelihood::{Likelihood, Parabola, Tally};
use crate::numeric::panel::{Panel, add_multiple, dot};
use crate::runtime::Monitor;

pub struct Cache<'a> {
    source: &'a dyn Source,
    grams: Panel,
    projections: Panel,
    residuals: Panel,
    bins: Vec<Bin>,
}

/// What would otherwise be worked out for an element in every proposal.
#[derive(Clone, Copy, Default)]
pub struct Bin {
    /// G's diagonal entry.
    precision: f32,
    pub sd: f32,
    /// Where its row starts among the residuals of its block.
    row_start: u32,
    pattern: u32,
}

impl<'a> Cache<'a> {
    pub fn new(source: &'a dyn Source, n_rows: usize, k: usize) -> Self {
        let [grams, projections, residuals] = [n_rows * k, n_rows, n_rows].map(|height| Panel::zeros(height, k));
        Self { source, grams, projections, residuals, bins: Vec::new() }
    }

    /// `rows` are those of the factor from `first_row` on.
    #[inline(always)]
    pub fn refresh(&mut self, first_row: usize, rows: &[f32], monitor: &Monitor) -> Result<()> {
        let span = first_row..first_row + rows.len() / self.grams.stride();
        self.source.write_sums(span, &mut self.grams, &mut self.projections, monitor)
    }

    /// The likelihood of a block, whose `rows` of the factor start at row `first` of the cache.
    #[inline(always)]
    pub fn block(&mut self, first: usize, rows: &[f32]) -> Cached<'_> {
        let (k, stride) = (self.grams.width(), self.grams.stride());
        let grams = &self.grams.padded()[first * k * stride..][..rows.len() * k];
        self.bins.resize(rows.len() / stride * k, Bin::default());
        for (row, bins) in self.bins.chunks_exact_mut(k).enumerate() {
            for (pattern, bin) in bins.iter_mut().enumerate() {
                let precision = grams[(row * k + pattern) * stride + pattern];
                let (row_start, pattern) = ((row * stride) as u32, pattern as u32);
                *bin = Bin { precision, sd: precision.sqrt().recip(), row_start, pattern };
            }
        }
        let residuals = &mut self.residuals.padded_mut()[..rows.len()];
        residuals.copy_from_slice(&self.projections.padded()[first * stride..][..rows.len()]);
        let (source, bins) = (self.source, &self.bins[..]);
        let mut cached = Cached { source, grams, residuals, bins, k, stride, temperature: 1.0 };
        // Pattern by pattern, so that no step waits for the one before.
        for pattern in 0..k {
            for (row, values) in rows.chunks_exact(stride).enumerate() {
                cached.add(Element { row, pattern }, values[pattern]);
            }
        }
        cached
    }

    /// Σ w D² − χ² over the `rows` of the latest block, which is a·(b + h).
    #[inline(always)]
    pub fn explained(&self, first: usize, rows: &[f32]) -> f64 {
        dot(rows, &self.projections.padded()[first * self.grams.stride()..]) + dot(rows, self.residuals.padded())
    }
}

/// The likelihood during a sweep: a flat view of a [`Cache`], which the compiler can keep in registers.
pub struct Cached<'a> {
    source: &'a dyn Source,
    grams: &'a [f32],
    residuals: &'a mut [f32],
    pub bins: &'a [Bin],
    k: usize,
    pub stride: usize,
    pub temperature: f32,
}

impl Cached<'_> {
    #[inline(always)]
    pub fn reborrow(&mut self) -> Cached<'_> {
        Cached { residuals: self.residuals, ..*self }
    }

    /// The parabola of a bin, at a temperature of 1.
    #[inline(always)]
    pub fn of_bin(&self, bin: usize) -> Parabola {
        let Bin { precision, row_start, pattern, .. } = self.bins[bin];
        Parabola { s: precision, m: self.residuals[(row_start + pattern) as usize] }
    }

    /// The parabola for mass that passes between two bins, at a temperature of 1.
    #[inline(always)]
    pub fn transfer(&self, to: usize, from: usize) -> Parabola {
        let (gaining, losing) = (self.of_bin(to), self.of_bin(from));
        let overlap = self.grams[to * self.stride + self.bins[from].pattern as usize];
        let overlap = if self.bins[to].row_start == self.bins[from].row_start { overlap } else { 0.0 };
        Parabola { s: gaining.s + losing.s - 2.0 * overlap, m: gaining.m - losing.m }
    }

    #[inline(always)]
    pub fn add_to_bin(&mut self, bin: usize, delta: f32) {
        let residuals = &mut self.residuals[self.bins[bin].row_start as usize..][..self.stride];
        add_multiple(residuals, -delta, &self.grams[bin * self.stride..][..self.stride]);
    }
}

impl Likelihood for Cached<'_> {
    #[inline(always)]
    fn temperature(&self) -> f32 {
        self.temperature
    }

    #[inline(always)]
    fn is_blind_to(&self, pattern: usize) -> bool {
        self.source.is_blind_to(pattern)
    }

    #[inline(always)]
    fn moments(&mut self, Element { row, pattern }: Element, other: usize) -> (f32, f32, f32) {
        let gram_row = (row * self.k + pattern) * self.stride;
        (self.grams[gram_row + pattern], self.residuals[row * self.stride + pattern], self.grams[gram_row + other])
    }
}

impl Tally for Cached<'_> {
    #[inline(always)]
    fn add(&mut self, Element { row, pattern }: Element, delta: f32) {
        self.add_to_bin(row * self.k + pattern, delta);
    }
}
