//! Principal components of a sparse matrix by subspace iteration, which centres it without making it dense.

use std::array::from_fn;

use rayon::prelude::*;

use super::scaling::{self, Scaling, scale};
use crate::numeric::lanes::{Lanes, row_times};
use crate::numeric::linalg::Eigen;
use crate::numeric::random::Key;
use crate::numeric::simd::with_simd;
use crate::numeric::sparse::Csr;
use crate::runtime::Monitor;
use crate::sclrtc::Cells;
use crate::{Error, Result};

pub const AXES: usize = 32;
const PASSES: usize = 7;
/// Rows are summed in pieces of a fixed size, so that the bits do not depend on the threads.
const PIECE: usize = 1024;

type Row = Lanes<AXES>;

/// The leading principal axes of some cells' scaled values, strongest first.
pub struct Axes {
    pub scalings: Vec<Scaling>,
    /// For each gene, its part in every axis.
    pub loadings: Vec<f32>,
    /// The mean and the variance of the cells' scores.
    pub centre: Vec<f32>,
    pub variances: Vec<f32>,
}

impl Axes {
    pub fn learn(cells: Cells, seed: u64, monitor: &Monitor) -> Result<Self> {
        let scalings = scaling::learn(cells, monitor)?;
        let mut values = vec![0.0; cells.rows.values().len()];
        let rows = cells.rows.split_by_row(&mut values).into_par_iter().enumerate();
        rows.for_each(|(row, values)| with_simd!(|_simd| scale(&cells.get(row), &scalings, values)));
        let (matrix, mut random) = (cells.rows.with_values(&values), Key::new(seed).stream());

        let mut basis: Vec<_> = scalings.iter().map(|_| Row::from_fn(|_| random.uniform() - 0.5)).collect();
        let shares = Shares::new(matrix);
        for _ in 0..PASSES {
            // Orthonormal scores keep the next basis well enough apart, and there are usually fewer cells than genes.
            let mut scores = centred_scores(matrix, &basis, monitor)?.0;
            let rotation = principal_rotation(&scores, f64::recip).0;
            rotate(&mut scores, &rotation);
            transposed_product(matrix, &shares, &scores, &mut basis, monitor)?;
        }
        let rotation = principal_rotation(&basis, f64::recip).0;
        rotate(&mut basis, &rotation);
        let (scores, centre) = centred_scores(matrix, &basis, monitor)?;
        let (rotation, squares) = principal_rotation(&scores, |_| 1.0);
        basis.push(centre);
        rotate(&mut basis, &rotation);
        let mut loadings: Vec<f32> = bytemuck::cast_slice(&basis).to_vec();
        let centre = loadings.split_off(scalings.len() * AXES);
        let variances = squares.iter().map(|square| square / scores.len() as f32).collect();
        Ok(Self { scalings, loadings, centre, variances })
    }
}

/// The scaled values of each cell times the `loadings` of some [`Axes`].
pub fn project(cells: Cells, scalings: &[Scaling], loadings: &[f32], monitor: &Monitor) -> Result<Vec<f32>> {
    let fits = scalings.len() == cells.rows.n_columns() && loadings.len() == scalings.len() * AXES;
    Error::unless(fits, "the axes do not fit the genes")?;
    let basis: Vec<_> = loadings.chunks(AXES).map(|row| Row::from_fn(|axis| row[axis])).collect();
    let mut scores = vec![0.0; cells.rows.n_rows() * AXES];
    scores.par_chunks_mut(AXES).enumerate().try_for_each_init(Vec::new, |values, (row, scores)| {
        let cell = cells.get(row);
        values.resize(cell.genes.len(), 0.0);
        with_simd!(|_simd| {
            scale(&cell, scalings, values);
            scores.copy_from_slice(&*row_times((cell.genes, values), &basis));
        });
        monitor.check()
    })?;
    Ok(scores)
}

/// The matrix times `basis`, less the mean of that product, which is also returned.
fn centred_scores(matrix: Csr, basis: &[Row], monitor: &Monitor) -> Result<(Vec<Row>, Row)> {
    let mut scores = vec![Row::ZERO; matrix.n_rows()];
    scores.par_iter_mut().enumerate().try_for_each(|(cell, scores)| {
        *scores = with_simd!(|_simd| row_times(matrix.row(cell), basis));
        monitor.check()
    })?;
    let sums = scores.iter().fold([0.0; AXES], |sums, row| from_fn(|axis| sums[axis] + f64::from(row[axis])));
    let mean = Row::from_fn(|axis| (sums[axis] / scores.len() as f64) as f32);
    scores.iter_mut().for_each(|row| row.add(|axis| -mean[axis]));
    Ok((scores, mean))
}

/// Runs of genes whose sums fit in a core's cache, and for each cell the places at which its row passes into the next.
struct Shares {
    genes: usize,
    cuts: Vec<Vec<u32>>,
}

impl Shares {
    fn new(matrix: Csr) -> Self {
        let count = matrix.n_columns().div_ceil(4096).next_multiple_of(rayon::current_num_threads());
        let genes = matrix.n_columns().div_ceil(count.max(1)).max(1);
        let cuts = |row| {
            let columns = matrix.row(row).0;
            (0..=count).map(|part| columns.partition_point(|&gene| (gene as usize) < part * genes) as u32).collect()
        };
        Self { genes, cuts: (0..matrix.n_rows()).into_par_iter().map(cuts).collect() }
    }
}

/// The matrix's transpose times `scores`. These sum to zero, so the cells need not be centred.
///
/// Threads share out the genes. Each gene is summed over the cells in order, so the bits do not depend on the shares.
fn transposed_product(
    matrix: Csr,
    shares: &Shares,
    scores: &[Row],
    product: &mut [Row],
    monitor: &Monitor,
) -> Result<()> {
    let (share, cuts) = (shares.genes, &shares.cuts);
    product.par_chunks_mut(share).enumerate().try_for_each(|(part, sums)| {
        sums.fill(Row::ZERO);
        with_simd!(|_simd| {
            for (cell, &scores) in scores.iter().enumerate() {
                monitor.check()?;
                let (genes, values) = matrix.row(cell);
                let span = cuts[cell][part] as usize..cuts[cell][part + 1] as usize;
                for (&gene, &value) in genes[span.clone()].iter().zip(&values[span]) {
                    sums[gene as usize - part * share].add(|axis| value * scores[axis]);
                }
            }
            Ok(())
        })
    })
}

/// The rotation that turns the columns to their principal axes, strongest first, and multiplies each by `factor` of
/// its length. Those that are only rounding error become zero. Also returns the squared lengths.
fn principal_rotation(rows: &[Row], factor: impl Fn(f64) -> f64) -> ([Row; AXES], Row) {
    let pieces: Vec<_> = rows.par_chunks(PIECE).map(gram).collect();
    let entry = |at: usize| pieces.iter().map(|piece| piece[(at / AXES, at % AXES)]).sum();
    let eigen = Eigen::new(&(0..AXES * AXES).map(entry).collect::<Vec<_>>());
    let (mut rotation, mut squares) = ([Row::ZERO; AXES], Row::ZERO);
    for (axis, (square, vector)) in eigen.pairs().rev().enumerate() {
        if square <= 1e-10 * eigen.largest() {
            break;
        }
        squares[axis] = square as f32;
        let factor = factor(square.sqrt());
        rotation.iter_mut().zip(vector).for_each(|(row, entry)| row[axis] = (factor * entry) as f32);
    }
    (rotation, squares)
}

fn rotate(rows: &mut [Row], rotation: &[Row; AXES]) {
    let all: [u32; AXES] = from_fn(|axis| axis as u32);
    rows.par_iter_mut().for_each(|row| *row = with_simd!(|_simd| row_times((&all, &row[..]), rotation)));
}

fn gram(rows: &[Row]) -> faer::Mat<f64> {
    let columns = faer::Mat::from_fn(AXES, rows.len(), |axis, row| f64::from(rows[row][axis]));
    &columns * columns.transpose()
}
