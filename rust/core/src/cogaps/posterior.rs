//! Summaries of the samples.

use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use crate::numeric::panel::Panel;

const ROWS_PER_TASK: usize = 1024;

/// A factor's posterior, rows x patterns.
#[derive(Clone, Debug, PartialEq)]
pub struct Estimate {
    pub mean: Vec<f32>,
    pub sd: Vec<f32>,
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
pub struct Scales {
    genes: Vec<f64>,
    cells: Vec<f64>,
}

impl Scales {
    pub fn of(cells: &Panel) -> Self {
        let mut largest = vec![0.0f32; cells.width()];
        for row in cells.rows() {
            largest.iter_mut().zip(row).for_each(|(largest, &x)| *largest = largest.max(x));
        }
        let genes: Vec<f64> = largest.iter().map(|&x| if x > 0.0 { x.into() } else { 1.0 }).collect();
        Self { cells: genes.iter().map(|x| x.recip()).collect(), genes }
    }

    pub fn none(n_patterns: usize) -> Self {
        Self { genes: vec![1.0; n_patterns], cells: vec![1.0; n_patterns] }
    }

    pub fn snapshot(&self, iteration: u64, genes: &Panel, cells: &Panel) -> Snapshot {
        let apply =
            |factor: &Panel, scales| factor.rows().flat_map(|row| scaled(row, scales)).map(|x| x as f32).collect();
        Snapshot { iteration, genes: apply(genes, &self.genes), cells: apply(cells, &self.cells) }
    }
}

fn scaled(row: &[f32], scales: &[f64]) -> impl Iterator<Item = f64> {
    row.iter().zip(scales).map(|(&x, scale)| f64::from(x) * scale)
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Posterior {
    pub n_samples: u64,
    /// For each element, the running mean and the sum of squared deviations from it (Welford's method).
    genes: Vec<[f64; 2]>,
    cells: Vec<[f64; 2]>,
    /// For each gene and pattern, the samples in which that was the gene's largest weight.
    top_counts: Vec<u32>,
}

impl Posterior {
    pub fn new(n_genes: usize, n_cells: usize, n_patterns: usize) -> Self {
        Self {
            n_samples: 0,
            genes: vec![[0.0; 2]; n_genes * n_patterns],
            cells: vec![[0.0; 2]; n_cells * n_patterns],
            top_counts: vec![0; n_genes * n_patterns],
        }
    }

    pub fn add(&mut self, genes: &Panel, cells: &Panel, scales: &Scales) {
        self.n_samples += 1;
        let (share, k) = (1.0 / self.n_samples as f64, genes.width());
        for (moments, factor, scales) in
            [(&mut self.genes, genes, &scales.genes), (&mut self.cells, cells, &scales.cells)]
        {
            moments.par_chunks_mut(k).enumerate().with_min_len(ROWS_PER_TASK).for_each(|(row, moments)| {
                for ([mean, squares], x) in moments.iter_mut().zip(scaled(factor.row(row), scales)) {
                    let deviation = x - *mean;
                    *mean += share * deviation;
                    *squares += deviation * (x - *mean);
                }
            });
        }
        self.top_counts.par_chunks_mut(k).enumerate().with_min_len(ROWS_PER_TASK).for_each(|(gene, counts)| {
            let weights = scaled(genes.row(gene), &scales.genes).enumerate();
            let (top, weight) = weights.fold((0, 0.0), |best, next| if next.1 > best.1 { next } else { best });
            counts[top] += u32::from(weight > 0.0);
        });
    }

    pub fn genes(&self) -> Estimate {
        self.estimate(&self.genes)
    }

    pub fn cells(&self) -> Estimate {
        self.estimate(&self.cells)
    }

    pub fn top_shares(&self) -> Vec<f32> {
        self.top_counts.iter().map(|&count| count as f32 / self.n_samples as f32).collect()
    }

    fn estimate(&self, moments: &[[f64; 2]]) -> Estimate {
        let freedom = self.n_samples.saturating_sub(1).max(1) as f64;
        let (mean, sd) =
            moments.iter().map(|&[mean, squares]| (mean as f32, (squares / freedom).sqrt() as f32)).unzip();
        Estimate { mean, sd }
    }
}
