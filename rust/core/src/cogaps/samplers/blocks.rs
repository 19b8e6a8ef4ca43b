//! The `blocks` sampler. Rows are independent while the other factor is held, so each block of them has its own atoms
//! and random stream. A task builds the block's G and h = b − G a, after which a proposal costs O(K).

mod sweep;

use rayon::prelude::*;

use self::sweep::{grouped_sweep, undealt_sweep};
use super::turn::{AtomLine, Turn};
use crate::Result;
use crate::cogaps::atoms::Element;
use crate::cogaps::normal::likelihood::{Conditional, Likelihood, Tally};
use crate::numeric::panel::{LINE, Panel, add_multiple, dot};
use crate::numeric::random::Stream;
use crate::numeric::simd::vectorized;
use crate::runtime::Monitor;

/// Enough bins for the prior to expect a few atoms in an empty block, and few enough rows to stay in cache.
pub fn rows_per_block(n_patterns: usize) -> usize {
    320usize.div_ceil(n_patterns)
}

pub fn take_turn(turn: &Turn, blocks: &mut [AtomLine], factor: &mut Panel) -> Result<()> {
    // Blocks that are summed together share each piece of a large held factor. This changes no result.
    let most_together = if turn.conditional.n_pieces() > 1 { 8 } else { 1 };
    let together = (blocks.len() / (8 * rayon::current_num_threads())).clamp(1, most_together);
    let (block_rows, stride) = (rows_per_block(factor.width()), factor.stride());
    let rows = factor.padded_mut().par_chunks_mut(together * block_rows * stride);
    blocks.par_chunks_mut(together).zip(rows).enumerate().with_max_len(4).try_for_each_init(
        || Cache::new(&turn.conditional, together * block_rows),
        |cache, (task, (blocks, rows))| {
            vectorized(
                #[inline(always)]
                || {
                    cache.refresh(task * together * block_rows, rows, turn.monitor)?;
                    for (index, (block, rows)) in
                        blocks.iter_mut().zip(rows.chunks_mut(block_rows * stride)).enumerate()
                    {
                        if block.rounds_done == turn.round {
                            let stream = turn.key.child((task * together + index) as u64).stream();
                            update(turn, block, rows, cache, index * block_rows, stream);
                        }
                    }
                    Ok(())
                },
            )
        },
    )
}

/// A block's turn. Its rows start at row `first` of the cache.
#[inline(always)]
fn update(turn: &Turn, block: &mut AtomLine, rows: &mut [f32], cache: &mut Cache, first: usize, mut stream: Stream) {
    for temperature in turn.temperatures() {
        let mut cached = cache.view(first, temperature);
        let (atoms, prior, stream) = (&mut block.atoms, &turn.prior, &mut stream);
        // The usual widths get their own copies of the sweep, with no loops over a row.
        match cached.stride / LINE {
            _ if !turn.deals_hands => undealt_sweep(atoms, prior, &mut Cached { ..cached }, stream),
            1 => grouped_sweep(atoms, prior, &mut Cached { stride: LINE, ..cached }, stream),
            2 => grouped_sweep(atoms, prior, &mut Cached { stride: 2 * LINE, ..cached }, stream),
            3 => grouped_sweep(atoms, prior, &mut Cached { stride: 3 * LINE, ..cached }, stream),
            4 => grouped_sweep(atoms, prior, &mut Cached { stride: 4 * LINE, ..cached }, stream),
            _ => grouped_sweep(atoms, prior, &mut cached, stream),
        }
    }
    block.atoms.write_factor(rows);
    block.explained = cache.explained(first, rows);
    block.rounds_done += 1;
}

/// G, b and h for each of some rows.
struct Cache<'a> {
    conditional: &'a Conditional<'a>,
    grams: Panel,
    projections: Panel,
    residuals: Panel,
}

impl<'a> Cache<'a> {
    fn new(conditional: &'a Conditional, n_rows: usize) -> Self {
        let k = conditional.n_patterns();
        let [grams, projections, residuals] = [n_rows * k, n_rows, n_rows].map(|height| Panel::zeros(height, k));
        Self { conditional, grams, projections, residuals }
    }

    /// `rows` are those of the factor from `first_row` on.
    #[inline(always)]
    fn refresh(&mut self, first_row: usize, rows: &[f32], monitor: &Monitor) -> Result<()> {
        let (k, stride) = (self.grams.width(), self.grams.stride());
        let span = first_row..first_row + rows.len() / stride;
        self.conditional.write_sums(span, &mut self.grams, &mut self.projections, monitor)?;
        self.residuals.padded_mut().copy_from_slice(self.projections.padded());
        let mut cached = self.view(0, 1.0);
        // Pattern by pattern, so that no step waits for the one before.
        for pattern in 0..k {
            for (row, values) in rows.chunks_exact(stride).enumerate() {
                cached.add(Element { row, pattern }, values[pattern]);
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn view(&mut self, first: usize, temperature: f32) -> Cached<'_> {
        let (k, stride) = (self.grams.width(), self.grams.stride());
        let grams = &self.grams.padded()[first * k * stride..];
        let residuals = &mut self.residuals.padded_mut()[first * stride..];
        Cached { conditional: self.conditional, grams, residuals, k, stride, temperature }
    }

    /// Σ w D² − χ² over `rows`, which is a·(b + h).
    #[inline(always)]
    fn explained(&self, first: usize, rows: &[f32]) -> f64 {
        let start = first * self.grams.stride();
        dot(rows, &self.projections.padded()[start..]) + dot(rows, &self.residuals.padded()[start..])
    }
}

/// The likelihood during a sweep: a flat view of a [`Cache`], which the compiler can keep in registers.
struct Cached<'a> {
    conditional: &'a Conditional<'a>,
    grams: &'a [f32],
    residuals: &'a mut [f32],
    k: usize,
    stride: usize,
    temperature: f32,
}

impl Likelihood for Cached<'_> {
    #[inline(always)]
    fn temperature(&self) -> f32 {
        self.temperature
    }

    #[inline(always)]
    fn is_blind_to(&self, pattern: usize) -> bool {
        self.conditional.is_blind_to(pattern)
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
        let gram_row = &self.grams[(row * self.k + pattern) * self.stride..][..self.stride];
        add_multiple(&mut self.residuals[row * self.stride..][..self.stride], -delta, gram_row);
    }
}

#[cfg(test)]
mod tests;
