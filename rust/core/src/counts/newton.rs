//! The posterior of one gene's or one cell's weights, while the other factor is held.
//!
//! It is taken as normal about its peak in the weights' logarithms, which gives a gamma's exact mean and variance where
//! the data say that a weight is zero. The spread comes from the residuals themselves (a sandwich estimate), so it
//! holds for overdispersed counts too.

use faer::linalg::solvers::{DenseSolveCore, Llt, Solve};
use faer::{Col, Mat, Side};

use super::observations::Entries;
use crate::numeric::dots::TINY;
use crate::numeric::gram::{Listed, Sums};
use crate::numeric::panel::Panel;

/// One row's counts and prior.
#[derive(Clone, Copy)]
pub struct Row<'a> {
    pub entries: Entries<'a>,
    pub other: &'a Panel,
    /// The shape of each weight's gamma prior.
    pub shape: f32,
    /// For each weight, the counts that a unit of it would give, plus its prior's rate.
    pub rates: &'a [f32],
}

pub struct Newton {
    fitted: Vec<f32>,
    g: Vec<f32>,
    p: Vec<f32>,
    gram: Panel,
    pull: Panel,
}

impl Newton {
    pub fn new(k: usize) -> Self {
        Self { fitted: Vec::new(), g: Vec::new(), p: Vec::new(), gram: Panel::zeros(k, k), pull: Panel::zeros(1, k) }
    }

    /// Moves `weights` towards the peak, and returns whether they were there already, to a small part of their SDs.
    pub fn step(&mut self, row: Row, weights: &mut [f32]) -> bool {
        let k = row.other.width();
        self.differentiate(row, weights);
        let slack = |i: usize| f64::from(weights[i]) * f64::from(row.rates[i] - self.pull.row(0)[i]);
        let shape = f64::from(row.shape);
        // Where a weight is far too large, its slack is the better curvature: one step then lands near the peak.
        let Some(factored) = self.curvature(weights, |i| slack(i).max(shape)) else { return true };
        let slopes = Col::from_fn(k, |i| shape - slack(i));
        let changes = factored.solve(&slopes);
        for (weight, change) in weights.iter_mut().zip(changes.iter()) {
            *weight *= (1.0 + change).clamp(0.2, 10.0) as f32;
        }
        changes.transpose() * &slopes < 0.01 * shape.min(1.0)
    }

    /// The covariance of the weights, and the one that Poisson counts would give. It follows a [`Self::step`].
    ///
    /// `effect` gives the batch effect at an entry's column, and `all_squares` is Σ effect² v vᵀ over every column.
    pub fn covariances(
        &mut self,
        row: Row,
        weights: &[f32],
        effect: impl Fn(u32) -> f32,
        all_squares: &[f32],
        prior_noise: f32,
    ) -> [Mat<f64>; 2] {
        let (k, shape) = (row.other.width(), f64::from(row.shape));
        let inverse = self.curvature(weights, |_| shape).map_or_else(|| Mat::identity(k, k), |each| each.inverse());
        for ((g, &ratio), &column) in self.g.iter_mut().zip(&self.p).zip(row.entries.0) {
            *g = ratio * (ratio - 2.0 * effect(column));
        }
        self.gram.padded_mut().copy_from_slice(all_squares);
        self.add_sums(row);
        let noise = self.relative(weights, |_| shape * f64::from(prior_noise));
        let absolute = |relative: &Mat<f64>| {
            Mat::from_fn(k, k, |i, j| relative[(i, j)] * f64::from(weights[i]) * f64::from(weights[j]))
        };
        [absolute(&(&inverse * noise * &inverse)), absolute(&inverse)]
    }

    fn differentiate(&mut self, row: Row, weights: &[f32]) {
        let (columns, counts) = row.entries;
        row.other.dots(columns, weights, &mut self.fitted);
        self.p.clear();
        self.p.extend(counts.iter().zip(&self.fitted).map(|(count, fitted)| count / (fitted + TINY)));
        self.g.clear();
        self.g.extend(self.p.iter().zip(&self.fitted).map(|(ratio, fitted)| ratio / (fitted + TINY)));
        self.gram.padded_mut().fill(0.0);
        self.add_sums(row);
    }

    fn add_sums(&mut self, row: Row) {
        self.pull.padded_mut().fill(0.0);
        let terms = Listed { rows: row.entries.0, g: &self.g, p: &self.p };
        row.other.add_sums(terms, &mut Sums::Both(self.gram.padded_mut(), self.pull.padded_mut()));
    }

    /// The Gram matrix for relative changes of the weights, with an addition to its diagonal.
    fn relative(&self, weights: &[f32], diagonal: impl Fn(usize) -> f64) -> Mat<f64> {
        Mat::from_fn(self.gram.width(), self.gram.width(), |i, j| {
            let entry = f64::from(self.gram.row(j)[i]) * f64::from(weights[i]) * f64::from(weights[j]);
            if i == j { entry * (1.0 + 1e-5) + diagonal(i) } else { entry }
        })
    }

    fn curvature(&self, weights: &[f32], diagonal: impl Fn(usize) -> f64) -> Option<Llt<f64>> {
        self.relative(weights, diagonal).llt(Side::Lower).ok()
    }
}
