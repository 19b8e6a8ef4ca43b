//! Puts every gene on a scale at which a rare type's markers count as much as a common type's.
//!
//! No gene is left out, because closely related types differ a little in very many genes.

use rayon::prelude::*;

use crate::Result;
use crate::numeric::simd::with_simd;
use crate::runtime::Monitor;
use crate::sclrtc::cells::{Cell, Cells, logged};

/// A value counts for no more than this many SDs, so that one stray count cannot move a cell far.
const CLIP: f64 = 6.0;
/// A gene's variance counts in proportion to its excess over sampling noise, within these bounds.
const EXCESS: (f64, f64) = (0.5, 4.0);
/// Cells are summed in this many pieces, however many threads there are, so that the bits do not depend on them.
const PIECES: usize = 8;

/// For one gene, the factor of its logged levels and the most that they may then be.
pub type Scaling = [f32; 2];

/// Writes the cell's scaled values.
#[inline(always)]
pub fn scale(cell: &Cell, scalings: &[Scaling], scaled: &mut [f32]) {
    scaled.iter_mut().zip(cell.levels()).for_each(|(value, (_, level))| *value = logged(level));
    for (value, &gene) in scaled.iter_mut().zip(cell.genes) {
        let [factor, most] = scalings[gene as usize];
        *value = (*value * factor).min(most);
    }
}

pub fn learn(cells: Cells, monitor: &Monitor) -> Result<Vec<Scaling>> {
    let (moments, n_cells) = (moments(cells, monitor)?, cells.rows.n_rows() as f64);
    let fano = |gene: &Moments| gene.squares / gene.sum - gene.sum / n_cells;

    // The Fano factor of a gene without biology is a constant, plus a share of its mean that the strongest genes show.
    let often = moments.iter().map(|gene| gene.seen).fold(0.0, f64::max).min((n_cells / 200.0).max(10.0)).max(1.0);
    let mut common: Vec<_> = moments.iter().filter(|gene| gene.seen >= often).collect();
    common.sort_by(|a, b| b.sum.total_cmp(&a.sum));
    let slope = common.iter().take(20).map(|gene| fano(gene) / gene.sum).fold(f64::INFINITY, f64::min);
    common.sort_by(|a, b| fano(a).total_cmp(&fano(b)));
    let noise = common.get(common.len() / 2).map_or(0.0, |gene| fano(gene));

    let scaling = |gene: &Moments| {
        let mean = gene.logs / n_cells;
        let variance = gene.log_squares / n_cells - mean * mean;
        if gene.seen < 2.0 || variance <= 1e-6 * mean * mean {
            return [0.0; 2];
        }
        let weight = (fano(gene) / (noise + slope * gene.sum).max(f64::MIN_POSITIVE)).clamp(EXCESS.0, EXCESS.1).sqrt();
        [weight / variance.sqrt(), weight * (mean / variance.sqrt() + CLIP)].map(|number| number as f32)
    };
    Ok(moments.iter().map(scaling).collect())
}

/// Sums over the cells that show a gene, of its levels and of their logarithms.
#[derive(Clone, Copy, Default)]
struct Moments {
    seen: f64,
    sum: f64,
    squares: f64,
    logs: f64,
    log_squares: f64,
}

impl Moments {
    #[inline(always)]
    fn add(&mut self, other: Self) {
        self.seen += other.seen;
        self.sum += other.sum;
        self.squares += other.squares;
        self.logs += other.logs;
        self.log_squares += other.log_squares;
    }
}

fn moments(cells: Cells, monitor: &Monitor) -> Result<Vec<Moments>> {
    let n_cells = cells.rows.n_rows();
    let piece = |piece: usize| {
        let (mut sums, mut logs) = (vec![Moments::default(); cells.rows.n_columns()], Vec::new());
        for cell in (piece * n_cells / PIECES..(piece + 1) * n_cells / PIECES).map(|row| cells.get(row)) {
            monitor.check()?;
            logs.resize(cell.genes.len(), 0.0);
            with_simd!(|_simd| logs.iter_mut().zip(cell.levels()).for_each(|(log, (_, level))| *log = logged(level)));
            for ((gene, level), &log) in cell.levels().zip(&logs) {
                let (seen, sum, logs) = (f64::from(log > 0.0), f64::from(level), f64::from(log));
                sums[gene].add(Moments { seen, sum, squares: sum * sum, logs, log_squares: logs * logs });
            }
        }
        Ok(sums)
    };
    let mut pieces = (0..PIECES).into_par_iter().map(piece).collect::<Result<Vec<_>>>()?;
    let mut total = pieces.swap_remove(0);
    pieces.iter().for_each(|piece| total.iter_mut().zip(piece).for_each(|(sum, &part)| sum.add(part)));
    Ok(total)
}
