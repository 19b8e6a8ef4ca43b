//! Principal components of a sparse matrix by subspace iteration, which centres it without making it dense.

use rand::{Rng, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;
use rayon::prelude::*;

use crate::numeric::linalg::Eigen;
use crate::numeric::sparse::Csr;
use crate::runtime::Monitor;
use crate::sclrtc::lanes::{Lanes, WIDTH, row_times, vectorized};
use crate::{Error, Result};

/// The subspace has 64 dimensions. Those beyond the wanted ones speed convergence.
pub const MAX_COMPONENTS: usize = 50;
const PASSES: usize = 5;
/// Cells are summed in a fixed number of parts, so that the bits do not depend on the threads.
const PARTS: usize = 16;

/// Each cell's scores on the `count` leading components, strongest first. The monitor counts every cell once.
pub fn principal_components(matrix: Csr, count: usize, seed: u64, monitor: &Monitor) -> Result<Vec<f32>> {
    Error::unless((1..=MAX_COMPONENTS).contains(&count), "the count of components is out of range")?;
    let cells = matrix.n_rows();
    let mut means = vec![0.0; matrix.n_columns()];
    for cell in 0..cells {
        monitor.check()?;
        let (genes, values) = matrix.row(cell);
        genes.iter().zip(values).for_each(|(&gene, &value)| means[gene as usize] += f64::from(value));
    }
    let means: Vec<_> = means.into_iter().map(|sum| (sum / cells as f64) as f32).collect();

    let mut random = Xoshiro256PlusPlus::seed_from_u64(seed);
    let mut basis: Vec<_> = means.iter().map(|_| Lanes::from_fn(|_| random.next_u32() as i32 as f32)).collect();
    for pass in 0..PASSES {
        orthonormalize(&mut basis);
        basis = transposed_product(matrix, &project(matrix, &means, &basis, monitor)?, monitor)?;
        monitor.advance((cells * (pass + 1) / PASSES - cells * pass / PASSES) as u64);
    }
    orthonormalize(&mut basis);
    let mut scores = project(matrix, &means, &basis, monitor)?;
    rotate(&mut scores, |_| 1.0);
    Ok(scores.iter().flat_map(|scores| &scores[..count]).copied().collect())
}

/// The centred matrix times `basis`.
fn project(matrix: Csr, means: &[f32], basis: &[Lanes], monitor: &Monitor) -> Result<Vec<Lanes>> {
    let genes: Vec<_> = (0..means.len() as u32).collect();
    let centre = row_times((&genes, means), basis);
    let mut scores = vec![Lanes::ZERO; matrix.n_rows()];
    scores.par_iter_mut().enumerate().try_for_each(|(cell, scores)| {
        *scores = vectorized!(|_simd| row_times(matrix.row(cell), basis));
        scores.add(|lane| -centre[lane]);
        monitor.check()
    })?;
    Ok(scores)
}

/// The matrix's transpose times `scores`. These sum to zero, so the matrix need not be centred.
fn transposed_product(matrix: Csr, scores: &[Lanes], monitor: &Monitor) -> Result<Vec<Lanes>> {
    let part_size = scores.len().div_ceil(PARTS).max(1);
    let parts = scores.par_chunks(part_size).enumerate().map(|(part, scores)| {
        let mut sums = vec![Lanes::ZERO; matrix.n_columns()];
        for (cell, scores) in (part * part_size..).zip(scores) {
            monitor.check()?;
            let (genes, values) = matrix.row(cell);
            vectorized!(|_simd| for (&gene, &value) in genes.iter().zip(values) {
                sums[gene as usize].add(|lane| value * scores[lane]);
            });
        }
        Ok(sums)
    });
    let mut total = vec![Lanes::ZERO; matrix.n_columns()];
    for part in parts.collect::<Result<Vec<_>>>()? {
        total.iter_mut().zip(part).for_each(|(total, part)| total.add(|lane| part[lane]));
    }
    Ok(total)
}

fn orthonormalize(basis: &mut [Lanes]) {
    rotate(basis, f64::recip);
}

/// Turns 64 columns to their principal axes, strongest first, and multiplies each by `factor` of its length.
/// Those that are only rounding error become zero.
fn rotate(rows: &mut [Lanes], factor: impl Fn(f64) -> f64) {
    let mut gram = vec![[0.0; WIDTH]; WIDTH];
    vectorized!(|_simd| for row in &*rows {
        let row = row.map(f64::from);
        for (sums, scale) in gram.iter_mut().zip(row) {
            (0..WIDTH).for_each(|lane| sums[lane] += scale * row[lane]);
        }
    });
    let eigen = Eigen::new(gram.as_flattened());
    let mut rotation = vec![Lanes::ZERO; WIDTH];
    for (axis, (square, vector)) in eigen.pairs().rev().enumerate() {
        let factor = if square > 1e-12 * eigen.largest() { factor(square.sqrt()) } else { 0.0 };
        rotation.iter_mut().zip(vector).for_each(|(row, entry)| row[axis] = (factor * entry) as f32);
    }
    let all: Vec<_> = (0..WIDTH as u32).collect();
    rows.par_iter_mut().for_each(|row| *row = vectorized!(|_simd| row_times((&all, &row[..]), &rotation)));
}
