//! Bindings of scLRTC.

use cellgaps_core::Error;
use cellgaps_core::sclrtc::{self, Completion, Imputer, Options, Shape, Solver, Tensor, neighbors};
use numpy::{IntoPyArray, PyArray1, PyReadonlyArray1, PyReadonlyArray2, PyUntypedArrayMethods};
use pyo3::prelude::*;

use crate::convert::CsrArrays;
use crate::job::Job;

type Array<'py, T> = Bound<'py, PyArray1<T>>;

/// The fields of `cellgaps.sclrtc.settings.Settings` that the core needs.
#[derive(FromPyObject)]
struct Settings {
    k: usize,
    p: usize,
    alpha: [f64; 3],
    solver: String,
    rho: Option<f64>,
    tolerance: f64,
    max_steps: u32,
    tucker_threshold: f64,
    replace_observed: bool,
    smoothing: f64,
    min_detection: f32,
    shrinkage: f32,
}

impl Settings {
    fn options(&self, log_base: Option<f32>) -> Options {
        let Self { k, p, alpha, rho, tolerance, max_steps, tucker_threshold, min_detection, shrinkage, .. } = *self;
        let solver = if self.solver == "admm" { Solver::Admm { rho } } else { Solver::Reweighted };
        Options {
            shape: Shape { k, p },
            completion: Completion { alpha, solver, tolerance, max_steps },
            tucker_threshold,
            smoothing: self.replace_observed.then_some(self.smoothing),
            min_detection,
            shrinkage,
            log_base,
        }
    }
}

/// The fields of `cellgaps.sclrtc.problem.Problem`, borrowed.
#[derive(FromPyObject)]
struct Problem<'py> {
    logged: CsrArrays<'py>,
    measured: PyReadonlyArray1<'py, f32>,
    sizes: PyReadonlyArray1<'py, f32>,
    members: PyReadonlyArray2<'py, u32>,
    weights: PyReadonlyArray2<'py, f32>,
    wanted: PyReadonlyArray1<'py, bool>,
    log_base: Option<f32>,
    settings: Settings,
}

#[pyfunction]
fn principal_components<'py>(
    job: &Bound<'py, Job>,
    matrix: CsrArrays,
    count: usize,
    seed: u64,
) -> PyResult<Array<'py, f32>> {
    let matrix = matrix.view()?;
    let scores = job.get().run(job.py(), |monitor| neighbors::principal_components(matrix, count, seed, monitor))?;
    Ok(scores.into_pyarray(job.py()))
}

#[pyfunction]
fn nearest<'py>(job: &Bound<'py, Job>, points: PyReadonlyArray2<f32>, count: usize) -> PyResult<Array<'py, u32>> {
    let (dimensions, points) = (points.shape()[1], points.as_slice()?);
    let table = job.get().run(job.py(), |monitor| neighbors::nearest(points, dimensions, count, monitor))?;
    Ok(table.into_pyarray(job.py()))
}

#[pyfunction]
fn paper_members<'py>(job: &Bound<'py, Job>, logged: CsrArrays, k: usize, p: usize) -> PyResult<Array<'py, u32>> {
    let logged = logged.view()?;
    let table = job.get().run(job.py(), |monitor| neighbors::paper_members(logged, Shape { k, p }, monitor))?;
    Ok(table.into_pyarray(job.py()))
}

/// Imputes the cells from `start` to `stop`, and hands each block of them, in order, to `receive`.
#[pyfunction]
fn impute_cells(
    job: &Bound<Job>,
    problem: Problem,
    start: usize,
    stop: usize,
    block_size: usize,
    receive: Py<PyAny>,
) -> PyResult<()> {
    let imputer = Imputer {
        logged: problem.logged.view()?,
        measured: problem.measured.as_slice()?,
        sizes: problem.sizes.as_slice()?,
        members: problem.members.as_slice()?,
        weights: problem.weights.as_slice()?,
        wanted: problem.wanted.as_slice()?,
        options: problem.settings.options(problem.log_base),
    };
    job.get().run(job.py(), |monitor| {
        for first in (start..stop).step_by(block_size) {
            let rows = imputer.impute(first..stop.min(first + block_size), monitor)?;
            let (steps, converged): (Vec<_>, Vec<_>) = rows.outcomes.iter().map(|o| (o.steps, o.converged)).unzip();
            let received = Python::attach(|py| {
                let cells = (rows.lengths.into_pyarray(py), steps.into_pyarray(py), converged.into_pyarray(py));
                let entries = (rows.columns.into_pyarray(py), rows.values.into_pyarray(py));
                receive.call1(py, (cells.0, cells.1, cells.2, entries.0, entries.1, rows.filled.into_pyarray(py)))
            });
            if let Err(error) = received {
                return Ok(Err(error));
            }
        }
        Ok(Ok(()))
    })?
}

/// Completes one tensor, given as a row of K x P values for each gene. Also returns the steps, and whether it converged.
#[pyfunction]
fn complete_tensor<'py>(
    job: &Bound<'py, Job>,
    rows: PyReadonlyArray2<f32>,
    settings: Settings,
) -> PyResult<(Array<'py, f32>, u32, bool)> {
    let Options { shape, completion, .. } = settings.options(None);
    let (width, rows) = (rows.shape()[1], rows.as_slice()?);
    let (values, outcome) = job.get().run(job.py(), |monitor| {
        Error::unless(width > 0 && width == shape.cells(), "the tensor's rows must hold K x P values")?;
        let mut tensor = Tensor::from_rows(shape, rows);
        let outcome = completion.solve(&mut tensor, monitor)?;
        Ok(((0..rows.len()).map(|at| tensor.get(at / width, at % width)).collect::<Vec<_>>(), outcome))
    })?;
    Ok((values.into_pyarray(job.py()), outcome.steps, outcome.converged))
}

pub fn register(module: &Bound<PyModule>) -> PyResult<()> {
    module.add("ABSENT", sclrtc::ABSENT)?;
    module.add("MAX_COMPONENTS", neighbors::MAX_COMPONENTS)?;
    module.add_function(wrap_pyfunction!(principal_components, module)?)?;
    module.add_function(wrap_pyfunction!(nearest, module)?)?;
    module.add_function(wrap_pyfunction!(paper_members, module)?)?;
    module.add_function(wrap_pyfunction!(impute_cells, module)?)?;
    module.add_function(wrap_pyfunction!(complete_tensor, module)?)
}
