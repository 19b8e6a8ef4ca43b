//! Exact nearest neighbours by Euclidean distance.

use rayon::prelude::*;

use crate::runtime::Monitor;
use crate::sclrtc::ABSENT;
use crate::sclrtc::lanes::{Lanes, WIDTH, vectorized};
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
            self.0.pop();
            self.0.insert(self.0.partition_point(|&(other, _)| other <= distance), (distance, cell as u32));
        }
    }

    pub fn cells(&self) -> impl Iterator<Item = u32> {
        self.0.iter().map(|&(_, cell)| cell)
    }
}

/// For each point, itself and then its `count` − 1 nearest others; [`ABSENT`] where there are too few.
pub fn nearest(points: &[f32], dimensions: usize, count: usize, monitor: &Monitor) -> Result<Vec<u32>> {
    let fits = dimensions > 0 && count > 0 && points.len().is_multiple_of(dimensions);
    Error::unless(fits, "the points or the count of neighbours have an impossible size")?;
    let panels: Vec<Lanes> = points
        .chunks(WIDTH * dimensions)
        .flat_map(|points| {
            let coordinate = |point, axis| points.get(point * dimensions + axis).copied().unwrap_or(f32::INFINITY);
            (0..dimensions).map(move |axis| Lanes::from_fn(|point| coordinate(point, axis)))
        })
        .collect();

    let mut table = vec![ABSENT; points.len() / dimensions * count];
    let blocks = table.par_chunks_mut(QUERIES * count).zip(points.par_chunks(QUERIES * dimensions));
    blocks.enumerate().try_for_each(|(block, (table, queries))| {
        let mut found: Vec<_> = (0..table.len() / count).map(|at| Closest::new(block * QUERIES + at, count)).collect();
        for (index, panel) in panels.chunks_exact(dimensions).enumerate() {
            monitor.check()?;
            vectorized!(|_simd| search(panel, index * WIDTH, queries, &mut found));
        }
        table.iter_mut().zip(found.iter().flat_map(Closest::cells)).for_each(|(place, cell)| *place = cell);
        monitor.advance(found.len() as u64);
        Ok(())
    })?;
    Ok(table)
}

#[inline(always)]
fn search(panel: &[Lanes], first: usize, queries: &[f32], found: &mut [Closest]) {
    for (query, closest) in queries.chunks_exact(panel.len()).zip(found) {
        let mut distances = Lanes::ZERO;
        for (axis, &coordinate) in panel.iter().zip(query) {
            distances.add(|point| (axis[point] - coordinate).powi(2));
        }
        let limit = closest.limit();
        let mut closer = (0..WIDTH).fold(0, |bits, point| bits | u64::from(distances[point] < limit) << point);
        while closer != 0 {
            let point = closer.trailing_zeros() as usize;
            closest.offer(first + point, distances[point]);
            closer &= closer - 1;
        }
    }
}
