//! The paper's tensors: matrices of correlated cells, stacked by how alike their distance profiles are.

use std::f32::consts::LOG2_E;

use rayon::prelude::*;

use super::nearest::{Closest, nearest};
use crate::numeric::lanes::{Lanes, WIDTH, row_times};
use crate::numeric::simd::with_simd;
use crate::numeric::sparse::Csr;
use crate::runtime::Monitor;
use crate::sclrtc::cells::logged;
use crate::sclrtc::{ABSENT, Shape};
use crate::{Error, Result};

/// The K x P cells of each cell's tensor. The monitor counts every cell twice.
pub fn paper_members(linear: Csr, Shape { k, p }: Shape, monitor: &Monitor) -> Result<Vec<u32>> {
    Error::unless(k > 0, "a matrix needs at least one cell")?;
    // The paper's distances are between logarithms to base 2.
    let values: Vec<_> = linear.values().par_iter().map(|&value| logged(value) * LOG2_E).collect();
    let logged = linear.with_values(&values);
    let matrices = most_correlated(logged, k, monitor)?;
    let profiles = matrices.par_chunks(k).map(|matrix| monitor.check().map(|()| profile(logged, matrix)));
    let alike = nearest(&profiles.collect::<Result<Vec<_>>>()?.concat(), 3 * k, p, monitor)?;
    let member = |cell: u32, at: usize| if cell == ABSENT { ABSENT } else { matrices[cell as usize * k + at] };
    Ok(alike.members.into_iter().flat_map(|cell| (0..k).map(move |at| member(cell, at))).collect())
}

/// For each cell, itself and the `count` − 1 others with the highest Pearson correlation to it.
fn most_correlated(logged: Csr, count: usize, monitor: &Monitor) -> Result<Vec<u32>> {
    let (cells, genes) = (logged.n_rows(), logged.n_columns());
    // Each cell's mean, and the factor that scales its deviations to unit length: zero if it is constant.
    let moments = |cell| {
        let values = logged.row(cell).1.iter().map(|&value| f64::from(value));
        let (sum, squares) = values.fold((0.0, 0.0), |(sum, squares), x| (sum + x, squares + x * x));
        let spread = squares - sum * sum / genes as f64;
        ((sum / genes as f64) as f32, if spread > 1e-10 * squares { spread.sqrt().recip() as f32 } else { 0.0 })
    };
    let moments: Vec<_> = (0..cells).into_par_iter().map(moments).collect();

    let mut table = vec![ABSENT; cells * count];
    table.par_chunks_mut(WIDTH * count).enumerate().try_for_each(|(block, table)| {
        // Only this block of cells is made dense and centred: one centred side is enough for a covariance.
        let block = block * WIDTH..block * WIDTH + table.len() / count;
        let centre: Lanes =
            Lanes::from_fn(|lane| moments.get(block.start + lane).map_or(0.0, |&(mean, scale)| -mean * scale));
        let mut dense = vec![centre; genes];
        for (lane, cell) in block.clone().enumerate() {
            let (columns, values) = logged.row(cell);
            columns.iter().zip(values).for_each(|(&gene, value)| dense[gene as usize][lane] += value * moments[cell].1);
        }
        let mut found: Vec<_> = block.map(|cell| Closest::new(cell, count)).collect();
        for (other, &(_, scale)) in moments.iter().enumerate() {
            monitor.check()?;
            let products = with_simd!(|_simd| row_times(logged.row(other), &dense));
            found.iter_mut().zip(*products).for_each(|(closest, product)| closest.offer(other, -product * scale));
        }
        table.iter_mut().zip(found.iter().flat_map(Closest::cells)).for_each(|(place, cell)| *place = cell);
        monitor.advance(found.len() as u64);
        Ok(())
    })?;
    Ok(table)
}

/// The Euclidean, cosine and Chebyshev distances from a matrix's first cell to each of its cells, each list sorted.
fn profile(logged: Csr, matrix: &[u32]) -> Vec<f32> {
    let own = logged.row(matrix[0] as usize);
    let to = |&cell: &u32| if cell == ABSENT { [0.0; 3] } else { distances(own, logged.row(cell as usize)) };
    let distances: Vec<_> = matrix.iter().map(to).collect();
    let mut profile: Vec<_> = (0..3).flat_map(|kind| distances.iter().map(move |three| three[kind] as f32)).collect();
    profile.chunks_mut(matrix.len()).for_each(|list| list.sort_by(f32::total_cmp));
    profile
}

fn distances(a: (&[u32], &[f32]), b: (&[u32], &[f32])) -> [f64; 3] {
    let (mut i, mut j) = (0, 0);
    let [mut gaps, mut widest, mut product, mut a_squares, mut b_squares] = [0.0_f64; 5];
    while i < a.0.len() || j < b.0.len() {
        let (a_gene, b_gene) = (a.0.get(i).unwrap_or(&u32::MAX), b.0.get(j).unwrap_or(&u32::MAX));
        let x = if a_gene <= b_gene { f64::from(a.1[i]) } else { 0.0 };
        let y = if b_gene <= a_gene { f64::from(b.1[j]) } else { 0.0 };
        (i, j) = (i + usize::from(a_gene <= b_gene), j + usize::from(b_gene <= a_gene));
        gaps += (x - y) * (x - y);
        widest = widest.max((x - y).abs());
        (product, a_squares, b_squares) = (product + x * y, a_squares + x * x, b_squares + y * y);
    }
    [gaps.sqrt(), 1.0 - product / (a_squares * b_squares).sqrt().max(f64::MIN_POSITIVE), widest]
}
