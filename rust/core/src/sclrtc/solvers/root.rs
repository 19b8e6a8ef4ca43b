//! The inverse square root of a small Gram matrix, by the scaled Newton-Schulz iteration.
//!
//! That takes only matrix products, which at these sizes are several times faster than an eigendecomposition.

use std::mem::swap;

use bytemuck::{cast_slice, cast_slice_mut};
use pulp::Simd;

use crate::numeric::lanes::Lanes;
use crate::sclrtc::unfolding::{Mode, multiply};

const PADDING: usize = 32;

pub struct InverseRoot {
    mode: Mode,
    /// These tend to the square root and its inverse.
    root: Vec<Lanes<PADDING>>,
    inverse: Vec<Lanes<PADDING>>,
    step: Vec<Lanes<PADDING>>,
    spare: Vec<Lanes<PADDING>>,
    scale: f32,
}

impl InverseRoot {
    pub fn new(size: usize) -> Self {
        let groups = size.div_ceil(PADDING);
        let [root, inverse, step, spare] = [(); 4].map(|()| vec![Lanes::ZERO; size * groups]);
        Self { mode: Mode { size, stride: groups, groups, group_stride: 1 }, root, inverse, step, spare, scale: 0.0 }
    }

    #[inline(always)]
    pub fn get(&self, row: usize, column: usize) -> f32 {
        self.scale * cast_slice::<_, f32>(&self.inverse)[row * self.mode.stride * PADDING + column]
    }

    /// The share `ridge` of the trace is first added to every eigenvalue. It also sets the accuracy.
    #[inline(always)]
    pub fn compute<S: Simd>(&mut self, simd: S, gram: &[f64], ridge: f64) {
        let Self { mode, root, inverse, step, spare, scale } = self;
        let (mode, row_length) = (*mode, mode.stride * PADDING);
        let add_identity = |matrix: &mut [Lanes<PADDING>], times: f32| {
            cast_slice_mut::<_, f32>(matrix).iter_mut().step_by(row_length + 1).for_each(|entry| *entry += times);
        };
        let to_unit_trace = gram.iter().step_by(mode.size + 1).sum::<f64>().recip();
        *scale = to_unit_trace.sqrt() as f32;
        for (padded, row) in cast_slice_mut::<_, f32>(root).chunks_exact_mut(row_length).zip(gram.chunks(mode.size)) {
            padded.iter_mut().zip(row).for_each(|(entry, value)| *entry = (value * to_unit_trace) as f32);
        }
        add_identity(root, ridge as f32);
        inverse.fill(Lanes::ZERO);
        add_identity(inverse, 1.0);

        // The square roots of the eigenvalues of `inverse` x `root` lie between this and one.
        let mut least = (ridge / 2.0).sqrt();
        while least < 1.0 - (10.0 * ridge).min(0.01) {
            let stretch = (3.0 / (1.0 + least + least * least)).sqrt();
            let (constant, slope) = (1.5 * stretch, -0.5 * stretch.powi(3));
            multiply(simd, mode, cast_slice(inverse), root, step);
            step.iter_mut().for_each(|row| *row = Lanes::from_fn(|column| slope as f32 * row[column]));
            add_identity(step, constant as f32);
            multiply(simd, mode, cast_slice(root), step, spare);
            swap(root, spare);
            multiply(simd, mode, cast_slice(step), inverse, spare);
            swap(inverse, spare);
            least *= constant + slope * least * least;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::numeric::linalg::Eigen;
    use crate::numeric::linalg::tests::gram;
    use crate::numeric::simd::with_simd;

    const RIDGE: f64 = 1e-6;

    #[test]
    fn it_matches_the_eigendecomposition_at_any_rank() {
        for (size, rank) in [(1, 1), (5, 9), (25, 1), (25, 3), (25, 60), (33, 20), (100, 150), (200, 1)] {
            let matrix = gram(size, rank);
            let ridge = RIDGE * matrix.iter().step_by(size + 1).sum::<f64>();
            let eigen = Eigen::new(&matrix);
            let expected = eigen.map(|value| (value + ridge).sqrt().recip());
            let largest = expected.iter().copied().fold(0.0, f32::max);
            // Rounding to single precision is amplified by the condition number.
            let allowed = (2e-6 + 3e-7 * eigen.largest() / (eigen.values[0] + ridge)).min(1e-2) as f32;
            let mut root = InverseRoot::new(size);
            for _reuse in 0..2 {
                with_simd!(|simd| root.compute(simd, &matrix, RIDGE));
                let worst = (0..size * size).map(|at| (root.get(at / size, at % size) - expected[at]).abs());
                assert!(worst.fold(0.0, f32::max) < allowed * largest, "{size} x {size} of rank {rank}");
            }
        }
    }
}
