//! Takes the input to the scale of the tensors, ln(1 + x / size), and estimates back from it.

use rayon::prelude::*;

use crate::numeric::elementary::{exp_m1, ln_1p};
use crate::numeric::simd::with_simd;
use crate::numeric::sparse::Csr;
use crate::runtime::Monitor;
use crate::{Error, Result};

/// Logged values under this, such as the 1e-45 of some FPKM tables, are kept but tell a tensor nothing.
const NEGLIGIBLE: f32 = 1e-6;

/// What the input's values are.
#[derive(Clone, Copy, Debug)]
pub enum Scale {
    Linear,
    /// ln(1 + x) / `ln_base`.
    Log {
        ln_base: f32,
    },
}

impl Scale {
    #[inline(always)]
    fn to_linear(self, value: f32) -> f32 {
        match self {
            Self::Linear => value,
            Self::Log { ln_base } => exp_m1(value * ln_base),
        }
    }

    #[inline(always)]
    pub(super) fn of_linear(self, linear: f32) -> f32 {
        match self {
            Self::Linear => linear,
            Self::Log { ln_base } => ln_1p(linear) / ln_base,
        }
    }

    /// Each cell's sum, on the linear scale.
    pub fn totals(self, matrix: Csr, monitor: &Monitor) -> Result<Vec<f64>> {
        let total = |cell| matrix.row(cell).1.iter().map(|&value| f64::from(self.to_linear(value))).sum();
        (0..matrix.n_rows()).into_par_iter().map(|cell| monitor.check().map(|()| total(cell))).collect()
    }

    /// ln(1 + x / size) for every entry, and each cell's detection limit in units of x / size.
    ///
    /// The limit is what one molecule or read comes to. It is the fifth percentile of the cell's non-zeros, because the
    /// smallest would be misled by the fractions that some quantifiers assign.
    pub fn logged(self, matrix: Csr, sizes: &[f32], monitor: &Monitor) -> Result<(Vec<f32>, Vec<f32>)> {
        Error::unless(sizes.len() == matrix.n_rows(), "every cell needs a size")?;
        let mut values = vec![0.0; matrix.values().len()];
        let mut rest = &mut values[..];
        let rows: Vec<_> = (0..sizes.len()).filter_map(|cell| rest.split_off_mut(..matrix.span(cell).len())).collect();
        let limits = rows.into_par_iter().enumerate().map_init(Vec::new, |detected, (cell, row)| {
            monitor.check()?;
            let size = sizes[cell];
            with_simd!(|_simd| for (entry, &value) in row.iter_mut().zip(matrix.row(cell).1) {
                let logged = ln_1p((self.to_linear(value) / size).min(f32::MAX));
                *entry = if logged < NEGLIGIBLE { 0.0 } else { logged };
            });
            detected.clear();
            detected.extend(row.iter().map(|value| value.to_bits()).filter(|&bits| bits != 0));
            let rank = detected.len() / 20;
            Ok(if detected.is_empty() { 0.0 } else { exp_m1(f32::from_bits(*detected.select_nth_unstable(rank).1)) })
        });
        let limits = limits.collect::<Result<_>>()?;
        Ok((values, limits))
    }
}
