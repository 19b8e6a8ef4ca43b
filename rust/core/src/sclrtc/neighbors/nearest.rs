//! Nearest neighbours by Euclidean distance.
//!
//! Among many points, k-means first splits them into lists, and each point is compared only with the lists that lie
//! nearest to it. So the cost for each point hardly grows with their number.

use pulp::Simd;
use rayon::prelude::*;

use crate::numeric::lanes::{Lanes, WIDTH};
use crate::numeric::simd::with_simd;
use crate::runtime::Monitor;
use crate::sclrtc::ABSENT;
use crate::{Error, Result};

/// Queries are taken this many at a time, so that each panel of points is fetched once for them all.
const QUERIES: usize = 64;

/// The points in a list, on average.
const LIST: usize = 256;
/// Results are put in their places after this many queries, so that they are never all held twice.
const WAVE: usize = 1024 * QUERIES;

/// For each point, itself and then its `count` − 1 nearest others.
///
/// The point itself is at −∞. Where there are too few others, [`ABSENT`] stands at ∞.
pub struct Nearest {
    pub members: Vec<u32>,
    pub squares: Vec<f32>,
    pub count: usize,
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
    fn offer_panel(&mut self, cells: &[u32], distances: &Lanes) {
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

/// Compares each point with about `scanned` others. The search is exact if there are no more than that.
pub fn nearest(points: &[f32], dimensions: usize, count: usize, scanned: usize, monitor: &Monitor) -> Result<Nearest> {
    let fits = dimensions > 0 && count > 0 && scanned > 0 && points.len().is_multiple_of(dimensions);
    Error::unless(fits, "the points or the count of neighbours have an impossible size")?;
    let points = Points { coordinates: points, dimensions };
    let mut order: Vec<u32> = (0..points.len() as u32).collect();
    let (centres, lists) = if points.len() <= scanned {
        (None, vec![List::new(points, &order)])
    } else {
        let centres = centres(points, monitor)?;
        let homes = assign(points, &order, &centres, monitor)?;
        // Queries from one list scan much the same lists, which then stay in the cache.
        order.sort_by_key(|&point| homes[point as usize]);
        let mut lists: Vec<_> = centres.ids.iter().map(|_| List::default()).collect();
        for ids in order.chunk_by(|&a, &b| homes[a as usize] == homes[b as usize]) {
            lists[homes[ids[0] as usize] as usize] = List::new(points, &ids[..ids.len().min(scanned)]);
        }
        (Some(centres), lists)
    };

    let search = |queries: &[u32]| {
        let mut found: Vec<_> = queries.iter().map(|&point| Closest::new(point as usize, count)).collect();
        let visits = match &centres {
            Some(centres) => plan_visits(points, queries, centres, &lists, scanned, monitor)?,
            None => vec![(0, (0..queries.len()).collect())],
        };
        for (list, visitors) in visits {
            lists[list].scan(points, queries, &visitors, &mut found, monitor)?;
        }
        monitor.advance(queries.len() as u64);
        Ok(found)
    };
    let mut table =
        Nearest { members: vec![ABSENT; order.len() * count], squares: vec![0.0; order.len() * count], count };
    for wave in order.chunks(WAVE) {
        let found = wave.par_chunks(QUERIES).map(search).collect::<Result<Vec<_>>>()?;
        for (&point, closest) in wave.iter().zip(found.iter().flatten()) {
            for (at, &pair) in (point as usize * count..).zip(&closest.0) {
                (table.squares[at], table.members[at]) = pair;
            }
        }
    }
    Ok(table)
}

/// The lists to scan, nearest first, each with the positions of the queries that visit it.
fn plan_visits(
    points: Points,
    queries: &[u32],
    centres: &List,
    lists: &[List],
    scanned: usize,
    monitor: &Monitor,
) -> Result<Vec<(usize, Vec<usize>)>> {
    let most = (2 * scanned * lists.len()).div_ceil(points.len()).min(lists.len());
    let ranked = centres.rank(points, queries, most, monitor)?;
    let (mut visits, mut places, mut seen) = (Vec::new(), vec![usize::MAX; lists.len()], vec![0; queries.len()]);
    for rank in 1..=most {
        for (query, closest) in ranked.iter().enumerate() {
            let list = closest.0[rank].1 as usize;
            if seen[query] < scanned && list < lists.len() {
                if places[list] == usize::MAX {
                    places[list] = visits.len();
                    visits.push((list, Vec::new()));
                }
                visits[places[list]].1.push(query);
                seen[query] += lists[list].ids.len();
            }
        }
    }
    Ok(visits)
}

/// A few steps of k-means on an even sample of the points.
fn centres(points: Points, monitor: &Monitor) -> Result<List> {
    let n_lists = points.len().div_ceil(LIST).min(4 * points.len().isqrt());
    let evenly = |count: usize| (0..count).map(|at| (at * points.len() / count) as u32).collect::<Vec<_>>();
    let (sample, ids) = (evenly((32 * n_lists).min(points.len())), (0..n_lists as u32).collect::<Vec<_>>());
    let mut means: Vec<f32> = evenly(n_lists).iter().flat_map(|&point| points.get(point)).copied().collect();
    let as_list = |means: &[f32]| List::new(Points { coordinates: means, ..points }, &ids);
    for _ in 0..5 {
        let mut counts = vec![0.0_f32; n_lists];
        for (&point, home) in sample.iter().zip(assign(points, &sample, &as_list(&means), monitor)?) {
            counts[home as usize] += 1.0;
            let mean = means[home as usize * points.dimensions..].iter_mut().zip(points.get(point));
            mean.for_each(|(mean, coordinate)| *mean += (coordinate - *mean) / counts[home as usize]);
        }
    }
    Ok(as_list(&means))
}

/// The nearest centre to each of the queries.
fn assign(points: Points, queries: &[u32], centres: &List, monitor: &Monitor) -> Result<Vec<u32>> {
    let last = centres.ids.len() as u32 - 1;
    let homes =
        |queries| Ok(centres.rank(points, queries, 1, monitor)?.iter().map(|found| found.0[1].1.min(last)).collect());
    Ok(queries.par_chunks(QUERIES).map(homes).collect::<Result<Vec<Vec<_>>>>()?.concat())
}

#[derive(Clone, Copy)]
struct Points<'a> {
    coordinates: &'a [f32],
    dimensions: usize,
}

impl<'a> Points<'a> {
    fn len(self) -> usize {
        self.coordinates.len() / self.dimensions
    }

    #[inline(always)]
    fn get(self, point: u32) -> &'a [f32] {
        &self.coordinates[point as usize * self.dimensions..][..self.dimensions]
    }
}

/// Some points, as panels in which 64 of them lie side by side.
#[derive(Default)]
struct List {
    ids: Vec<u32>,
    panels: Vec<Lanes>,
}

impl List {
    fn new(points: Points, ids: &[u32]) -> Self {
        let panels = ids.chunks(WIDTH).flat_map(|ids| {
            let coordinate = |lane, axis: usize| ids.get(lane).map_or(f32::INFINITY, |&id| points.get(id)[axis]);
            (0..points.dimensions).map(move |axis| Lanes::from_fn(|lane| coordinate(lane, axis)))
        });
        Self { ids: ids.to_vec(), panels: panels.collect() }
    }

    /// For queries that are not in this list, its `count` nearest points, after an empty first place.
    fn rank(&self, points: Points, queries: &[u32], count: usize, monitor: &Monitor) -> Result<Vec<Closest>> {
        let mut found: Vec<_> = queries.iter().map(|_| Closest::new(ABSENT as usize, count + 1)).collect();
        self.scan(points, queries, &(0..queries.len()).collect::<Vec<_>>(), &mut found, monitor)?;
        Ok(found)
    }

    /// Offers every point of this list to the queries at the positions `visitors`.
    fn scan(
        &self,
        points: Points,
        queries: &[u32],
        visitors: &[usize],
        found: &mut [Closest],
        monitor: &Monitor,
    ) -> Result<()> {
        for (panel, ids) in self.panels.chunks_exact(points.dimensions).zip(self.ids.chunks(WIDTH)) {
            monitor.check()?;
            // Two queries at once give enough running sums to hide the latency of a multiply-add.
            with_simd!(|simd| for pair in visitors.chunks(2) {
                let distances =
                    distances(simd, panel, points.get(queries[pair[0]]), points.get(queries[pair[pair.len() - 1]]));
                for (&query, distances) in pair.iter().zip(&distances) {
                    found[query].offer_panel(ids, distances);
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
