//! The paper's solver: the alternating direction method of multipliers.
//!
//! Lowering an unfolding's singular values is a product with a small matrix that comes from its Gram matrix. So a
//! step is three small eigenproblems and one pass over the genes, which also sums the next step's Gram matrices.
//! In place of each multiplier Uₙ it keeps Zₙ = X − Uₙ / ρ, the tensor that is to be shrunk.

use pulp::Simd;

use super::{Completion, Outcome};
use crate::Result;
use crate::numeric::lanes::Lanes;
use crate::numeric::linalg::Eigen;
use crate::numeric::simd::with_simd;
use crate::runtime::Monitor;
use crate::sclrtc::tensor::Tensor;
use crate::sclrtc::unfolding::{Gram, multiply};

const GROWTH: f64 = 1.05;
/// A ρ that grew for ever would freeze X short of the optimum, so it waits while the dual residual lags by this much.
const LAG: f64 = 10.0;

pub fn solve(options: &Completion, rho: Option<f64>, tensor: &mut Tensor, monitor: &Monitor) -> Result<Outcome> {
    with_simd!(|simd| run(simd, options, rho, tensor, monitor))
}

#[inline(always)]
fn run<S: Simd>(
    simd: S,
    options: &Completion,
    rho: Option<f64>,
    tensor: &mut Tensor,
    monitor: &Monitor,
) -> Result<Outcome> {
    let (modes, cells, alpha) = (tensor.shape.modes(), tensor.shape.cells(), options.weights());
    let mut sums = [Gram::new(simd, modes[0]), Gram::new(simd, modes[1]), Gram::new(simd, modes[2])];
    let mut targets = Vec::with_capacity(3 * tensor.values.len());
    for (values, _) in tensor.panels() {
        sums[0].add(values);
        (0..3).for_each(|_| targets.extend_from_slice(values));
    }
    let mut grams = tensor.shape.grams(&sums[0].take());
    let norm = grams[0].iter().step_by(cells + 1).sum::<f64>().sqrt();
    let mut rho = GROWTH * rho.unwrap_or(2.0 / norm);
    let mut growth = GROWTH;
    let mut shifts = vec![Lanes::ZERO; 3 * cells];

    for steps in 1..=options.max_steps {
        monitor.check()?;
        // Each matrix takes Zₙ to shrink(Zₙ) − Zₙ, which single precision holds better than shrink(Zₙ) itself.
        let shifters = [0, 1, 2].map(|mode| {
            let threshold = alpha[mode] / rho;
            Eigen::new(&grams[mode]).map(|square| -(threshold / square.max(f64::MIN_POSITIVE).sqrt()).min(1.0))
        });
        let mut squares = Squares::ZERO;
        for ((values, missing), targets) in tensor.panels().zip(targets.chunks_exact_mut(3 * cells)) {
            for (mode, shifts) in shifts.chunks_exact_mut(cells).enumerate() {
                multiply(simd, modes[mode], &shifters[mode], &targets[mode * cells..][..cells], shifts);
            }
            update(values, missing, targets, &shifts, growth as f32, &mut squares);
            for (sum, targets) in sums.iter_mut().zip(targets.chunks_exact(cells)) {
                sum.add(targets);
            }
        }
        let primal = (squares.disagreement.sum() / (3.0 * squares.values.sum())).sqrt();
        let dual = (3.0 * squares.change.sum() / squares.multipliers.sum()).sqrt();
        if primal <= options.tolerance && dual <= options.tolerance {
            return Ok(Outcome { steps, converged: true });
        }
        rho *= growth;
        growth = if dual > LAG * primal { 1.0 } else { GROWTH };
        for (gram, sum) in grams.iter_mut().zip(&mut sums) {
            *gram = sum.take();
        }
    }
    Ok(Outcome { steps: options.max_steps, converged: false })
}

/// The sums of squares behind the two residuals.
struct Squares {
    values: Lanes,
    change: Lanes,
    /// Of Yₙ − X.
    disagreement: Lanes,
    /// Of Uₙ / ρ.
    multipliers: Lanes,
}

impl Squares {
    const ZERO: Self =
        Self { values: Lanes::ZERO, change: Lanes::ZERO, disagreement: Lanes::ZERO, multipliers: Lanes::ZERO };
}

/// Updates one panel of X and of each Zₙ, given `shifts` = Yₙ − Zₙ and the factor by which ρ is about to grow.
#[inline(always)]
fn update(
    values: &mut [Lanes],
    missing: &[Lanes],
    targets: &mut [Lanes],
    shifts: &[Lanes],
    growth: f32,
    squares: &mut Squares,
) {
    let (cells, decay) = (values.len(), growth.recip());
    for (cell, (value, missing)) in values.iter_mut().zip(missing).enumerate() {
        let shifts = [&shifts[cell], &shifts[cells + cell], &shifts[2 * cells + cell]];
        let change: Lanes = Lanes::from_fn(|g| missing[g] * (shifts[0][g] + shifts[1][g] + shifts[2][g]) * (1.0 / 3.0));
        value.add(|g| change[g]);
        squares.change.add(|g| change[g].powi(2));
        squares.values.add(|g| value[g].powi(2));
        for (mode, shift) in shifts.into_iter().enumerate() {
            let target = &mut targets[mode * cells + cell];
            squares.disagreement.add(|g| (target[g] - value[g] + shift[g]).powi(2));
            squares.multipliers.add(|g| (shift[g] - change[g]).powi(2));
            *target = Lanes::from_fn(|g| value[g] - (shift[g] - change[g]) * decay);
        }
    }
}
