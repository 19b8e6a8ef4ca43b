//! The count model for Python.

use cellgaps_core::counts::{self, Batches, Found, Options};
use cellgaps_core::numeric::panel::Panel;
use numpy::{
    IntoPyArray, PyArray1, PyArray2, PyArrayMethods, PyReadonlyArray1, PyReadonlyArray2, PyUntypedArrayMethods,
};
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::chain::{AnyChain, Model};
use crate::convert::{CsrArrays, to_matrix, to_python_error};
use crate::job::Job;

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

#[pyclass(extends = AnyChain)]
struct CountChain;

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
    ) -> PyResult<PyClassInitializer<Self>> {
        let Settings { n_patterns, n_iterations: max_steps, n_refits } = settings;
        let fixed_genes = fixed_genes.map(|fixed| to_panel(&fixed).to_dense());
        let options = Options { n_patterns, max_steps, n_refits, fixed_genes, seed };
        let (matrix, influence) = (matrix.view()?, influence.as_slice()?);
        let batches = batches.checked(matrix.n_rows())?;
        let chain = job.get().run(job.py(), |_| counts::Chain::new(matrix, influence, batches, options))?;
        Ok(PyClassInitializer::from(AnyChain { model: Model::Counts(chain.into()), n_patterns }).add_subclass(Self))
    }
}

pub fn fields(py: Python<'_>, found: Found, k: usize) -> PyResult<Bound<'_, PyDict>> {
    let fields = PyDict::new(py);
    fields.set_item("cells", to_matrix(py, found.cells, k)?)?;
    fields.set_item("maps", found.maps.concat().into_pyarray(py).reshape([found.maps.len(), k, k])?)?;
    fields.set_item("margins", found.margins)?;
    fields.set_item("trace", found.trace)?;
    fields.set_item("settled", found.is_settled)?;
    Ok(fields)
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
