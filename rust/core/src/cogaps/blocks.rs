//! The `blocks` sampler. Rows are independent while the other factor is held, so each block of them has its own atoms
//! and random stream. A task builds the block's G and h = b − G a, after which a proposal costs O(K).

use rayon::prelude::*;

use super::atoms::Element;
use super::likelihood::{Given, Likelihood, Tally};
use super::moves::grouped_sweep;
use super::turn::{Line, Turn};
use crate::Result;
use crate::numeric::panel::{LINE, Panel, add_multiple, dot};
use crate::numeric::simd::vectorized;
use crate::runtime::Monitor;

/// Enough bins for the prior to expect a few atoms in an empty block, and few enough rows to stay in cache.
pub fn rows_per_block(n_patterns: usize) -> usize {
    320usize.div_ceil(n_patterns)
}

pub fn take_turn(turn: &Turn, blocks: &mut [Line], factor: &mut Panel) -> Result<()> {
    let (n_rows, stride) = (rows_per_block(factor.width()), factor.stride());
    let tasks = blocks.par_iter_mut().zip(factor.padded_mut().par_chunks_mut(n_rows * stride)).enumerate();
    tasks.with_max_len(4).try_for_each_init(
        || Cache::new(&turn.given, n_rows),
        |cache, (index, (block, rows))| {
            if block.rounds_done > turn.round {
                return Ok(());
            }
            vectorized(
                #[inline(always)]
                || {
                    cache.refresh(index * n_rows, rows, turn.monitor)?;
                    let mut stream = turn.key.child(index as u64).stream();
                    for temperature in turn.temperatures() {
                        let mut cached = cache.at(temperature);
                        if stride == LINE {
                            // The usual width gets its own copy of the sweep, with no loops over a row.
                            grouped_sweep(
                                &mut block.atoms,
                                &turn.prior,
                                &mut Cached { stride: LINE, ..cached },
                                &mut stream,
                            );
                        } else {
                            grouped_sweep(&mut block.atoms, &turn.prior, &mut cached, &mut stream);
                        }
                    }
                    block.atoms.write_factor(rows);
                    block.explained = cache.explained(rows);
                    block.rounds_done += 1;
                    Ok(())
                },
            )
        },
    )
}

/// G, b and h for each row of a block.
struct Cache<'a> {
    given: &'a Given<'a>,
    grams: Panel,
    projections: Panel,
    residuals: Panel,
}

impl<'a> Cache<'a> {
    fn new(given: &'a Given, n_rows: usize) -> Self {
        let k = given.n_patterns();
        let [grams, projections, residuals] = [n_rows * k, n_rows, n_rows].map(|height| Panel::zeros(height, k));
        Self { given, grams, projections, residuals }
    }

    #[inline(always)]
    fn refresh(&mut self, first_row: usize, rows: &[f32], monitor: &Monitor) -> Result<()> {
        let k = self.given.n_patterns();
        for (row, values) in rows.chunks_exact(self.grams.stride()).enumerate() {
            monitor.check()?;
            let gram = self.grams.rows_mut(row * k..(row + 1) * k);
            self.given.gram_and_projection(first_row + row, gram, self.projections.row_mut(row));
            self.residuals.row_mut(row).copy_from_slice(self.projections.row(row));
            let mut cached = self.at(1.0);
            for (pattern, &value) in values[..k].iter().enumerate() {
                cached.add(Element { row, pattern }, value);
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn at(&mut self, temperature: f32) -> Cached<'_> {
        let (k, stride) = (self.grams.width(), self.grams.stride());
        Cached {
            given: self.given,
            grams: self.grams.padded(),
            residuals: self.residuals.padded_mut(),
            k,
            stride,
            temperature,
        }
    }

    /// Σ w D² − χ² over the block, which is a·(b + h).
    #[inline(always)]
    fn explained(&self, rows: &[f32]) -> f64 {
        dot(rows, self.projections.padded()) + dot(rows, self.residuals.padded())
    }
}

/// The likelihood during a sweep: a flat view of a [`Cache`], which the compiler can keep in registers.
struct Cached<'a> {
    given: &'a Given<'a>,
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
        self.given.is_blind_to(pattern)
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
