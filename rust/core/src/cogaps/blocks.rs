//! The `blocks` sampler. Rows are independent while the other factor is held, so each block of them has its own atoms
//! and random stream. A task builds the block's G and h = b − G a, after which a proposal costs O(K).

use rayon::prelude::*;

use super::atoms::Element;
use super::likelihood::{Given, Likelihood, Scratch, Tally};
use super::moves::{proposals_in_sweep, step};
use super::turn::{Line, Turn};
use crate::Result;
use crate::numeric::panel::{Panel, add_multiple, dot};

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
            pulp::Arch::new().dispatch(
                #[inline(always)]
                || {
                    cache.refresh(turn, index * n_rows, rows)?;
                    let mut stream = turn.key.child(index as u64).stream();
                    for temperature in turn.temperatures() {
                        cache.temperature = temperature;
                        for _ in 0..proposals_in_sweep(&block.atoms, &mut stream) {
                            step(&mut block.atoms, &turn.prior, cache, &mut stream);
                        }
                        block.atoms.compact();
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
    temperature: f32,
    scratch: Scratch,
}

impl<'a> Cache<'a> {
    fn new(given: &'a Given, n_rows: usize) -> Self {
        let k = given.n_patterns();
        let (grams, projections, residuals) =
            (Panel::zeros(n_rows * k, k), Panel::zeros(n_rows, k), Panel::zeros(n_rows, k));
        Self { given, grams, projections, residuals, temperature: 1.0, scratch: Scratch::default() }
    }

    #[inline(always)]
    fn refresh(&mut self, turn: &Turn, first_row: usize, rows: &[f32]) -> Result<()> {
        let k = self.given.n_patterns();
        for (row, values) in rows.chunks_exact(self.grams.stride()).enumerate() {
            turn.monitor.check()?;
            self.given.gram(first_row + row, 0..k, &mut self.scratch, self.grams.rows_mut(row * k..(row + 1) * k));
            self.given.projection(first_row + row, &mut self.scratch, self.projections.row_mut(row));
            self.residuals.row_mut(row).copy_from_slice(self.projections.row(row));
            for (pattern, &value) in values[..k].iter().enumerate() {
                self.add(Element { row, pattern }, value);
            }
        }
        Ok(())
    }

    /// Σ w D² − χ² over the block, which is a·(b + h).
    #[inline(always)]
    fn explained(&self, rows: &[f32]) -> f64 {
        dot(rows, self.projections.padded()) + dot(rows, self.residuals.padded())
    }
}

impl Likelihood for Cache<'_> {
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
        let gram = self.grams.row(row * self.grams.width() + pattern);
        (gram[pattern], self.residuals.row(row)[pattern], gram[other])
    }
}

impl Tally for Cache<'_> {
    #[inline(always)]
    fn add(&mut self, Element { row, pattern }: Element, delta: f32) {
        add_multiple(self.residuals.row_mut(row), -delta, self.grams.row(row * self.grams.width() + pattern));
    }
}

#[cfg(test)]
mod tests;
