//! Where the blocks get G and b.
//!
//! Both are sums over the columns, which may come in parts. Each part is summed alone, and the parts are added in
//! order, so the bits are the same wherever the parts were summed.

use std::ops::Range;

use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use crate::Result;
use crate::cogaps::normal::likelihood::Conditional;
use crate::numeric::panel::{Panel, add_multiple};
use crate::numeric::simd::vectorized;
use crate::runtime::Monitor;

/// Rows that are summed together share each piece of a large held factor.
const ROWS_PER_TASK: usize = 32;

pub trait Source: Sync {
    /// Whether the held factor is all zero in this pattern.
    fn is_blind_to(&self, pattern: usize) -> bool;

    /// Whether it is quicker to ask for many rows at a time.
    fn favours_many_rows(&self) -> bool;

    /// Writes G (K rows of `grams`) and b (one of `projections`) for each of `rows`.
    fn write_sums(
        &self,
        rows: Range<usize>,
        grams: &mut Panel,
        projections: &mut Panel,
        monitor: &Monitor,
    ) -> Result<()>;
}

/// Parts that are at hand are summed as their rows are needed, which takes next to no memory.
impl Source for &[Conditional<'_>] {
    fn is_blind_to(&self, pattern: usize) -> bool {
        self.iter().all(|part| part.is_blind_to(pattern))
    }

    fn favours_many_rows(&self) -> bool {
        self.iter().map(Conditional::n_pieces).sum::<usize>() > 1
    }

    fn write_sums(
        &self,
        rows: Range<usize>,
        grams: &mut Panel,
        projections: &mut Panel,
        monitor: &Monitor,
    ) -> Result<()> {
        vectorized(
            #[inline(always)]
            || {
                self[0].write_sums(rows.clone(), grams, projections, monitor)?;
                let mut scratch = None;
                for part in &self[1..] {
                    let [more_grams, more_projections] =
                        scratch.get_or_insert_with(|| [grams.clone(), projections.clone()]);
                    part.write_sums(rows.clone(), more_grams, more_projections, monitor)?;
                    add_multiple(grams.padded_mut(), 1.0, more_grams.padded());
                    add_multiple(projections.padded_mut(), 1.0, more_projections.padded());
                }
                Ok(())
            },
        )
    }
}

/// The sums of every row, in a form that can travel. The default is the sum over no parts.
#[derive(Default, Serialize, Deserialize)]
pub struct Table {
    /// For each row, b and then the lower triangle of G.
    sums: Vec<f32>,
    is_blind: Vec<bool>,
}

impl Table {
    pub fn of(part: &Conditional, monitor: &Monitor) -> Result<Self> {
        let (k, source) = (part.n_patterns(), std::slice::from_ref(part));
        let mut sums = vec![0.0; part.observations.n_rows() * per_row(k)];
        sums.par_chunks_mut(ROWS_PER_TASK * per_row(k)).enumerate().try_for_each_init(
            || [k, 1].map(|height| Panel::zeros(ROWS_PER_TASK * height, k)),
            |[grams, projections], (task, sums)| {
                let first = task * ROWS_PER_TASK;
                source.write_sums(first..first + sums.len() / per_row(k), grams, projections, monitor)?;
                for (row, sums) in sums.chunks_exact_mut(per_row(k)).enumerate() {
                    sums[..k].copy_from_slice(&projections.row(row)[..k]);
                    for i in 0..k {
                        sums[k + i * (i + 1) / 2..][..=i].copy_from_slice(&grams.row(row * k + i)[..=i]);
                    }
                }
                Ok(())
            },
        )?;
        Ok(Self { sums, is_blind: (0..k).map(|pattern| part.is_blind_to(pattern)).collect() })
    }

    pub fn add(&mut self, next: Self) {
        if self.sums.is_empty() {
            *self = next;
        } else {
            self.sums.iter_mut().zip(next.sums).for_each(|(sum, part)| *sum += part);
            self.is_blind.iter_mut().zip(next.is_blind).for_each(|(is_blind, also)| *is_blind &= also);
        }
    }
}

impl Source for Table {
    fn is_blind_to(&self, pattern: usize) -> bool {
        self.is_blind[pattern]
    }

    fn favours_many_rows(&self) -> bool {
        false
    }

    fn write_sums(
        &self,
        rows: Range<usize>,
        grams: &mut Panel,
        projections: &mut Panel,
        monitor: &Monitor,
    ) -> Result<()> {
        let k = self.is_blind.len();
        for (index, row) in rows.enumerate() {
            let (projection, triangle) = self.sums[row * per_row(k)..].split_at(k);
            projections.row_mut(index)[..k].copy_from_slice(projection);
            for i in 0..k {
                for (j, sum) in grams.row_mut(index * k + i)[..k].iter_mut().enumerate() {
                    *sum = triangle[i.max(j) * (i.max(j) + 1) / 2 + i.min(j)];
                }
            }
        }
        monitor.check()
    }
}

fn per_row(k: usize) -> usize {
    k + k * (k + 1) / 2
}
