//! CoGAPS for Python.

use std::time::Duration;

use cellgaps_core::cogaps::{self, Data, Options, Sampler, SideOptions};
use numpy::{IntoPyArray, PyArrayMethods, PyReadonlyArray1};
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::convert::{CsrArrays, to_matrix};
use crate::job::{Job, catch_panic};

/// The fields of `cellgaps.cogaps.settings.NormalSettings` that a chain needs.
#[derive(FromPyObject)]
struct Settings {
    n_patterns: usize,
    n_iterations: u64,
    sampler: String,
    alpha: [f64; 2],
    max_mass: [f64; 2],
    sweeps_per_turn: Option<u64>,
    snapshots: [u64; 2],
}

#[pyclass]
pub struct Chain {
    chain: cogaps::Chain,
    n_patterns: usize,
}

#[pymethods]
impl Chain {
    #[new]
    fn new(
        py: Python<'_>,
        job: &Job,
        matrix: CsrArrays<'_>,
        weights: Option<PyReadonlyArray1<'_, f32>>,
        fixed: [Option<PyReadonlyArray1<'_, f32>>; 2],
        settings: Settings,
        seed: u64,
    ) -> PyResult<Self> {
        let side = |index: usize| -> PyResult<_> {
            let fixed = fixed[index].as_ref().map(|fixed| fixed.to_vec()).transpose()?;
            Ok(SideOptions { alpha: settings.alpha[index], max_mass: settings.max_mass[index], fixed })
        };
        let options = Options {
            n_patterns: settings.n_patterns,
            n_iterations: settings.n_iterations,
            sampler: if settings.sampler == "queue" { Sampler::Queue } else { Sampler::Blocks },
            seed,
            genes: side(0)?,
            cells: side(1)?,
            sweeps_per_turn: settings.sweeps_per_turn,
            n_snapshots: settings.snapshots,
        };
        let data = Data { matrix: matrix.view()?, weights: weights.as_ref().map(|w| w.as_slice()).transpose()? };
        let chain = job.run(py, |monitor| cogaps::Chain::new(data, options, monitor))?;
        Ok(Self { chain, n_patterns: settings.n_patterns })
    }

    #[getter]
    fn units_done(&self) -> u64 {
        self.chain.sweeps_done()
    }

    #[getter]
    fn sweeps_per_turn(&self) -> u64 {
        self.chain.sweeps_per_turn()
    }

    #[getter]
    fn is_finished(&self) -> bool {
        self.chain.is_finished()
    }

    fn advance(&mut self, py: Python<'_>, job: &Job, seconds: f64) -> PyResult<()> {
        let time = Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX);
        job.run(py, |monitor| self.chain.advance(time, monitor))
    }

    fn store<'py>(&self, py: Python<'py>) -> Bound<'py, numpy::PyArray1<u8>> {
        py.detach(|| self.chain.store()).into_pyarray(py)
    }

    fn restore(&mut self, stored: PyReadonlyArray1<'_, u8>) -> PyResult<()> {
        let stored = stored.as_slice()?;
        catch_panic(|| self.chain.restore(stored))
    }

    fn fit<'py>(&self, py: Python<'py>, job: &Job) -> PyResult<Bound<'py, PyDict>> {
        let fit = job.run(py, |monitor| self.chain.fit(monitor))?;
        let matrix = |values| to_matrix(py, values, self.n_patterns);
        let fields = PyDict::new(py);
        fields.set_item("gene_mean", matrix(fit.genes.mean)?)?;
        fields.set_item("gene_sd", matrix(fit.genes.sd)?)?;
        fields.set_item("cell_mean", matrix(fit.cells.mean)?)?;
        fields.set_item("cell_sd", matrix(fit.cells.sd)?)?;
        fields.set_item("top_share", matrix(fit.top_shares)?)?;
        fields.set_item("chi_square", fit.chi_square)?;
        fields.set_item("n_samples", fit.n_samples)?;
        fields.set_item("mean_queue_length", fit.mean_queue_lengths)?;
        let trace = fit.trace.iter().map(|at| (at.iteration, at.atoms_genes, at.atoms_cells, at.chi_square));
        fields.set_item("trace", trace.collect::<Vec<_>>())?;
        let snapshots = fit.snapshots.into_iter().map(|at| Ok((at.iteration, matrix(at.genes)?, matrix(at.cells)?)));
        fields.set_item("snapshots", snapshots.collect::<PyResult<Vec<_>>>()?)?;
        Ok(fields)
    }
}
