//! CoGAPS for Python.

use cellgaps_core::cogaps::{self, Data, Fit, Options, Sampler, SideOptions};
use numpy::{PyArrayMethods, PyReadonlyArray1};
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::chain::{AnyChain, Model};
use crate::convert::{CsrArrays, to_matrix};
use crate::job::Job;

pub type Floats<'py> = PyReadonlyArray1<'py, f32>;

/// The fields of `cellgaps.cogaps.settings.NormalSettings` that a chain needs.
#[derive(FromPyObject)]
pub struct Settings {
    n_patterns: usize,
    n_iterations: u64,
    sampler: String,
    alpha: [f64; 2],
    max_mass: [f64; 2],
    sweeps_per_turn: Option<u64>,
    snapshots: [u64; 2],
}

impl Settings {
    pub fn options(self, fixed: [Option<Floats<'_>>; 2], seed: u64, n_shards: usize) -> PyResult<Options> {
        let side = |index: usize| -> PyResult<_> {
            let fixed = fixed[index].as_ref().map(|fixed| fixed.to_vec()).transpose()?;
            Ok(SideOptions { alpha: self.alpha[index], max_mass: self.max_mass[index], fixed })
        };
        Ok(Options {
            n_patterns: self.n_patterns,
            n_iterations: self.n_iterations,
            sampler: if self.sampler == "queue" { Sampler::Queue } else { Sampler::Blocks },
            seed,
            genes: side(0)?,
            cells: side(1)?,
            sweeps_per_turn: self.sweeps_per_turn,
            n_snapshots: self.snapshots,
            n_shards,
        })
    }
}

pub fn data<'a>(matrix: &'a CsrArrays<'_>, weights: &'a Option<Floats<'_>>) -> PyResult<Data<'a>> {
    Ok(Data { matrix: matrix.view()?, weights: weights.as_ref().map(|weights| weights.as_slice()).transpose()? })
}

#[pyclass(extends = AnyChain)]
pub struct Chain;

#[pymethods]
impl Chain {
    #[new]
    fn new(
        job: &Bound<'_, Job>,
        matrix: CsrArrays<'_>,
        weights: Option<Floats<'_>>,
        fixed: [Option<Floats<'_>>; 2],
        settings: Settings,
        seed: u64,
        n_shards: usize,
    ) -> PyResult<PyClassInitializer<Self>> {
        let (data, options) = (data(&matrix, &weights)?, settings.options(fixed, seed, n_shards)?);
        let n_patterns = options.n_patterns;
        let chain = job.get().run(job.py(), |monitor| cogaps::Chain::new(data, options, monitor))?;
        Ok(PyClassInitializer::from(AnyChain { model: Model::Normal(chain.into()), n_patterns }).add_subclass(Self))
    }
}

pub fn fields(py: Python<'_>, fit: Fit, n_patterns: usize) -> PyResult<Bound<'_, PyDict>> {
    let matrix = |values| to_matrix(py, values, n_patterns);
    let fields = PyDict::new(py);
    fields.set_item("gene_mean", matrix(fit.genes.mean)?)?;
    fields.set_item("gene_sd", matrix(fit.genes.sd)?)?;
    fields.set_item("cell_mean", matrix(fit.cells.mean)?)?;
    fields.set_item("cell_sd", matrix(fit.cells.sd)?)?;
    fields.set_item("top_share", matrix(fit.top_shares)?)?;
    fields.set_item("chi_square", fit.chi_square)?;
    fields.set_item("n_samples", fit.n_samples)?;
    fields.set_item("sweeps_per_turn", fit.sweeps_per_turn)?;
    fields.set_item("mean_queue_length", fit.mean_queue_lengths)?;
    let trace = fit.trace.iter().map(|at| (at.iteration, at.atoms_genes, at.atoms_cells, at.chi_square));
    fields.set_item("trace", trace.collect::<Vec<_>>())?;
    let snapshots = fit.snapshots.into_iter().map(|at| Ok((at.iteration, matrix(at.genes)?, matrix(at.cells)?)));
    fields.set_item("snapshots", snapshots.collect::<PyResult<Vec<_>>>()?)?;
    Ok(fields)
}
