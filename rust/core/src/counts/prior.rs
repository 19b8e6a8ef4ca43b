//! A gene's weights are gamma around a level of its own. The shape is learned for each gene, so that one which is alike
//! in all patterns is held together, while a marker is left free.

use libm::lgamma;
use serde::{Deserialize, Serialize};

const SHAPES: [f64; 7] = [0.2, 0.5, 1.0, 2.0, 5.0, 15.0, 50.0];

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct GenePrior {
    pub shape: f32,
    pub level: f32,
}

impl GenePrior {
    pub fn rate(self) -> f32 {
        self.shape / self.level
    }

    /// The prior that suits the counts `taken` by each pattern, given the `exposure` of each.
    pub fn learned(self, taken: &[f32], exposure: &[f32]) -> Self {
        let k = taken.len() as f32;
        let slack = 0.01 * exposure.iter().sum::<f32>() / k;
        let level = taken.iter().zip(exposure).map(|(x, e)| (x + slack * self.level) / (e + slack)).sum::<f32>() / k;
        let evidence = SHAPES.map(|shape| {
            let terms = taken.iter().zip(exposure).map(|(&x, &e)| (f64::from(x) + shape, f64::from(e * level) + shape));
            terms.map(|(a, b)| lgamma(a) - a * b.ln()).sum::<f64>()
                + f64::from(k) * (shape * shape.ln() - lgamma(shape))
        });
        let best = evidence.into_iter().fold(f64::MIN, f64::max);
        let odds = evidence.map(|each| (each - best).exp());
        let variance =
            odds.iter().zip(SHAPES).map(|(odds, shape)| odds / shape).sum::<f64>() / odds.iter().sum::<f64>();
        Self { shape: variance.recip() as f32, level }
    }
}
