//! Bindings of scLRTC.

use cellgaps_core::Error;
use cellgaps_core::sclrtc::{self, Completion, Imputer, Options, Rows, Rule, Scale, Shape, Solver, Tensor, neighbors};
use numpy::{Element, IntoPyArray, PyArray1, PyReadonlyArray1, PyReadonlyArray2, PyUntypedArrayMethods};
use pyo3::prelude::*;

use crate::convert::CsrArrays;
use crate::job::Job;

/// In one block of cells. Threads wait for one another at the end of each.
const CELLS_PER_THREAD: usize = 128;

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
    min_chance: f32,
    shrinkage: f32,
}

impl Settings {
    fn options(&self, log_base: Option<f32>) -> Options {
        let Self { k, p, alpha, rho, tolerance, max_steps, tucker_threshold, .. } = *self;
        let solver = if self.solver == "admm" { Solver::Admm { rho } } else { Solver::Reweighted };
        Options {
            shape: Shape { k, p },
            rule: Rule { min_detection: self.min_detection, min_chance: self.min_chance, shrinkage: self.shrinkage },
            completion: Completion { alpha, solver, tolerance, max_steps },
            tucker_threshold,
            smoothing: self.replace_observed.then_some(self.smoothing),
            scale: scale(log_base),
        }
    }
}

fn scale(log_base: Option<f32>) -> Scale {
    log_base.map_or(Scale::Linear, |base| Scale::Log { ln_base: base.ln() })
}

/// The fields of `cellgaps.sclrtc.problem.Problem`, borrowed.
#[derive(FromPyObject)]
struct Problem<'py> {
    logged: CsrArrays<'py>,
    limits: PyReadonlyArray1<'py, f32>,
    measured: PyReadonlyArray1<'py, f32>,
    sizes: PyReadonlyArray1<'py, f32>,
    members: PyReadonlyArray2<'py, u32>,
    weights: PyReadonlyArray2<'py, f32>,
    wanted: PyReadonlyArray1<'py, bool>,
    log_base: Option<f32>,
    settings: Settings,
}

#[pyfunction]
fn cell_totals<'py>(job: &Bound<'py, Job>, matrix: CsrArrays, log_base: Option<f32>) -> PyResult<Array<'py, f64>> {
    let matrix = matrix.view()?;
    Ok(job.get().run(job.py(), |monitor| scale(log_base).totals(matrix, monitor))?.into_pyarray(job.py()))
}

#[pyfunction]
fn to_logged<'py>(
    job: &Bound<'py, Job>,
    matrix: CsrArrays,
    log_base: Option<f32>,
    sizes: PyReadonlyArray1<f32>,
) -> PyResult<(Array<'py, f32>, Array<'py, f32>)> {
    let (matrix, sizes) = (matrix.view()?, sizes.as_slice()?);
    let (values, limits) = job.get().run(job.py(), |monitor| scale(log_base).logged(matrix, sizes, monitor))?;
    Ok((values.into_pyarray(job.py()), limits.into_pyarray(job.py())))
}

#[pyfunction]
fn principal_components<'py>(job: &Bound<'py, Job>, matrix: CsrArrays, seed: u64) -> PyResult<Array<'py, f32>> {
    let matrix = matrix.view()?;
    let scores = job.get().run(job.py(), |monitor| neighbors::principal_components(matrix, seed, monitor))?;
    Ok(scores.into_pyarray(job.py()))
}

#[pyfunction]
fn nearest<'py>(
    job: &Bound<'py, Job>,
    points: PyReadonlyArray2<f32>,
    count: usize,
) -> PyResult<(Array<'py, f32>, Array<'py, u32>)> {
    let (dimensions, points) = (points.shape()[1], points.as_slice()?);
    let table = job.get().run(job.py(), |monitor| neighbors::nearest(points, dimensions, count, monitor))?;
    let (squares, cells): (Vec<_>, Vec<_>) = table.into_iter().unzip();
    Ok((squares.into_pyarray(job.py()), cells.into_pyarray(job.py())))
}

#[pyfunction]
fn paper_members<'py>(job: &Bound<'py, Job>, logged: CsrArrays, k: usize, p: usize) -> PyResult<Array<'py, u32>> {
    let logged = logged.view()?;
    let table = job.get().run(job.py(), |monitor| neighbors::paper_members(logged, Shape { k, p }, monitor))?;
    Ok(table.into_pyarray(job.py()))
}

/// Imputes the cells from `start` on. Each block of them goes to `receive`, in order, while the next is computed.
#[pyfunction]
fn impute_cells(job: &Bound<Job>, problem: Problem, start: usize, receive: Py<PyAny>) -> PyResult<()> {
    let imputer = Imputer {
        logged: problem.logged.view()?,
        limits: problem.limits.as_slice()?,
        measured: problem.measured.as_slice()?,
        sizes: problem.sizes.as_slice()?,
        members: problem.members.as_slice()?,
        weights: problem.weights.as_slice()?,
        wanted: problem.wanted.as_slice()?,
        options: problem.settings.options(problem.log_base),
    };
    job.get().run(job.py(), |monitor| {
        let (stop, block) = (imputer.sizes.len(), CELLS_PER_THREAD * rayon::current_num_threads());
        let mut ready = Vec::new();
        for first in (start..stop).step_by(block) {
            let cells = first..stop.min(first + block);
            let (received, next) = rayon::join(|| hand_over(ready, &receive), || imputer.impute(cells, monitor));
            if received.is_err() {
                return Ok(received);
            }
            ready = next?;
        }
        Ok(hand_over(ready, &receive))
    })?
}

/// Calls `receive` with the fields of `cellgaps.sclrtc.rows.ImputedRows`.
fn hand_over(parts: Vec<Rows>, receive: &Py<PyAny>) -> PyResult<()> {
    fn joined<'py, T: Element + Copy>(py: Python<'py>, parts: &[Rows], field: fn(&Rows) -> &[T]) -> Array<'py, T> {
        parts.iter().map(field).collect::<Vec<_>>().concat().into_pyarray(py)
    }
    if parts.is_empty() {
        return Ok(());
    }
    let outcomes = parts.iter().flat_map(|rows| &rows.outcomes);
    let (steps, converged): (Vec<_>, Vec<_>) = outcomes.map(|outcome| (outcome.steps, outcome.converged)).unzip();
    Python::attach(|py| {
        let fields = (
            joined(py, &parts, |rows| &rows.lengths),
            steps.into_pyarray(py),
            converged.into_pyarray(py),
            joined(py, &parts, |rows| &rows.columns),
            joined(py, &parts, |rows| &rows.values),
            joined(py, &parts, |rows| &rows.filled),
        );
        receive.call1(py, fields).map(drop)
    })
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
    module.add_function(wrap_pyfunction!(cell_totals, module)?)?;
    module.add_function(wrap_pyfunction!(to_logged, module)?)?;
    module.add_function(wrap_pyfunction!(principal_components, module)?)?;
    module.add_function(wrap_pyfunction!(nearest, module)?)?;
    module.add_function(wrap_pyfunction!(paper_members, module)?)?;
    module.add_function(wrap_pyfunction!(impute_cells, module)?)?;
    module.add_function(wrap_pyfunction!(complete_tensor, module)?)
}
