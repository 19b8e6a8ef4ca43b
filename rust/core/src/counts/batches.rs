//! A batch multiplies each gene's expression by a factor of its own.

use crate::{Error, Result};

/// No effect lies further than this many spreads from 1. Without a bound, a type or a condition that fills whole
/// batches would be explained away as their effect.
pub const MAX_SPREADS: f32 = 2.5;
/// A gene whose level in a batch lies further out than this differs for another reason.
const TELLING_SPREADS: f32 = 3.5;

#[derive(Clone, Debug)]
pub struct Batches {
    /// The batch of each cell, counted from zero.
    pub of_cell: Vec<u32>,
    /// For each batch, the SD over genes of the logarithm of its effects. Zero means that it has none.
    pub spreads: Vec<f32>,
}

impl Batches {
    pub fn new(of_cell: Vec<u32>, spreads: Vec<f32>, n_cells: usize) -> Result<Self> {
        let is_known = of_cell.iter().all(|&batch| (batch as usize) < spreads.len());
        Error::unless(of_cell.len() == n_cells && is_known, "each cell needs one of the batches")?;
        Ok(Self { of_cell, spreads })
    }

    pub(super) fn count(&self) -> usize {
        self.spreads.len()
    }

    #[inline(always)]
    pub(super) fn of(&self, cell: usize) -> usize {
        self.of_cell[cell] as usize
    }

    pub(super) fn have_effects(&self) -> bool {
        self.spreads.iter().any(|&spread| spread > 0.0)
    }

    /// Whether a gene differs between batches by no more than batches do. One that differs far more belongs to a type
    /// or a condition, and gets no effects at all: even bounded ones would take the edge off its programme.
    ///
    /// `sizes` are the batches' counts of all genes.
    pub(super) fn could_explain(&self, observed: &[f32], sizes: &[f32]) -> bool {
        let level = observed.iter().sum::<f32>() / sizes.iter().sum::<f32>();
        self.spreads.iter().zip(observed).zip(sizes).all(|((spread, &seen), size)| {
            let (due, bound) = (level * size, (TELLING_SPREADS * spread).exp());
            let (low, high) = (due / bound, due * bound);
            seen >= low - 3.0 * low.sqrt() && seen <= high + 3.0 * high.sqrt() + 3.0
        })
    }

    /// Writes one gene's effects, from the counts that each batch has and those that it would have without one.
    ///
    /// With `is_centred`, their geometric mean is brought towards 1, and the factor that was taken out is returned.
    pub(super) fn learn(&self, observed: &[f32], expected: &[f32], is_centred: bool, effects: &mut [f32]) -> f32 {
        let (mut sum, mut total) = (0.0, f32::MIN_POSITIVE);
        for (batch, &spread) in self.spreads.iter().enumerate() {
            let variance = spread * spread;
            effects[batch] = (1.0 + variance * observed[batch]) / (1.0 + variance * expected[batch]);
            (sum, total) = (sum + expected[batch].sqrt() * effects[batch].ln(), total + expected[batch].sqrt());
        }
        let common = if is_centred { (sum / total).exp() } else { 1.0 };
        for (effect, &spread) in effects.iter_mut().zip(&self.spreads) {
            let bound = (MAX_SPREADS * spread).exp();
            *effect = (*effect / common).clamp(bound.recip(), bound);
        }
        common
    }
}
