//! What the queue's proposals need from the data, worked out once for each turn as far as memory allows.

use rayon::prelude::*;

use crate::Result;
use crate::cogaps::atoms::Element;
use crate::cogaps::normal::likelihood::{Conditional, Likelihood};
use crate::numeric::panel::{LINE, Panel, dot};
use crate::numeric::simd::prefetch;
use crate::runtime::Monitor;

/// The memory for G, for each stored entry of the data. `NormalProblem.bytes_to_run` counts on it.
const BYTES_PER_ENTRY: usize = 6;
/// A task with fewer entries to visit than this takes less time than handing it to another thread.
/// Tests split every queue, however small.
const MIN_ENTRIES_PER_TASK: usize = if cfg!(test) { 1 } else { 3000 };
/// Apart from its sums, a proposal takes as long as visiting this many entries.
const ENTRIES_PER_PROPOSAL: usize = 10;
const ROWS_PER_TASK: usize = 512;

/// Each row's b, and G for the longest rows that fit. The others sum what they need of G at each use.
pub struct RowSums<'a> {
    conditional: &'a Conditional<'a>,
    projections: Panel,
    /// K x K values for each row that is kept. Only the end is padded.
    grams: Vec<f32>,
    /// Where each row's G starts, and where the last ends.
    starts: Vec<usize>,
    pub proposals_per_task: usize,
}

impl<'a> RowSums<'a> {
    pub fn new(conditional: &'a Conditional, monitor: &Monitor) -> Result<Self> {
        let (observations, k) = (conditional.observations, conditional.n_patterns());
        let (n_rows, n_entries) = (observations.n_rows(), observations.n_entries());
        let lengths = || (0..n_rows).map(|row| observations.reweighted(row).columns.len());
        let shortest = shortest_kept(lengths().collect(), BYTES_PER_ENTRY * n_entries / (k * k * size_of::<f32>()));
        let mut starts = vec![0; n_rows + 1];
        for (row, length) in lengths().enumerate() {
            starts[row + 1] = starts[row] + if length >= shortest { k * k } else { 0 };
        }

        let (mut grams, mut projections) = (vec![0.0; starts[n_rows] + LINE], Panel::zeros(n_rows, k));
        let (mut rest, stride) = (grams.as_mut_slice(), projections.stride());
        let by_row: Vec<_> = starts.windows(2).filter_map(|ends| rest.split_off_mut(..ends[1] - ends[0])).collect();
        let rows = by_row.into_par_iter().zip(projections.padded_mut().par_chunks_mut(stride)).enumerate();
        rows.with_min_len(items_per_task(n_entries, n_rows)).try_for_each_init(
            || [k, 1].map(|height| Panel::zeros(height, k)),
            |[gram, projection], (row, (kept, out))| {
                if kept.is_empty() {
                    conditional.projection(row, out);
                    return monitor.check();
                }
                conditional.write_sums(row..row + 1, gram, projection, monitor)?;
                kept.chunks_exact_mut(k).zip(gram.rows()).for_each(|(kept, values)| kept.copy_from_slice(values));
                out.copy_from_slice(projection.padded());
                Ok(())
            },
        )?;
        let proposals_per_task = items_per_task(lengths().filter(|&length| length < shortest).sum(), n_rows);
        Ok(Self { conditional, projections, grams, starts, proposals_per_task })
    }

    #[inline(always)]
    pub fn is_kept(&self, row: usize) -> bool {
        self.starts[row] < self.starts[row + 1]
    }

    /// Σ w D² − χ², which is a·(2 b − G a), if every row's G is kept.
    pub fn explained(&self, factor: &Panel) -> Option<f64> {
        let of_row = |row: usize| {
            let (a, gram) = (factor.row(row), &self.grams[self.starts[row]..]);
            let terms = (0..factor.width()).map(|i| f64::from(a[i]) * dot(&gram[i * factor.width()..], a));
            2.0 * dot(self.projections.row(row), a) - terms.sum::<f64>()
        };
        // Summed in order, so that the thread count cannot change the rounding.
        let rows = (0..factor.n_rows()).into_par_iter().with_min_len(ROWS_PER_TASK);
        Some(rows.map(|row| self.is_kept(row).then(|| of_row(row))).collect::<Option<Vec<_>>>()?.iter().sum())
    }

    /// Starts loading what an element's proposal will read, so that the proposals of a queue wait for memory together.
    #[inline(always)]
    pub fn prefetch(&self, Element { row, pattern }: Element, factor: &Panel) {
        let gram_row = self.starts[row] + pattern * factor.width();
        prefetch(&self.grams, gram_row);
        prefetch(&self.grams, gram_row + LINE - 1);
        prefetch(self.projections.padded(), row * factor.stride() + pattern);
        prefetch(factor.padded(), row * factor.stride());
    }

    pub fn likelihood(&'a self, factor: &'a Panel, temperature: f32) -> impl Likelihood {
        AtFactor { sums: self, factor, temperature, gram_row: None }
    }
}

/// The least length for which the rows that reach it number at most `room`.
fn shortest_kept(mut lengths: Vec<usize>, room: usize) -> usize {
    lengths.len().checked_sub(room + 1).map_or(0, |left_out| *lengths.select_nth_unstable(left_out).1 + 1)
}

fn items_per_task(n_entries: usize, n_rows: usize) -> usize {
    MIN_ENTRIES_PER_TASK.div_ceil(n_entries / n_rows + ENTRIES_PER_PROPOSAL)
}

/// The likelihood at the factor's present values.
struct AtFactor<'a> {
    sums: &'a RowSums<'a>,
    factor: &'a Panel,
    temperature: f32,
    /// Made when a row that is not kept first needs it.
    gram_row: Option<Panel>,
}

impl Likelihood for AtFactor<'_> {
    #[inline(always)]
    fn temperature(&self) -> f32 {
        self.temperature
    }

    #[inline(always)]
    fn is_blind_to(&self, pattern: usize) -> bool {
        self.sums.conditional.is_blind_to(pattern)
    }

    #[inline(always)]
    fn moments(&mut self, Element { row, pattern }: Element, other: usize) -> (f32, f32, f32) {
        let (sums, k) = (self.sums, self.factor.width());
        let gram_row = if sums.is_kept(row) {
            // Values past the end of this row meet the factor's padding, which is zero.
            &sums.grams[sums.starts[row] + pattern * k..]
        } else {
            let out = self.gram_row.get_or_insert_with(|| Panel::zeros(1, k)).padded_mut();
            sums.conditional.gram_row(row, pattern, out);
            out
        };
        let residual = f64::from(sums.projections.row(row)[pattern]) - dot(gram_row, self.factor.row(row));
        (gram_row[pattern], residual as f32, gram_row[other])
    }
}
