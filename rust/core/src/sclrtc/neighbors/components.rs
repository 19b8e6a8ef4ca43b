//! Principal components of a sparse matrix by subspace iteration, which centres it without making it dense.

use std::array::from_fn;

use rayon::prelude::*;

use crate::Result;
use crate::numeric::lanes::{Lanes, row_times};
use crate::numeric::linalg::Eigen;
use crate::numeric::random::Key;
use crate::numeric::simd::with_simd;
use crate::numeric::sparse::Csr;
use crate::runtime::Monitor;

const COMPONENTS: usize = 20;
/// The dimensions beyond the wanted ones speed convergence.
const SUBSPACE: usize = 32;
const PASSES: usize = 5;
/// The axes are fitted to about this many cells, if there are more.
const SAMPLE: usize = 50_000;
/// Rows are summed in pieces of a fixed size, so that the bits do not depend on the threads.
const PIECE: usize = 1024;

type Row = Lanes<SUBSPACE>;

/// Each cell's scores on the twenty leading components, strongest first. The monitor counts every cell once.
pub fn principal_components(matrix: Csr, seed: u64, monitor: &Monitor) -> Result<Vec<f32>> {
    let (cells, mut random) = (matrix.n_rows(), Key::new(seed).stream());
    let mut basis: Vec<_> = (0..matrix.n_columns()).map(|_| Row::from_fn(|_| random.uniform() - 0.5)).collect();
    let all: Vec<_> = (0..cells).collect();
    let sample: Vec<_> = (0..cells).filter(|_| random.below(cells as u64) < SAMPLE as u64).collect();
    for pass in 0..PASSES {
        // Orthonormal scores keep the next basis well enough apart, and there are usually fewer cells than genes.
        let mut scores = centred_scores(matrix, &sample, &basis, monitor)?;
        rotate(&mut scores, f64::recip);
        transposed_product(matrix, &sample, &scores, &mut basis, monitor)?;
        monitor.advance((cells * (pass + 1) / PASSES - cells * pass / PASSES) as u64);
    }
    rotate(&mut basis, f64::recip);
    let mut scores = centred_scores(matrix, &all, &basis, monitor)?;
    rotate(&mut scores, |_| 1.0);
    Ok(scores.iter().flat_map(|scores| &scores[..COMPONENTS]).copied().collect())
}

/// The given cells times `basis`, less their mean.
fn centred_scores(matrix: Csr, cells: &[usize], basis: &[Row], monitor: &Monitor) -> Result<Vec<Row>> {
    let mut scores = vec![Row::ZERO; cells.len()];
    scores.par_iter_mut().zip(cells).try_for_each(|(scores, &cell)| {
        *scores = with_simd!(|_simd| row_times(matrix.row(cell), basis));
        monitor.check()
    })?;
    let sums = scores.iter().fold([0.0; SUBSPACE], |sums, row| from_fn(|axis| sums[axis] + f64::from(row[axis])));
    let mean = sums.map(|sum| (sum / cells.len() as f64) as f32);
    scores.iter_mut().for_each(|row| row.add(|axis| -mean[axis]));
    Ok(scores)
}

/// The given cells' transpose times `scores`. These sum to zero, so the cells need not be centred.
///
/// Threads share out the genes. Each gene is summed over the cells in order, so the bits do not depend on the shares.
fn transposed_product(
    matrix: Csr,
    cells: &[usize],
    scores: &[Row],
    product: &mut [Row],
    monitor: &Monitor,
) -> Result<()> {
    let share = product.len().div_ceil(rayon::current_num_threads()).clamp(1, 4096);
    product.par_chunks_mut(share).enumerate().try_for_each(|(part, sums)| {
        sums.fill(Row::ZERO);
        with_simd!(|_simd| {
            for (&cell, &scores) in cells.iter().zip(scores) {
                monitor.check()?;
                let (genes, values) = matrix.row(cell);
                let first = genes.partition_point(|&gene| (gene as usize) < part * share);
                for (&gene, &value) in genes[first..].iter().zip(&values[first..]) {
                    let Some(sum) = sums.get_mut(gene as usize - part * share) else { break };
                    sum.add(|axis| value * scores[axis]);
                }
            }
            Ok(())
        })
    })
}

/// Turns the columns to their principal axes, strongest first, and multiplies each by `factor` of its length.
/// Those that are only rounding error become zero.
fn rotate(rows: &mut [Row], factor: impl Fn(f64) -> f64) {
    let pieces: Vec<_> = rows.par_chunks(PIECE).map(|rows| with_simd!(|_simd| gram(rows))).collect();
    let entry = |at: usize| pieces.iter().map(|piece| piece[at / SUBSPACE][at % SUBSPACE]).sum();
    let eigen = Eigen::new(&(0..SUBSPACE * SUBSPACE).map(entry).collect::<Vec<_>>());
    let mut rotation = [Row::ZERO; SUBSPACE];
    for (axis, (square, vector)) in eigen.pairs().rev().enumerate() {
        let factor = if square > 1e-10 * eigen.largest() { factor(square.sqrt()) } else { 0.0 };
        rotation.iter_mut().zip(vector).for_each(|(row, entry)| row[axis] = (factor * entry) as f32);
    }
    let all: [u32; SUBSPACE] = from_fn(|axis| axis as u32);
    rows.par_iter_mut().for_each(|row| *row = with_simd!(|_simd| row_times((&all, &row[..]), &rotation)));
}

#[inline(always)]
fn gram(rows: &[Row]) -> [[f64; SUBSPACE]; SUBSPACE] {
    let mut gram = [[0.0; SUBSPACE]; SUBSPACE];
    for row in rows {
        let row = row.map(f64::from);
        for (sums, scale) in gram.iter_mut().zip(row) {
            (0..SUBSPACE).for_each(|axis| sums[axis] += scale * row[axis]);
        }
    }
    gram
}
