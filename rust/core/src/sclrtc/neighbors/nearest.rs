//! Nearest neighbours by Euclidean distance, among points that lie side by side in panels.

use pulp::Simd;
use rayon::prelude::*;

use crate::numeric::lanes::{Lanes, WIDTH};
use crate::numeric::simd::with_simd;
use crate::runtime::Monitor;
use crate::sclrtc::ABSENT;
use crate::{Error, Result};

/// Queries are taken this many at a time, so that each panel of points is fetched once for them all.
pub(super) const QUERIES: usize = 4 * WIDTH;

/// For each point, itself and then its `count` − 1 nearest others.
///
/// The point itself is at −∞. Where there are too few others, [`ABSENT`] stands at ∞.
pub struct Nearest {
    pub members: Vec<u32>,
    pub squares: Vec<f32>,
    pub count: usize,
}

impl Nearest {
    pub(super) fn of(groups: &[Vec<Closest>], count: usize) -> Self {
        let (squares, members) = groups.iter().flatten().flat_map(|closest| &closest.0).copied().unzip();
        Self { members, squares, count }
    }
}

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

    #[inline(always)]
    pub fn offer_panel(&mut self, cells: &[u32], distances: &Lanes) {
        let limit = self.limit();
        if distances.iter().fold(false, |any, &distance| any | (distance < limit)) {
            let mut closer = (0..WIDTH).fold(0, |bits, lane| bits | u64::from(distances[lane] < limit) << lane);
            while closer != 0 {
                let lane = closer.trailing_zeros() as usize;
                self.offer(cells[lane] as usize, distances[lane]);
                closer &= closer - 1;
            }
        }
    }

    pub fn cells(&self) -> impl Iterator<Item = u32> {
        self.0.iter().map(|&(_, cell)| cell)
    }
}

/// Compares each point with every other.
pub fn nearest(points: &[f32], dimensions: usize, count: usize, monitor: &Monitor) -> Result<Nearest> {
    Error::unless(count > 0, "a point must count as its own neighbour")?;
    let points = Points::new(points, dimensions)?;
    let (panels, ids) = (points.panels(), (0..points.len() as u32).collect::<Vec<_>>());
    let search = |queries: &[u32]| {
        let found = points.closest(queries, &panels, &ids, |point| Closest::new(point as usize, count), monitor)?;
        monitor.advance(queries.len() as u64);
        Ok(found)
    };
    Ok(Nearest::of(&ids.par_chunks(QUERIES).map(search).collect::<Result<Vec<_>>>()?, count))
}

/// A row of coordinates for each point.
#[derive(Clone, Copy)]
pub struct Points<'a> {
    coordinates: &'a [f32],
    pub(super) dimensions: usize,
}

impl<'a> Points<'a> {
    pub fn new(coordinates: &'a [f32], dimensions: usize) -> Result<Self> {
        let fits = dimensions > 0 && coordinates.len().is_multiple_of(dimensions);
        Error::unless(fits, "the points have an impossible size")?;
        Ok(Self { coordinates, dimensions })
    }

    pub(super) fn len(self) -> usize {
        self.coordinates.len() / self.dimensions
    }

    #[inline(always)]
    pub(super) fn get(self, point: u32) -> &'a [f32] {
        &self.coordinates[point as usize * self.dimensions..][..self.dimensions]
    }

    /// A panel has the lanes of 64 points for each axis. Those past the last point are infinitely far.
    pub(super) fn panels(self) -> Vec<Lanes> {
        let panel = |rows: &'a [f32]| {
            let coordinate = move |at: usize| rows.get(at).copied().unwrap_or(f32::INFINITY);
            (0..self.dimensions).map(move |axis| Lanes::from_fn(|lane| coordinate(lane * self.dimensions + axis)))
        };
        self.coordinates.chunks(WIDTH * self.dimensions).flat_map(panel).collect()
    }

    /// Offers every point of `panels`, under its number in `ids`, to each of the consecutive `queries`.
    pub(super) fn closest(
        self,
        queries: &[u32],
        panels: &[Lanes],
        ids: &[u32],
        start: impl Fn(u32) -> Closest,
        monitor: &Monitor,
    ) -> Result<Vec<Closest>> {
        let mut found: Vec<_> = queries.iter().copied().map(start).collect();
        self.scan(
            queries,
            panels,
            monitor,
            #[inline(always)]
            |query, panel, distances| {
                found[(query - queries[0]) as usize].offer_panel(&ids[panel * WIDTH..], distances);
            },
        )?;
        Ok(found)
    }

    /// Tells `receive` the squared distances from each of the `queries` to each panel, with the numbers of both.
    #[inline(always)]
    pub(super) fn scan(
        self,
        queries: &[u32],
        panels: &[Lanes],
        monitor: &Monitor,
        mut receive: impl FnMut(u32, usize, &Lanes),
    ) -> Result<()> {
        for (number, panel) in panels.chunks_exact(self.dimensions).enumerate() {
            monitor.check()?;
            // Two queries at once give enough running sums to hide the latency of a multiply-add.
            with_simd!(|simd| for pair in queries.chunks(2) {
                let distances = distances(simd, panel, self.get(pair[0]), self.get(pair[pair.len() - 1]));
                for (&query, distances) in pair.iter().zip(&distances) {
                    receive(query, number, distances);
                }
            });
        }
        Ok(())
    }
}

#[inline(always)]
fn distances<S: Simd>(simd: S, panel: &[Lanes], first: &[f32], second: &[f32]) -> [Lanes; 2] {
    let mut distances: [Lanes; 2] = [Lanes::ZERO; 2];
    for ((axis, &a), &b) in panel.iter().zip(first).zip(second) {
        for (distances, coordinate) in distances.iter_mut().zip([a, b]) {
            for (sum, &points) in distances.vectors_mut::<S>().iter_mut().zip(axis.vectors::<S>()) {
                let gap = simd.sub_f32s(points, simd.splat_f32s(coordinate));
                *sum = simd.mul_add_e_f32s(gap, gap, *sum);
            }
        }
    }
    distances
}
