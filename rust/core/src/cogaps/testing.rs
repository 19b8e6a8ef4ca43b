//! Small problems, and their likelihood worked out from its definition.

use super::atoms::Element;
use super::moves::Prior;
use super::normal::likelihood::Likelihood;
use super::normal::observations::{Data, Observations};
use super::options::{Options, Schedule, SideOptions};
use super::samplers::turn::Turn;
use crate::cogaps::normal::likelihood::Conditional;
use crate::numeric::panel::{Panel, dot};
use crate::numeric::random::{Key, Stream};
use crate::numeric::sparse::CsrBuffer;
use crate::numeric::testing::assert_near;
use crate::runtime::Monitor;

/// Data whose rows range from empty to full, and a held gene factor. The cells are the side to update.
pub struct Example {
    matrix: CsrBuffer,
    weights: Option<Vec<f32>>,
    pub observations: Observations,
    pub held: Panel,
    pub monitor: Monitor,
}

pub fn random_panel(n_rows: usize, width: usize, stream: &mut Stream) -> Panel {
    let values: Vec<_> = (0..n_rows * width).map(|_| stream.normal().max(0.0)).collect();
    Panel::from_dense(&values, width)
}

impl Example {
    /// Values are `scale` on average. With `uncertain`, weights are random, and some are zero.
    pub fn new([n_cells, n_genes, k]: [usize; 3], scale: f32, uncertain: bool) -> Self {
        let mut stream = Key::new((n_cells * n_genes * k) as u64).stream();
        let mut value = |index: usize| {
            let density = (index / n_genes) as f32 / (n_cells - 1) as f32;
            if stream.uniform() < density { scale * stream.exponential() } else { 0.0 }
        };
        let matrix = CsrBuffer::from_dense(&(0..n_cells * n_genes).map(&mut value).collect::<Vec<_>>(), n_genes);
        let weights =
            uncertain.then(|| matrix.values.iter().map(|_| 50.0 * stream.below(4) as f32).collect::<Vec<_>>());
        let monitor = Monitor::default();
        let data = Data { matrix: matrix.view().unwrap(), weights: weights.as_deref() };
        let observations = Observations::by_cell(data, 0..n_cells, &monitor).unwrap();
        Self { observations, held: random_panel(n_genes, k, &mut stream), matrix, weights, monitor }
    }

    /// Values below 1, logarithms, raw values, given weights, several lines a row, and a held factor in pieces.
    pub fn each_kind() -> [Self; 6] {
        [
            Self::new([12, 90, 3], 0.2, false),
            Self::new([12, 700, 10], 2.0, false),
            Self::new([12, 90, 5], 1e5, false),
            Self::new([12, 90, 5], 2.0, true),
            Self::new([6, 90, 35], 2.0, false),
            Self::new([5, 20_000, 2], 2.0, true),
        ]
    }

    pub fn data(&self) -> Data<'_> {
        Data { matrix: self.matrix.view().unwrap(), weights: self.weights.as_deref() }
    }

    pub fn n_rows(&self) -> usize {
        self.observations.n_rows()
    }

    pub fn conditional(&self) -> Conditional<'_> {
        Conditional::new(&self.observations, &self.held)
    }

    pub fn turn(&self, alpha: f64, seed: u64) -> Turn<'_> {
        let (k, mean) = (self.held.width(), self.data().totals(0..self.n_rows()).mean());
        Turn {
            prior: Prior::new(&SideOptions { alpha, ..Default::default() }, k, mean),
            schedule: Schedule::new(&Options::new(k, 1), 1, 1),
            round: 0,
            deals_hands: true,
            is_traced: true,
            key: Key::new(seed),
            monitor: &self.monitor,
        }
    }

    /// (w, D, v) for every column of a row.
    fn dense_row(&self, row: usize) -> impl Iterator<Item = (f64, f64, &[f32])> {
        let matrix = self.data().matrix;
        (0..matrix.n_columns()).map(move |column| {
            let index = matrix.row(row).0.binary_search(&(column as u32)).ok().map(|at| matrix.span(row).start + at);
            let value = index.map_or(0.0, |index| f64::from(matrix.values()[index]));
            let conditional = index.zip(self.weights.as_ref()).map(|(index, weights)| f64::from(weights[index]));
            (conditional.unwrap_or((0.1 * value).max(0.1).powi(-2)), value, self.held.row(column))
        })
    }

    pub fn chi_square(&self, factor: &Panel) -> f64 {
        let of_row = |row| self.dense_row(row).map(move |(w, d, v)| w * (d - dot(factor.row(row), v)).powi(2));
        (0..self.n_rows()).flat_map(of_row).sum()
    }

    /// s, m and the size of m's parts, for mass that is added to elements in the given proportions.
    fn parabola(&self, factor: &Panel, changes: &[(Element, f64)]) -> [f64; 3] {
        let mut rows: Vec<_> = changes.iter().map(|(element, _)| element.row).collect();
        rows.dedup();
        let mut sums = [0.0; 3];
        for row in rows {
            for (w, d, v) in self.dense_row(row) {
                let here = changes.iter().filter(|(element, _)| element.row == row);
                let change: f64 = here.map(|(element, sign)| sign * f64::from(v[element.pattern])).sum();
                let fitted = dot(factor.row(row), v);
                sums[0] += w * change * change;
                sums[1] += w * change * (d - fitted);
                sums[2] += w * change.abs() * (d + fitted);
            }
        }
        sums
    }

    /// Checks the parabola of some elements of every row, alone and in transfers within a row and between rows.
    pub fn assert_likelihood(&self, factor: &Panel, likelihood: &mut impl Likelihood) {
        let (k, temperature) = (factor.width(), f64::from(likelihood.temperature()));
        for (row, pattern) in (0..self.n_rows()).flat_map(|row| [(row, 0), (row, k - 1)]) {
            let to = Element { row, pattern };
            let in_row = Element { row, pattern: (pattern + 1) % k };
            let elsewhere = Element { row: (row + 1) % self.n_rows(), pattern };
            for (parabola, changes) in [
                (likelihood.parabola(to), vec![(to, 1.0)]),
                (likelihood.transfer_parabola(to, in_row), vec![(to, 1.0), (in_row, -1.0)]),
                (likelihood.transfer_parabola(to, elsewhere), vec![(to, 1.0), (elsewhere, -1.0)]),
            ] {
                let [s, m, size] = self.parabola(factor, &changes).map(|sum| temperature * sum);
                assert_near(parabola.s, s, 1e-4 * s);
                // Where m is exactly zero, its error is measured in posterior SDs.
                assert_near(parabola.m, m, 1e-4 * size.max(s.sqrt()));
            }
        }
    }
}
