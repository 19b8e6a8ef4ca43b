//! Tucker denoising, by a higher-order SVD that drops the weak components of each mode.

use super::tensor::Tensor;
use super::unfolding::{Gram, multiply};
use crate::numeric::lanes::Lanes;
use crate::numeric::linalg::Eigen;
use crate::numeric::simd::with_simd;

impl Tensor {
    /// Keeps, in each mode, the components whose singular value is at least `threshold` times the largest.
    pub fn truncate(&mut self, threshold: f64) {
        let (shape, modes) = (self.shape, self.shape.modes());
        let mut scratch = vec![Lanes::ZERO; shape.cells()];
        with_simd!(|simd| {
            let mut gram = Gram::new(simd, modes[0]);
            for (values, _) in self.panels() {
                gram.add(values);
            }
            let projections = shape.grams(&gram.take()).map(|gram| {
                let eigen = Eigen::new(&gram);
                eigen.map(|square| f64::from(square >= threshold.powi(2) * eigen.largest()))
            });
            for (values, _) in self.panels() {
                // The gene mode must come first: its short-side projection holds only for the untouched tensor.
                for (mode, projection) in modes.into_iter().zip(&projections) {
                    multiply(simd, mode, projection, values, &mut scratch);
                    values.copy_from_slice(&scratch);
                }
            }
        });
    }

    /// Truncates the known entries, and leaves the missing ones zero.
    pub(super) fn denoise(&mut self, threshold: f64) {
        self.truncate(threshold);
        for (value, missing) in self.values.iter_mut().zip(&self.missing) {
            *value = Lanes::from_fn(|g| value[g] * (1.0 - missing[g]));
        }
    }
}
