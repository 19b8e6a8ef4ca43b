//! Completion by iteratively reweighted least squares.
//!
//! The nuclear norm of X is at most ½ tr(X W Xᵀ) + ½ tr(W⁻¹), with equality at W = (XᵀX)^-½. So the objective lies
//! under a quadratic that touches it at the present X, and that is a sum of one small form x Q xᵀ for each gene. A
//! step builds Q from three Gram matrices, lowers every gene's form by one preconditioned line search on its missing
//! entries, and sums the next Gram matrix on the way.
//!
//! With few genes or twin cells, XᵀX lacks full rank and the steps would crawl. So the norm is smoothed: singular
//! values under about the tolerance, as a share of ‖X‖, count by their squares. Q is fitted to the tensor's sample of
//! genes, and the other genes are then solved against it.

use pulp::Simd;

use super::root::InverseRoot;
use super::{Completion, Outcome};
use crate::Result;
use crate::numeric::lanes::Lanes;
use crate::numeric::simd::with_simd;
use crate::runtime::Monitor;
use crate::sclrtc::tensor::{Shape, Tensor};
use crate::sclrtc::unfolding::{Gram, Mode, multiply};

/// The quadratic is steeper than the objective, so it pays to go past its minimum. Anything under 2 still descends.
const OVERSHOOT: f32 = 1.25;
/// Keeps 0 / 0 out of genes that have nothing left to change.
const TINY: f32 = 1e-30;

pub fn solve(options: &Completion, tensor: &mut Tensor, monitor: &Monitor) -> Result<Outcome> {
    with_simd!(|simd| run(simd, options, tensor, monitor))
}

#[inline(always)]
fn run<S: Simd>(simd: S, options: &Completion, tensor: &mut Tensor, monitor: &Monitor) -> Result<Outcome> {
    let mut form = Form::new(tensor.shape);
    let mut gram = Gram::new(simd, form.mode);
    let sampled = tensor.sampled_panels;
    for (values, missing) in tensor.panels().take(sampled) {
        start_near_the_mean(values, missing);
        gram.add(values);
    }
    // The floor lifts the smallest eigenvalues above the rounding of single precision.
    let ridge = (0.5 * options.tolerance.powi(2)).max(1e-6);
    let small = |part: Lanes, whole: Lanes| part.sum() <= options.tolerance.powi(2) * whole.sum();
    let mut outcome = Outcome { steps: 0, converged: false };
    let mut scratch = vec![Lanes::ZERO; 2 * tensor.shape.cells()];
    while !outcome.converged && outcome.steps < options.max_steps {
        monitor.check()?;
        form.fit(simd, options.weights(), &gram.take(), ridge);
        let mut squares = Squares::ZERO;
        for (values, missing) in tensor.panels().take(sampled) {
            form.lower(simd, values, missing, &mut scratch, &mut squares);
            gram.add(values);
        }
        // At the optimum the gradient vanishes on the missing entries, which no mere stall can imitate.
        let converged = small(squares.missing_gradient, squares.gradient) && small(squares.change, squares.filled);
        outcome = Outcome { steps: outcome.steps + 1, converged };
    }
    // The sample's last step only confirmed that it had converged.
    for (values, missing) in tensor.panels().skip(sampled) {
        monitor.check()?;
        start_near_the_mean(values, missing);
        for _ in 0..outcome.steps.max(2) - 1 {
            form.lower(simd, values, missing, &mut scratch, &mut { Squares::ZERO });
        }
    }
    Ok(outcome)
}

/// Counting one cell too many imitates the norm's pull towards zero on genes that are seldom seen.
#[inline(always)]
fn start_near_the_mean(values: &mut [Lanes], missing: &[Lanes]) {
    let (mut sum, mut count): (Lanes, Lanes) = (Lanes::ZERO, Lanes::ZERO);
    for (value, missing) in values.iter().zip(missing) {
        sum.add(|g| value[g]);
        count.add(|g| 1.0 - missing[g]);
    }
    let start: Lanes = Lanes::from_fn(|g| sum[g] / (count[g] + 1.0));
    for (value, missing) in values.iter_mut().zip(missing) {
        value.add(|g| missing[g] * start[g]);
    }
}

/// The sums of squares behind the two residuals.
struct Squares {
    gradient: Lanes,
    missing_gradient: Lanes,
    filled: Lanes,
    change: Lanes,
}

impl Squares {
    const ZERO: Self =
        Self { gradient: Lanes::ZERO, missing_gradient: Lanes::ZERO, filled: Lanes::ZERO, change: Lanes::ZERO };
}

/// Q, such that X Q is the objective's gradient, with a preconditioner.
///
/// Similar cells share one strong component v, along which Q is nearly flat. So Q is close to a diagonal matrix D
/// less a multiple of (Dv)(Dv)ᵀ, and the Sherman-Morrison formula inverts that on any gene's missing entries.
struct Form {
    shape: Shape,
    mode: Mode,
    roots: [InverseRoot; 3],
    matrix: Vec<f32>,
    cells: Vec<Cell>,
    /// The formula's denominator for a gene that misses nothing.
    pivot: f32,
}

/// One cell's part of the preconditioner.
#[derive(Clone, Copy, Default)]
struct Cell {
    /// 1 / D.
    scale: f32,
    /// v.
    shared: f32,
    /// D v², which leaves the denominator if the cell is missing.
    mass: f32,
}

impl Form {
    fn new(shape: Shape) -> Self {
        let (modes, n) = (shape.modes(), shape.cells());
        let roots = modes.map(|mode| InverseRoot::new(mode.size));
        Self { shape, mode: modes[0], roots, matrix: vec![0.0; n * n], cells: vec![Cell::default(); n], pivot: 0.0 }
    }

    #[inline(always)]
    fn fit<S: Simd>(&mut self, simd: S, alpha: [f64; 3], gram: &[f64], ridge: f64) {
        let Self { shape, roots, matrix, cells, .. } = self;
        matrix.fill(0.0);
        for (((mode, gram), root), alpha) in shape.modes().into_iter().zip(shape.grams(gram)).zip(roots).zip(alpha) {
            root.compute(simd, &gram, ridge);
            shape.for_each_entry(mode, |i, j, at| matrix[at] += alpha as f32 * root.get(i, j));
        }

        let n = cells.len();
        let sums: Vec<f64> = gram.chunks_exact(n).map(|row| row.iter().sum()).collect();
        let largest = sums.iter().fold(f64::MIN_POSITIVE, |largest, sum| sum.abs().max(largest));
        for (index, (cell, sum)) in cells.iter_mut().zip(&sums).enumerate() {
            let (diagonal, shared) = (matrix[index * (n + 1)] * (n + 1) as f32 / n as f32, (sum / largest) as f32);
            *cell = Cell { scale: diagonal.recip(), shared, mass: diagonal * shared * shared };
        }
        let along = |row: &[f32]| row.iter().zip(&*cells).map(|(entry, cell)| entry * cell.shared).sum::<f32>();
        let curvature: f32 = matrix.chunks_exact(n).zip(&*cells).map(|(row, cell)| along(row) * cell.shared).sum();
        let mass: f32 = cells.iter().map(|cell| cell.mass).sum::<f32>() + TINY;
        self.pivot = mass / (1.0 - (curvature / mass).clamp(1e-4, 0.99));
    }

    /// Moves one panel's missing entries downhill, with a separate problem in each lane.
    #[inline(always)]
    fn lower<S: Simd>(
        &self,
        simd: S,
        values: &mut [Lanes],
        missing: &[Lanes],
        scratch: &mut [Lanes],
        sums: &mut Squares,
    ) {
        let (uphill, product) = scratch.split_at_mut(values.len());
        let zero: Lanes = Lanes::ZERO;

        multiply(simd, self.mode, &self.matrix, values, product);
        let (mut whole, mut along, mut mass) = (sums.gradient, zero, zero);
        for ((gradient, missing), &cell) in product.iter_mut().zip(missing).zip(&self.cells) {
            whole.add(|g| gradient[g].powi(2));
            *gradient = Lanes::from_fn(|g| gradient[g] * missing[g]);
            along.add(|g| cell.shared * gradient[g]);
            mass.add(|g| cell.mass * missing[g]);
        }
        sums.gradient = whole;

        let along: Lanes = Lanes::from_fn(|g| along[g] / (self.pivot - mass[g]));
        let (mut part, mut slope) = (sums.missing_gradient, zero);
        for (((uphill, gradient), missing), &cell) in uphill.iter_mut().zip(&*product).zip(missing).zip(&self.cells) {
            *uphill = Lanes::from_fn(|g| cell.scale * gradient[g] + cell.shared * along[g] * missing[g]);
            part.add(|g| gradient[g].powi(2));
            slope.add(|g| uphill[g] * gradient[g]);
        }
        sums.missing_gradient = part;

        multiply(simd, self.mode, &self.matrix, uphill, product);
        let mut bend = zero;
        for (uphill, curvature) in uphill.iter().zip(&*product) {
            bend.add(|g| uphill[g] * curvature[g]);
        }
        let length: Lanes = Lanes::from_fn(|g| -OVERSHOOT * slope[g] / (bend[g] + TINY));
        let (mut moved, mut filled) = (sums.change, sums.filled);
        for ((value, uphill), missing) in values.iter_mut().zip(&*uphill).zip(missing) {
            let change: Lanes = Lanes::from_fn(|g| length[g] * uphill[g]);
            value.add(|g| change[g]);
            moved.add(|g| change[g].powi(2));
            filled.add(|g| missing[g] * value[g].powi(2));
        }
        (sums.change, sums.filled) = (moved, filled);
    }
}
