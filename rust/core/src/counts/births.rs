//! Proposes new patterns: sets of genes that rise together, beyond the fit, in a set of cells.
//!
//! Power iteration on the residuals finds broad ones. Keeping only the top of each vector between its steps draws it
//! towards rare ones, which hold too little of the variance to stand out otherwise.

use rayon::prelude::*;

use super::ascent::Factors;
use super::observations::Observations;
use super::residuals::Residuals;
use crate::Result;
use crate::numeric::linalg::Eigen;
use crate::numeric::panel::Panel;
use crate::numeric::random::Stream;
use crate::numeric::ranks::{centre_and_spread, nth_largest};
use crate::runtime::Monitor;

const CANDIDATES: usize = 32;
const FROM_SINGLE_CELLS: usize = 8;
const PLAIN_STEPS: usize = 3;
const SPARSE_STEPS: usize = 10;
/// A candidate keeps the cells and the genes that score this many SDs above the rest. The first half of the candidates
/// are narrow, and the second half broad.
const CELL_THRESHOLDS: [f32; 2] = [3.0, 1.5];
const GENE_THRESHOLDS: [f32; 2] = [2.0, 1.5];
/// No one gene can carry a candidate, as this many of its strongest count alike.
const LEVELLED_GENES: usize = 4;
/// Candidates whose cells have a larger cosine are taken for one.
const MAX_OVERLAP: f32 = 0.4;
/// In the cells that use it most, a new pattern starts with this many times the weight of the old ones.
const HEAD_START: f32 = 1.5;

/// Adds up to `count` patterns.
pub fn add_patterns(
    data: &Observations,
    factors: &mut Factors,
    count: usize,
    stream: &mut Stream,
    monitor: &Monitor,
) -> Result<()> {
    let (cells, strengths) = candidates(data, factors, stream, monitor)?;
    let mut order: Vec<usize> = (0..CANDIDATES).filter(|&j| strengths[j] > 0.0).collect();
    order.sort_by(|&a, &b| strengths[b].total_cmp(&strengths[a]));
    let (overlaps, mut chosen) = (cells.cross(&cells, |_| 1.0), Vec::new());
    // Narrow and broad candidates take turns, since their strengths cannot be compared.
    for turn in 0..count {
        let mut distinct = order.iter().filter(|&&j| chosen.iter().all(|&i: &usize| overlaps.row(i)[j] < MAX_OVERLAP));
        let best = distinct.clone().find(|&&j| kind_of(j) == turn % 2).or_else(|| distinct.next()).copied();
        chosen.extend(best);
    }
    if !chosen.is_empty() {
        let tops: Vec<f32> = chosen.iter().map(|&j| nth_largest(cells.column(j), 5).max(1e-6)).collect();
        let uses =
            Panel::from_fn(cells.n_rows(), chosen.len(), |cell, j| (cells.row(cell)[chosen[j]] / tops[j]).min(1.0));
        append(data, factors, &uses);
    }
    Ok(())
}

/// Returns the cells of each candidate as a unit vector, and how far the candidate stands out.
fn candidates(
    data: &Observations,
    factors: &Factors,
    stream: &mut Stream,
    monitor: &Monitor,
) -> Result<(Panel, Vec<f32>)> {
    let residuals = Residuals::standardized(data, factors);
    let (noise, to_genes) = (&residuals.cell_variances, |cells: &Panel| residuals.to_genes(&centred(cells)));

    let mut cells = Panel::from_fn(data.depths.len(), CANDIDATES, |_, _| stream.normal());
    for _ in 0..PLAIN_STEPS {
        monitor.check()?;
        cells = orthonormal(&residuals.to_cells(&to_genes(&cells)));
    }
    cells = cells.times(&Panel::from_fn(CANDIDATES, CANDIDATES, |_, _| stream.normal()));
    let towards_tail: Vec<f32> =
        (0..CANDIDATES).map(|j| cells.column(j).map(|x| x.powi(3)).sum::<f32>().signum()).collect();
    cells.scale_columns(&towards_tail);
    cells = top_of(&cells, [1.0; 2], 1);
    // Some candidates start from single cells that the fit explains worst, which finds the rarest types.
    let mut worst: Vec<usize> = (0..data.depths.len()).collect();
    worst.sort_by(|&a, &b| noise[b].total_cmp(&noise[a]));
    let starts: Vec<usize> =
        (0..FROM_SINGLE_CELLS).map(|_| worst[stream.below(worst.len().div_ceil(50) as u64) as usize]).collect();
    cells = Panel::from_fn(worst.len(), CANDIDATES, |cell, j| {
        starts.get(j).map_or(cells.row(cell)[j], |&start| f32::from(cell == start))
    });

    let mut strengths = Vec::new();
    for _ in 0..SPARSE_STEPS {
        monitor.check()?;
        let genes = top_of(&to_genes(&cells), GENE_THRESHOLDS, LEVELLED_GENES);
        let scores = residuals.to_cells(&genes);
        cells = top_of(&scores, CELL_THRESHOLDS, 1);
        // Noise alone gives a wide set of cells and genes a higher score than a narrow one.
        let [cell_widths, gene_widths] = [&cells, &genes].map(Panel::column_sums);
        let score = |j: usize| scores.column(j).zip(cells.column(j)).map(|(a, b)| a * b).sum::<f32>();
        strengths = (0..CANDIDATES).map(|j| score(j) / (cell_widths[j] + gene_widths[j] + 1.0).sqrt()).collect();
    }
    Ok((cells, strengths))
}

/// Each new pattern starts as the average of the cells that use it.
fn append(data: &Observations, factors: &mut Factors, uses: &Panel) {
    const FOOTHOLD: f32 = 0.005;
    const PRIOR_COUNTS: f32 = 50.0;
    let (k, added) = (factors.n_patterns(), uses.width());
    let squares = uses.map(|x| x * x);
    let mut profiles = Panel::from_fn(data.genes.len(), added, |gene, _| PRIOR_COUNTS * factors.priors[gene].level);
    for cell in (0..uses.n_rows()).filter(|&cell| uses.row(cell).iter().any(|&x| x > 0.0)) {
        let ((genes, counts), batch) = (data.by_cell().row(cell), data.batches.of(cell));
        let freed: Vec<f32> =
            genes.iter().zip(counts).map(|(&gene, x)| x / factors.effects.row(gene as usize)[batch]).collect();
        profiles.add_to_rows((genes, &freed), squares.row(cell));
    }
    let sums = profiles.column_sums();
    let Factors { cells, genes, .. } = factors;
    *genes = Panel::from_fn(genes.n_rows(), k + added, |gene, j| {
        if j < k { genes.row(gene)[j] } else { profiles.row(gene)[j - k] / sums[j - k] }
    });
    let kept: Vec<f32> = uses.rows().map(|uses| 1.0 / (1.0 + HEAD_START * uses.iter().sum::<f32>())).collect();
    *cells = Panel::from_fn(cells.n_rows(), k + added, |cell, j| {
        let depth = data.depths[cell];
        kept[cell]
            * (FOOTHOLD * depth + if j < k { cells.row(cell)[j] } else { HEAD_START * depth * uses.row(cell)[j - k] })
    });
}

/// How far each entry lies more than its threshold, in robust SDs, above its column's median, as unit columns. The largest
/// `n_level` entries of a column are made equal, so that no one of them can carry it.
fn top_of(panel: &Panel, thresholds: [f32; 2], n_level: usize) -> Panel {
    let bounds = |j: usize| {
        let (centre, spread) = centre_and_spread(panel.column(j));
        let high = if n_level > 1 { nth_largest(panel.column(j), n_level) } else { f32::INFINITY };
        (centre + thresholds[kind_of(j)] * spread, high)
    };
    let (lows, highs): (Vec<f32>, Vec<f32>) = (0..panel.width()).into_par_iter().map(bounds).unzip();
    panel.map_by_column(|x, j| (x.min(highs[j]) - lows[j]).max(0.0)).with_unit_columns()
}

fn kind_of(candidate: usize) -> usize {
    2 * candidate / CANDIDATES
}

fn centred(panel: &Panel) -> Panel {
    let (sums, n_rows) = (panel.column_sums(), panel.n_rows() as f32);
    panel.map_by_column(|x, j| x - sums[j] / n_rows)
}

fn orthonormal(panel: &Panel) -> Panel {
    let eigen = Eigen::new(&panel.cross(panel, |_| 1.0).widened());
    let floor = 1e-6 * eigen.largest() + 1e-30;
    panel.times(&Panel::from_dense(&eigen.map(|value| value.max(floor).sqrt().recip()), panel.width()))
}
