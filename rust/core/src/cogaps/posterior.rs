//! Summaries of the samples.

use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use crate::numeric::panel::Panel;

const ROWS_PER_TASK: usize = 1024;

/// A factor's posterior, rows x patterns.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Estimate {
    pub mean: Vec<f32>,
    pub sd: Vec<f32>,
}

impl Estimate {
    pub(super) fn stacked(parts: impl Iterator<Item = Self>) -> Self {
        let (means, sds): (Vec<_>, Vec<_>) = parts.map(|part| (part.mean, part.sd)).unzip();
        Self { mean: means.concat(), sd: sds.concat() }
    }
}

/// The two factors at one moment, scaled as samples are.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Snapshot {
    /// Sweeps done, counted through both phases.
    pub iteration: u64,
    pub genes: Vec<f32>,
    pub cells: Vec<f32>,
}

/// The product does not fix a pattern's scale, so a sample is rescaled until its largest cell weight is 1.
#[derive(Clone, Serialize, Deserialize)]
pub struct Scales {
    pub genes: Vec<f64>,
    pub cells: Vec<f64>,
}

impl Scales {
    /// `cells` are the rows of the cell factor, or any that have the same largest weights.
    pub fn of<'a>(n_patterns: usize, cells: impl Iterator<Item = &'a [f32]>) -> Self {
        let largest = largest_weights(n_patterns, cells);
        let genes: Vec<f64> = largest.iter().map(|&x| if x > 0.0 { x.into() } else { 1.0 }).collect();
        Self { cells: genes.iter().map(|x| x.recip()).collect(), genes }
    }

    pub fn none(n_patterns: usize) -> Self {
        Self { genes: vec![1.0; n_patterns], cells: vec![1.0; n_patterns] }
    }

    pub fn snapshot<'a>(&self, iteration: u64, genes: &Panel, cells: impl Iterator<Item = &'a [f32]>) -> Snapshot {
        Snapshot {
            iteration,
            genes: genes.rows().flat_map(|row| scaled(row, &self.genes)).map(|x| x as f32).collect(),
            cells: cells.flat_map(|row| scaled(row, &self.cells)).map(|x| x as f32).collect(),
        }
    }
}

pub fn largest_weights<'a>(n_patterns: usize, rows: impl Iterator<Item = &'a [f32]>) -> Vec<f32> {
    let mut largest = vec![0.0f32; n_patterns];
    for row in rows {
        largest.iter_mut().zip(row).for_each(|(largest, &x)| *largest = largest.max(x));
    }
    largest
}

fn scaled(row: &[f32], scales: &[f64]) -> impl Iterator<Item = f64> {
    row.iter().zip(scales).map(|(&x, scale)| f64::from(x) * scale)
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Moments {
    pub n_samples: u64,
    /// For each element, the running mean and the sum of squared deviations from it (Welford's method).
    pub values: Vec<[f64; 2]>,
}

impl Moments {
    pub fn new(n_elements: usize) -> Self {
        Self { n_samples: 0, values: vec![[0.0; 2]; n_elements] }
    }

    pub fn add(&mut self, factor: &Panel, scales: &[f64]) {
        self.n_samples += 1;
        let (share, rows) = (1.0 / self.n_samples as f64, self.values.par_chunks_mut(factor.width()));
        rows.enumerate().with_min_len(ROWS_PER_TASK).for_each(|(row, moments)| {
            for ([mean, squares], x) in moments.iter_mut().zip(scaled(factor.row(row), scales)) {
                let deviation = x - *mean;
                *mean += share * deviation;
                *squares += deviation * (x - *mean);
            }
        });
    }

    pub fn estimate(&self) -> Estimate {
        let freedom = self.n_samples.saturating_sub(1).max(1) as f64;
        let (mean, sd) =
            self.values.iter().map(|&[mean, squares]| (mean as f32, (squares / freedom).sqrt() as f32)).unzip();
        Estimate { mean, sd }
    }
}

/// Adds one to the count of each gene's largest weight.
pub fn count_tops(counts: &mut [u32], genes: &Panel, scales: &[f64]) {
    counts.par_chunks_mut(genes.width()).enumerate().with_min_len(ROWS_PER_TASK).for_each(|(gene, counts)| {
        let weights = scaled(genes.row(gene), scales).enumerate();
        let (top, weight) = weights.fold((0, 0.0), |best, next| if next.1 > best.1 { next } else { best });
        counts[top] += u32::from(weight > 0.0);
    });
}
