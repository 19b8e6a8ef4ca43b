//! The count model for Python.

use std::time::Duration;

use cellgaps_core::counts::{self, Batches, Options};
use cellgaps_core::numeric::panel::Panel;
use numpy::{
    IntoPyArray, PyArray1, PyArray2, PyArrayMethods, PyReadonlyArray1, PyReadonlyArray2, PyUntypedArrayMethods,
};
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::convert::{CsrArrays, to_matrix, to_python_error};
use crate::job::{Job, catch_panic};

type Matrix<'py> = Bound<'py, PyArray2<f32>>;

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<CountChain>()?;
    module.add("MAX_BATCH_SPREADS", counts::MAX_SPREADS)?;
    module.add_function(wrap_pyfunction!(fit_genes, module)?)?;
    module.add_function(wrap_pyfunction!(weigh_cells, module)?)
}

/// The fields of `cellgaps.cogaps.counts.batches.Batches` that the core needs.
#[derive(FromPyObject)]
struct BatchArrays<'py> {
    codes: PyReadonlyArray1<'py, u32>,
    spreads: PyReadonlyArray1<'py, f32>,
}

impl BatchArrays<'_> {
    fn checked(&self, n_cells: usize) -> PyResult<Batches> {
        Batches::new(self.codes.to_vec()?, self.spreads.to_vec()?, n_cells).map_err(to_python_error)
    }
}

fn to_panel(matrix: &PyReadonlyArray2<'_, f32>) -> Panel {
    let (values, shape) = (matrix.as_array(), matrix.shape());
    Panel::from_fn(shape[0], shape[1], |row, column| values[[row, column]])
}

/// The fields of `cellgaps.cogaps.settings.CountSettings`.
#[derive(FromPyObject)]
struct Settings {
    n_patterns: usize,
    n_iterations: u64,
    n_refits: usize,
}

#[pyclass]
struct CountChain {
    chain: counts::Chain,
    n_patterns: usize,
}

#[pymethods]
impl CountChain {
    #[classattr]
    const UNITS: u64 = counts::Chain::UNITS;

    #[new]
    fn new(
        job: &Bound<'_, Job>,
        matrix: CsrArrays<'_>,
        influence: PyReadonlyArray1<'_, f32>,
        batches: BatchArrays<'_>,
        fixed_genes: Option<PyReadonlyArray2<'_, f32>>,
        settings: Settings,
        seed: u64,
    ) -> PyResult<Self> {
        let Settings { n_patterns, n_iterations: max_steps, n_refits } = settings;
        let fixed_genes = fixed_genes.map(|fixed| to_panel(&fixed).to_dense());
        let options = Options { n_patterns, max_steps, n_refits, fixed_genes, seed };
        let (matrix, influence) = (matrix.view()?, influence.as_slice()?);
        let batches = batches.checked(matrix.n_rows())?;
        let chain = job.get().run(job.py(), |_| counts::Chain::new(matrix, influence, batches, options))?;
        Ok(Self { chain, n_patterns })
    }

    #[getter]
    fn units_done(&self) -> u64 {
        self.chain.units_done()
    }

    #[getter]
    fn is_finished(&self) -> bool {
        self.chain.is_finished()
    }

    fn advance(&mut self, py: Python<'_>, job: &Job, seconds: f64) -> PyResult<()> {
        let time = Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX);
        job.run(py, |monitor| self.chain.advance(time, monitor))
    }

    fn store<'py>(&self, py: Python<'py>) -> Bound<'py, PyArray1<u8>> {
        py.detach(|| self.chain.store()).into_pyarray(py)
    }

    fn restore(&mut self, stored: PyReadonlyArray1<'_, u8>) -> PyResult<()> {
        let stored = stored.as_slice()?;
        catch_panic(|| self.chain.restore(stored))
    }

    fn fit<'py>(&self, py: Python<'py>, job: &Job) -> PyResult<Bound<'py, PyDict>> {
        let (found, k) = (job.run(py, |_| self.chain.found())?, self.n_patterns);
        let fields = PyDict::new(py);
        fields.set_item("cells", to_matrix(py, found.cells, k)?)?;
        fields.set_item("maps", found.maps.concat().into_pyarray(py).reshape([found.maps.len(), k, k])?)?;
        fields.set_item("margins", found.margins)?;
        fields.set_item("trace", found.trace)?;
        fields.set_item("settled", found.is_settled)?;
        Ok(fields)
    }
}

/// Returns the means, the SDs, the batch effects and the dispersions.
#[pyfunction]
fn fit_genes<'py>(
    job: &Bound<'py, Job>,
    matrix: CsrArrays<'_>,
    cells: PyReadonlyArray2<'_, f32>,
    batches: BatchArrays<'_>,
    fixed: Option<PyReadonlyArray2<'_, f32>>,
) -> PyResult<(Matrix<'py>, Matrix<'py>, Matrix<'py>, Bound<'py, PyArray1<f32>>)> {
    let (py, matrix, cells, fixed) = (job.py(), matrix.view()?, to_panel(&cells), fixed.as_ref().map(to_panel));
    let (batches, k) = (batches.checked(matrix.n_rows())?, cells.width());
    let genes = job.get().run(py, |monitor| counts::fit_genes(matrix, &cells, &batches, fixed.as_ref(), monitor))?;
    let effects = to_matrix(py, genes.effects, batches.spreads.len())?;
    Ok((to_matrix(py, genes.means, k)?, to_matrix(py, genes.sds, k)?, effects, genes.dispersions.into_pyarray(py)))
}

/// Returns the shares, their SDs, and each cell's deviance.
#[pyfunction]
fn weigh_cells<'py>(
    job: &Bound<'py, Job>,
    matrix: CsrArrays<'_>,
    influence: PyReadonlyArray1<'_, f32>,
    genes: PyReadonlyArray2<'_, f32>,
    effects: PyReadonlyArray2<'_, f32>,
    batches: BatchArrays<'_>,
) -> PyResult<(Matrix<'py>, Matrix<'py>, Bound<'py, PyArray1<f64>>)> {
    let (py, matrix, influence) = (job.py(), matrix.view()?, influence.as_slice()?);
    let (genes, effects, batches) = (to_panel(&genes), to_panel(&effects), batches.checked(matrix.n_rows())?);
    let cells =
        job.get().run(py, |monitor| counts::weigh_cells(matrix, influence, &genes, &effects, &batches, monitor))?;
    let k = genes.width();
    Ok((to_matrix(py, cells.shares, k)?, to_matrix(py, cells.sds, k)?, cells.deviances.into_pyarray(py)))
}
