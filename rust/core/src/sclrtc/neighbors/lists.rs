//! Nearest neighbours among many points.
//!
//! K-means splits the points into lists, and each point is compared only with the lists that lie nearest to it. So the
//! cost for each point hardly grows with their number. Any run of queries can be answered apart from the others.

use std::ops::Range;

use rayon::prelude::*;

use super::nearest::{Closest, Nearest, Points, QUERIES};
use crate::numeric::lanes::{Lanes, WIDTH};
use crate::runtime::Monitor;
use crate::sclrtc::ABSENT;
use crate::{Error, Result};

/// The points in a list, on average.
const LIST: usize = 256;
/// How far a query looks for lists is judged from a sample of the centres, of which this many lie within that reach.
const JUDGES: usize = 32;

/// A few steps of k-means on an even sample of the points.
pub fn centres(points: Points, monitor: &Monitor) -> Result<Vec<f32>> {
    let (n_lists, dimensions) = (points.len().div_ceil(LIST).min(4 * points.len().isqrt()), points.dimensions);
    let evenly = |count: usize| -> Vec<f32> {
        (0..count).flat_map(|at| points.get((at * points.len() / count) as u32)).copied().collect()
    };
    let (sample, mut means) = (evenly((32 * n_lists).min(points.len())), evenly(n_lists));
    for _ in 0..5 {
        let homes = homes(Points::new(&sample, dimensions)?, Points::new(&means, dimensions)?, monitor)?;
        let mut counts = vec![0.0_f32; n_lists];
        for (point, home) in sample.chunks(dimensions).zip(homes) {
            counts[home as usize] += 1.0;
            let mean = means[home as usize * dimensions..].iter_mut().zip(point);
            mean.for_each(|(mean, coordinate)| *mean += (coordinate - *mean) / counts[home as usize]);
        }
    }
    Ok(means)
}

/// The nearest centre to each point.
pub fn homes(points: Points, centres: Points, monitor: &Monitor) -> Result<Vec<u32>> {
    Error::unless(points.dimensions == centres.dimensions, "the centres do not fit the points")?;
    let (panels, ids) = (centres.panels(), (0..centres.len() as u32).collect::<Vec<_>>());
    let nearest_centres = |queries: &[u32]| {
        let found = points.closest(queries, &panels, &ids, |_| Closest::new(ABSENT as usize, 2), monitor)?;
        Ok(found.iter().map(|closest| closest.cells().find(|&centre| centre != ABSENT).unwrap_or(0)).collect())
    };
    let all: Vec<u32> = (0..points.len() as u32).collect();
    Ok(all.par_chunks(QUERIES).map(nearest_centres).collect::<Result<Vec<Vec<_>>>>()?.concat())
}

/// The points, list after list. Each list starts on a new panel, and the slots that it leaves over are [`ABSENT`].
pub struct Lists<'a> {
    centres: Points<'a>,
    sizes: &'a [u32],
    /// The point in each slot.
    ids: &'a [u32],
    panels: &'a [Lanes],
    first_panels: Vec<usize>,
    centre_panels: Vec<Lanes>,
}

impl<'a> Lists<'a> {
    /// `panels` are laid out as those of [`Points`] are, and must start at a multiple of 64 bytes.
    pub fn new(centres: Points<'a>, sizes: &'a [u32], ids: &'a [u32], panels: &'a [f32]) -> Result<Self> {
        let panels: &[Lanes] = bytemuck::try_cast_slice(panels).unwrap_or_default();
        let mut first_panels = vec![0];
        for (list, &size) in sizes.iter().enumerate() {
            first_panels.push(first_panels[list] + (size as usize).div_ceil(WIDTH));
        }
        let n_panels = first_panels[sizes.len()];
        let fits = sizes.len() == centres.len() && ids.len() == n_panels * WIDTH;
        Error::unless(fits && panels.len() == n_panels * centres.dimensions, "the lists do not fit their points")?;
        Ok(Self { centres, sizes, ids, panels, first_panels, centre_panels: centres.panels() })
    }

    /// Compares each point in these `slots` with about `scanned` others. Runs that start at a multiple of 256 slots
    /// break ties as one long run does.
    pub fn search(&self, slots: Range<usize>, count: usize, scanned: usize, monitor: &Monitor) -> Result<Nearest> {
        Error::unless(count > 0 && scanned > 0 && slots.end <= self.ids.len(), "the search has an impossible size")?;
        // Queries from one list scan much the same lists, which then stay in the cache.
        let group = |first: usize| self.search_group(first..slots.end.min(first + QUERIES), count, scanned, monitor);
        let groups = slots.clone().into_par_iter().step_by(QUERIES).map(group).collect::<Result<Vec<_>>>()?;
        Ok(Nearest::of(&groups, count))
    }

    fn search_group(
        &self,
        slots: Range<usize>,
        count: usize,
        scanned: usize,
        monitor: &Monitor,
    ) -> Result<Vec<Closest>> {
        let (dimensions, slots) = (self.centres.dimensions, slots.filter(|&slot| self.ids[slot] != ABSENT));
        let point = |slot: usize| {
            self.panels[slot / WIDTH * dimensions..][..dimensions].iter().map(move |axis| axis[slot % WIDTH])
        };
        let coordinates: Vec<f32> = slots.clone().flat_map(point).collect();
        let queries = Points::new(&coordinates, dimensions)?;
        let mut found: Vec<_> = slots.map(|slot| Closest::new(self.ids[slot] as usize, count)).collect();
        for (list, visitors) in self.plan_visits(queries, scanned, monitor)? {
            // Twins can make a list of any length.
            let (first, n_panels) = (self.first_panels[list], scanned.min(self.sizes[list] as usize).div_ceil(WIDTH));
            let panels = &self.panels[first * dimensions..][..n_panels * dimensions];
            queries.scan(
                &visitors,
                panels,
                monitor,
                #[inline(always)]
                |query, panel, distances| {
                    found[query as usize].offer_panel(&self.ids[(first + panel) * WIDTH..], distances);
                },
            )?;
        }
        monitor.advance(found.len() as u64);
        Ok(found)
    }

    /// The lists to scan, nearest first, each with the queries that visit it.
    fn plan_visits(&self, queries: Points, scanned: usize, monitor: &Monitor) -> Result<Vec<(usize, Vec<u32>)>> {
        let (n_lists, n_panels) = (self.sizes.len(), self.sizes.len().div_ceil(WIDTH));
        let n_points: usize = self.sizes.iter().map(|&size| size as usize).sum();
        let most = scanned.saturating_mul(2 * n_lists).div_ceil(n_points.max(1)).min(n_lists);
        let (mut visitors, mut best_ranks) = (vec![Vec::new(); n_lists], vec![usize::MAX; n_lists]);
        let mut squares = vec![Lanes::ZERO; 16 * n_panels];
        for some in (0..queries.len() as u32).collect::<Vec<_>>().chunks(16) {
            queries.scan(
                some,
                &self.centre_panels,
                monitor,
                #[inline(always)]
                |query, panel, distances| {
                    squares[(query - some[0]) as usize * n_panels + panel] = *distances;
                },
            )?;
            for (&query, squares) in some.iter().zip(squares.chunks(n_panels)) {
                let mut seen = 0;
                for (rank, list) in lowest_first(&bytemuck::cast_slice(squares)[..n_lists], most).enumerate() {
                    visitors[list].push(query);
                    best_ranks[list] = best_ranks[list].min(rank);
                    seen += self.sizes[list] as usize;
                    if seen >= scanned {
                        break;
                    }
                }
            }
        }
        let mut visits: Vec<_> = visitors.into_iter().enumerate().filter(|(_, some)| !some.is_empty()).collect();
        visits.sort_by_key(|&(list, _)| best_ranks[list]);
        Ok(visits)
    }
}

/// The positions of about `count` of the lowest squares, in their order. A sample sets the bar, to spare sorting all.
fn lowest_first(squares: &[f32], count: usize) -> impl Iterator<Item = usize> {
    // Numbers that are not negative sort as their bits do.
    let stride = if count < squares.len() { (count / JUDGES).max(1) } else { 1 };
    let mut sample: Vec<u32> = squares.iter().step_by(stride).map(|square| square.to_bits()).collect();
    let bar = *sample.select_nth_unstable(count / stride - 1).1;
    let mut keys = Vec::with_capacity(2 * count);
    for (first, some) in (0..).step_by(32).zip(squares.chunks(32)) {
        let mut passed = some.iter().enumerate().fold(0, |bits, (at, x)| bits | u32::from(x.to_bits() <= bar) << at);
        while passed != 0 {
            let at = first + passed.trailing_zeros();
            keys.push(u64::from(squares[at as usize].to_bits()) << 32 | u64::from(at));
            passed &= passed - 1;
        }
    }
    keys.sort_unstable();
    keys.into_iter().map(|key| key as u32 as usize)
}
