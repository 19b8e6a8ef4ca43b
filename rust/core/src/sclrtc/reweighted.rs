//! Completion by iteratively reweighted least squares.
//!
//! The nuclear norm of X is at most ½ tr(X W Xᵀ) + ½ tr(W⁻¹), with equality at W = (XᵀX)^-½. So the objective lies
//! under a quadratic that touches it at the present X, and that is a sum of one small form x Q xᵀ for each gene. A
//! step builds Q from three Gram matrices, lowers every gene's form by conjugate gradients on its missing entries,
//! and sums the next Gram matrix on the way.

use pulp::Simd;

use super::completion::{Completion, Outcome};
use super::lanes::{Gram, Lanes, Mode, multiply, vectorized};
use super::tensor::{Shape, Tensor};
use crate::Result;
use crate::numeric::linalg::Eigen;
use crate::runtime::Monitor;

/// Q has one small eigenvalue and a cluster of others, so three rounds go most of the way.
const ROUNDS: usize = 3;
/// Eigenvalues of a Gram matrix under this share of the largest are within the rounding of single precision.
const FLOOR: f64 = 1e-6;
/// Keeps 0 / 0 out of genes that have nothing left to change.
const TINY: f32 = 1e-30;

pub fn solve(options: &Completion, tensor: &mut Tensor, monitor: &Monitor) -> Result<Outcome> {
    vectorized!(|simd| run(simd, options, tensor, monitor))
}

#[inline(always)]
fn run<S: Simd>(simd: S, options: &Completion, tensor: &mut Tensor, monitor: &Monitor) -> Result<Outcome> {
    let shape = tensor.shape;
    let mut gram = Gram::new(simd, shape.modes()[0]);
    for (values, missing) in tensor.panels() {
        start_near_the_mean(values, missing);
        gram.add(values);
    }
    let mut descent = Descent::new(shape);
    for steps in 1..=options.max_steps {
        monitor.check()?;
        let form = quadratic_form(shape, options.weights(), &gram.take());
        let mut squares = Squares::ZERO;
        for (values, missing) in tensor.panels() {
            descent.lower(simd, &form, values, missing, &mut squares);
            gram.add(values);
        }
        // At the optimum the gradient vanishes on the missing entries, which no mere stall can imitate.
        let small = |part: Lanes, whole: Lanes| part.sum() <= options.tolerance.powi(2) * whole.sum();
        if small(squares.missing_gradient, squares.gradient) && small(squares.change, squares.filled) {
            return Ok(Outcome { steps, converged: true });
        }
    }
    Ok(Outcome { steps: options.max_steps, converged: false })
}

/// Counting one cell too many imitates the norm's pull towards zero on genes that are seldom seen.
#[inline(always)]
fn start_near_the_mean(values: &mut [Lanes], missing: &[Lanes]) {
    let (mut sum, mut count) = (Lanes::ZERO, Lanes::ZERO);
    for (value, missing) in values.iter().zip(missing) {
        sum.add(|g| value[g]);
        count.add(|g| 1.0 - missing[g]);
    }
    let start = Lanes::from_fn(|g| sum[g] / (count[g] + 1.0));
    for (value, missing) in values.iter_mut().zip(missing) {
        value.add(|g| missing[g] * start[g]);
    }
}

/// Q, such that X Q is the objective's gradient at the X whose Gram matrix is given.
fn quadratic_form(shape: Shape, alpha: [f64; 3], gram: &[f64]) -> Vec<f32> {
    let mut form = vec![0.0; gram.len()];
    for ((mode, gram), alpha) in shape.modes().into_iter().zip(shape.grams(gram)).zip(alpha) {
        let eigen = Eigen::new(&gram);
        let weights = eigen.map(|square| alpha / square.max(FLOOR * eigen.largest()).sqrt());
        for group in 0..mode.groups {
            for (i, row) in weights.chunks_exact(mode.size).enumerate() {
                for (j, weight) in row.iter().enumerate() {
                    form[mode.fibre(group, i) * shape.cells() + mode.fibre(group, j)] += weight;
                }
            }
        }
    }
    form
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

/// Conjugate gradients, preconditioned by Q's diagonal, with a separate problem in each lane.
struct Descent {
    mode: Mode,
    gradient: Vec<Lanes>,
    direction: Vec<Lanes>,
    curvature: Vec<Lanes>,
    change: Vec<Lanes>,
}

impl Descent {
    fn new(shape: Shape) -> Self {
        let [gradient, direction, curvature, change] = [(); 4].map(|()| vec![Lanes::ZERO; shape.cells()]);
        Self { mode: shape.modes()[0], gradient, direction, curvature, change }
    }

    #[inline(always)]
    fn lower<S: Simd>(&mut self, simd: S, form: &[f32], values: &mut [Lanes], missing: &[Lanes], sums: &mut Squares) {
        let cells = self.mode.size;
        let scale = |cell: usize| form[cell * (cells + 1)].recip();

        multiply(simd, self.mode, form, values, &mut self.gradient);
        let (mut slope, mut whole, mut part) = (Lanes::ZERO, sums.gradient, sums.missing_gradient);
        for (cell, (gradient, direction)) in self.gradient.iter_mut().zip(&mut self.direction).enumerate() {
            let (missing, scale) = (&missing[cell], scale(cell));
            whole.add(|g| gradient[g].powi(2));
            *gradient = Lanes::from_fn(|g| gradient[g] * missing[g]);
            *direction = Lanes::from_fn(|g| -scale * gradient[g]);
            part.add(|g| gradient[g].powi(2));
            slope.add(|g| scale * gradient[g].powi(2));
        }
        (sums.gradient, sums.missing_gradient) = (whole, part);

        self.change.fill(Lanes::ZERO);
        for round in 1..=ROUNDS {
            multiply(simd, self.mode, form, &self.direction, &mut self.curvature);
            let mut bend = Lanes::ZERO;
            for (direction, curvature) in self.direction.iter().zip(&self.curvature) {
                bend.add(|g| direction[g] * curvature[g]);
            }
            let length = Lanes::from_fn(|g| slope[g] / (bend[g] + TINY));
            for (change, direction) in self.change.iter_mut().zip(&self.direction) {
                change.add(|g| length[g] * direction[g]);
            }
            if round == ROUNDS {
                break;
            }
            let mut next_slope = Lanes::ZERO;
            for (cell, (gradient, curvature)) in self.gradient.iter_mut().zip(&self.curvature).enumerate() {
                let (missing, scale) = (&missing[cell], scale(cell));
                gradient.add(|g| length[g] * curvature[g] * missing[g]);
                next_slope.add(|g| scale * gradient[g].powi(2));
            }
            let carry = Lanes::from_fn(|g| next_slope[g] / (slope[g] + TINY));
            for (cell, (direction, gradient)) in self.direction.iter_mut().zip(&self.gradient).enumerate() {
                let scale = scale(cell);
                *direction = Lanes::from_fn(|g| carry[g] * direction[g] - scale * gradient[g]);
            }
            slope = next_slope;
        }

        let (mut moved, mut filled) = (sums.change, sums.filled);
        for ((value, change), missing) in values.iter_mut().zip(&self.change).zip(missing) {
            value.add(|g| change[g]);
            moved.add(|g| change[g].powi(2));
            filled.add(|g| missing[g] * value[g].powi(2));
        }
        (sums.change, sums.filled) = (moved, filled);
    }
}
