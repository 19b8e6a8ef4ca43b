//! Low-rank tensor completion: minimise Σ αₙ ‖unfoldₙ(X)‖ in nuclear norms, with the known entries held fixed.

mod admm;
mod reweighted;
mod root;

use crate::Result;
use crate::runtime::Monitor;
use crate::sclrtc::tensor::Tensor;

/// The most reweighted steps.
const PATIENCE: u32 = 20;

/// The problem is convex, so both solvers seek the same optimum.
#[derive(Clone, Copy, Debug)]
pub enum Solver {
    /// The paper's. `rho` is the first penalty; without it, that is 2 / ‖X‖.
    Admm { rho: Option<f64> },
    /// Iteratively reweighted least squares, which needs far fewer steps when every gene is seen in several cells.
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
            Solver::Reweighted => self.reweight(tensor, monitor),
        }
    }

    /// Reweighting crawls where the optimum lacks full rank, as with few genes or twin cells. ADMM then takes over.
    fn reweight(&self, tensor: &mut Tensor, monitor: &Monitor) -> Result<Outcome> {
        let first = reweighted::solve(&Self { max_steps: self.max_steps.min(PATIENCE), ..*self }, tensor, monitor)?;
        if first.converged || first.steps == self.max_steps {
            return Ok(first);
        }
        // ADMM's residuals are about a tenth as large at the same distance from the optimum.
        let rest = Self { max_steps: self.max_steps - first.steps, tolerance: self.tolerance / 10.0, ..*self };
        let Outcome { steps, converged } = admm::solve(&rest, None, tensor, monitor)?;
        Ok(Outcome { steps: first.steps + steps, converged })
    }

    fn weights(&self) -> [f64; 3] {
        self.alpha.map(|alpha| alpha / self.alpha.iter().sum::<f64>())
    }
}
