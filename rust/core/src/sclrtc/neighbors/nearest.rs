//! Exact nearest neighbours by Euclidean distance.

use pulp::Simd;
use rayon::prelude::*;

use crate::numeric::lanes::{Lanes, WIDTH};
use crate::numeric::simd::with_simd;
use crate::runtime::Monitor;
use crate::sclrtc::ABSENT;
use crate::{Error, Result};

/// Queries are taken this many at a time, so that each panel of points is fetched once for them all.
const QUERIES: usize = 64;

/// The least distant of the cells offered so far, in order. Of equals, the first offered wins.
pub(super) struct Closest(Vec<(f32, u32)>);

impl Closest {
    /// Starts with the cell itself, which not even its twin displaces.
    pub fn new(cell: usize, count: usize) -> Self {
        let mut best = vec![(f32::INFINITY, ABSENT); count];
        best[0] = (f32::NEG_INFINITY, cell as u32);
        Self(best)
    }

    #[inline(always)]
    fn limit(&self) -> f32 {
        self.0[self.0.len() - 1].0
    }

    #[inline(always)]
    pub fn offer(&mut self, cell: usize, distance: f32) {
        if distance < self.limit() && cell as u32 != self.0[0].1 {
            // The cell itself, at −∞, ends this walk.
            let best = &mut self.0[..];
            let mut at = best.len() - 1;
            while best[at - 1].0 > distance {
                best[at] = best[at - 1];
                at -= 1;
            }
            best[at] = (distance, cell as u32);
        }
    }

    pub fn cells(&self) -> impl Iterator<Item = u32> {
        self.0.iter().map(|&(_, cell)| cell)
    }
}

/// For each point, itself and then its `count` − 1 nearest others, each after its squared distance.
///
/// The point itself is at −∞. Where there are too few others, [`ABSENT`] stands at ∞.
pub fn nearest(points: &[f32], dimensions: usize, count: usize, monitor: &Monitor) -> Result<Vec<(f32, u32)>> {
    let fits = dimensions > 0 && count > 0 && points.len().is_multiple_of(dimensions);
    Error::unless(fits, "the points or the count of neighbours have an impossible size")?;
    let panels: Vec<Lanes> = points
        .chunks(WIDTH * dimensions)
        .flat_map(|points| {
            let coordinate = |point, axis| points.get(point * dimensions + axis).copied().unwrap_or(f32::INFINITY);
            (0..dimensions).map(move |axis| Lanes::from_fn(|point| coordinate(point, axis)))
        })
        .collect();

    let mut table = vec![(0.0, ABSENT); points.len() / dimensions * count];
    let blocks = table.par_chunks_mut(QUERIES * count).zip(points.par_chunks(QUERIES * dimensions));
    blocks.enumerate().try_for_each(|(block, (table, queries))| {
        let mut found: Vec<_> = (0..table.len() / count).map(|at| Closest::new(block * QUERIES + at, count)).collect();
        for (index, panel) in panels.chunks_exact(dimensions).enumerate() {
            monitor.check()?;
            with_simd!(|simd| search(simd, panel, index * WIDTH, queries, &mut found));
        }
        table.chunks_mut(count).zip(&found).for_each(|(row, closest)| row.copy_from_slice(&closest.0));
        monitor.advance(found.len() as u64);
        Ok(())
    })?;
    Ok(table)
}

#[inline(always)]
fn search<S: Simd>(simd: S, panel: &[Lanes], first: usize, queries: &[f32], found: &mut [Closest]) {
    // Two queries at once give enough running sums to hide the latency of a multiply-add.
    for (queries, found) in queries.chunks(2 * panel.len()).zip(found.chunks_mut(2)) {
        let mut distances: [Lanes; 2] = [Lanes::ZERO; 2];
        for ((axis, &a), &b) in panel.iter().zip(queries).zip(&queries[queries.len() - panel.len()..]) {
            for (distances, coordinate) in distances.iter_mut().zip([a, b]) {
                for (sum, &points) in distances.vectors_mut::<S>().iter_mut().zip(axis.vectors::<S>()) {
                    let gap = simd.sub_f32s(points, simd.splat_f32s(coordinate));
                    *sum = simd.mul_add_e_f32s(gap, gap, *sum);
                }
            }
        }
        for (closest, distances) in found.iter_mut().zip(&distances) {
            let limit = closest.limit();
            if !distances.iter().fold(false, |any, &distance| any | (distance < limit)) {
                continue;
            }
            let mut closer = (0..WIDTH).fold(0, |bits, point| bits | u64::from(distances[point] < limit) << point);
            while closer != 0 {
                let point = closer.trailing_zeros() as usize;
                closest.offer(first + point, distances[point]);
                closer &= closer - 1;
            }
        }
    }
}
