//! Low-rank tensor completion: minimise Σ αₙ ‖unfoldₙ(X)‖ in nuclear norms, with the known entries held fixed.

mod admm;
mod reweighted;
mod root;

use crate::Result;
use crate::runtime::Monitor;
use crate::sclrtc::tensor::Tensor;

/// The problem is convex, so both solvers seek the same optimum.
#[derive(Clone, Copy, Debug)]
pub enum Solver {
    /// The paper's. `rho` is the first penalty; without it, that is 2 / ‖X‖.
    Admm { rho: Option<f64> },
    /// Iteratively reweighted least squares, which needs far fewer steps.
    Reweighted,
}

#[derive(Clone, Copy, Debug)]
pub struct Completion {
    /// The weights of the gene, K and P modes. Only their ratios matter.
    pub alpha: [f64; 3],
    pub solver: Solver,
    /// The solver stops once both of its relative residuals are this small.
    pub tolerance: f64,
    pub max_steps: u32,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Outcome {
    pub steps: u32,
    pub converged: bool,
}

impl Completion {
    /// Fills the tensor's missing entries, which must be zero on entry.
    pub fn solve(&self, tensor: &mut Tensor, monitor: &Monitor) -> Result<Outcome> {
        if tensor.values.iter().all(|fibre| fibre.iter().all(|&value| value == 0.0)) {
            return Ok(Outcome { steps: 0, converged: true });
        }
        match self.solver {
            Solver::Admm { rho } => admm::solve(self, rho, tensor, monitor),
            Solver::Reweighted => reweighted::solve(self, tensor, monitor),
        }
    }

    fn weights(&self) -> [f64; 3] {
        self.alpha.map(|alpha| alpha / self.alpha.iter().sum::<f64>())
    }
}
