//! Bindings of scLRTC.

use std::ops::Range;
use std::sync::Mutex;

use cellgaps_core::Error;
use cellgaps_core::numeric::sparse::CsrBuffer;
use cellgaps_core::runtime::Monitor;
use cellgaps_core::sclrtc::{
    self, Cells, Completion, Estimate, Imputer, Neighborhoods, Options, Rows, Rule, Shape, Solver, Tensor, neighbors,
};
use numpy::{
    Element, IntoPyArray, PyArray1, PyReadonlyArray1, PyReadonlyArray2, PyReadonlyArray3, PyUntypedArrayMethods,
};
use pyo3::prelude::*;
use rayon::prelude::*;

use crate::convert::{CsrArrays, to_python_error};
use crate::job::Job;
use crate::row_file::RowFile;

/// In one block of cells. Threads wait for one another at the end of each.
const CELLS_PER_THREAD: usize = 128;
/// The rows of this many cells' neighbours stay in a core's cache.
const CELLS_PER_READ: usize = 8;

pub type Array<'py, T> = Bound<'py, PyArray1<T>>;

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
    zeros: String,
    min_detection: f32,
    min_chance: f32,
}

impl Settings {
    fn options(&self) -> Options {
        let Self { k, p, alpha, rho, tolerance, max_steps, tucker_threshold, .. } = *self;
        let solver = if self.solver == "admm" { Solver::Admm { rho } } else { Solver::Reweighted };
        Options {
            shape: Shape { k, p },
            completion: Completion { alpha, solver, tolerance, max_steps },
            tucker_threshold,
        }
    }
}

/// The fields of `cellgaps.sclrtc.depths.NativeCells`, borrowed.
#[derive(FromPyObject)]
struct CellArrays<'py> {
    rows: CsrArrays<'py>,
    sizes: PyReadonlyArray1<'py, f32>,
    exposures: PyReadonlyArray1<'py, f32>,
}

impl CellArrays<'_> {
    fn view(&self) -> PyResult<Cells<'_>> {
        Cells::new(self.rows.view()?, self.sizes.as_slice()?, self.exposures.as_slice()?).map_err(to_python_error)
    }

    fn with<'a>(
        &'a self,
        members: &'a PyReadonlyArray2<u32>,
        weights: &'a PyReadonlyArray2<f32>,
    ) -> PyResult<Neighborhoods<'a>> {
        Neighborhoods::new(self.view()?, members.as_slice()?, weights.as_slice()?, members.shape()[1])
            .map_err(to_python_error)
    }
}

/// The fields of `cellgaps.sclrtc.depths.UnreadCells` that the core needs, borrowed.
#[derive(FromPyObject)]
struct FiledCells<'py> {
    linear: RowFile<'py>,
    sizes: PyReadonlyArray1<'py, f32>,
    exposures: PyReadonlyArray1<'py, f32>,
}

/// The fields of `cellgaps.sclrtc.problem.Problem` that the core needs, borrowed.
#[derive(FromPyObject)]
struct Problem<'py> {
    members: PyReadonlyArray2<'py, u32>,
    weights: PyReadonlyArray2<'py, f32>,
    batches: PyReadonlyArray1<'py, u32>,
    amplified: PyReadonlyArray1<'py, bool>,
    wanted: PyReadonlyArray1<'py, bool>,
    usable: PyReadonlyArray2<'py, bool>,
    priors: PyReadonlyArray3<'py, f32>,
    sd: bool,
    settings: Settings,
}

impl Problem<'_> {
    fn imputer<'a>(&'a self, neighborhoods: Neighborhoods<'a>) -> PyResult<Imputer<'a>> {
        Ok(Imputer {
            neighborhoods,
            batches: self.batches.as_slice()?,
            amplified: self.amplified.as_slice()?,
            wanted: self.wanted.as_slice()?,
            estimate: self.estimate()?,
            options: self.settings.options(),
        })
    }

    fn estimate(&self) -> PyResult<Estimate<'_>> {
        let Settings { min_detection, min_chance, replace_observed, .. } = self.settings;
        Ok(match self.settings.zeros.as_str() {
            _ if replace_observed => Estimate::Expression { priors: self.priors.as_slice()?, with_sds: self.sd },
            "all" => Estimate::Zeros { usable: self.usable.as_slice()? },
            _ => Estimate::Dropouts(Rule { min_detection, min_chance }),
        })
    }
}

/// The scalings, loadings, centre and variances of the cells' principal axes, each as a flat array.
#[pyfunction]
fn learn_axes<'py>(job: &Bound<'py, Job>, cells: CellArrays, seed: u64) -> PyResult<[Array<'py, f32>; 4]> {
    let cells = cells.view()?;
    let axes = job.get().run(job.py(), |monitor| neighbors::Axes::learn(cells, seed, monitor))?;
    Ok([axes.scalings.into_flattened(), axes.loadings, axes.centre, axes.variances]
        .map(|flat| flat.into_pyarray(job.py())))
}

#[pyfunction]
fn project_on_axes<'py>(
    job: &Bound<'py, Job>,
    cells: CellArrays,
    scalings: PyReadonlyArray1<f32>,
    loadings: PyReadonlyArray2<f32>,
) -> PyResult<Array<'py, f32>> {
    let (cells, scalings, loadings) = (cells.view()?, scalings.as_slice()?.as_chunks().0, loadings.as_slice()?);
    Ok(job
        .get()
        .run(job.py(), |monitor| neighbors::project(cells, scalings, loadings, monitor))?
        .into_pyarray(job.py()))
}

#[pyfunction]
fn local_means<'py>(
    job: &Bound<'py, Job>,
    cells: CellArrays,
    members: PyReadonlyArray2<u32>,
    weights: PyReadonlyArray2<f32>,
) -> PyResult<Array<'py, f32>> {
    let neighborhoods = cells.with(&members, &weights)?;
    Ok(job.get().run(job.py(), |monitor| sclrtc::local_means(neighborhoods, monitor))?.into_pyarray(job.py()))
}

#[pyfunction]
fn paper_members<'py>(job: &Bound<'py, Job>, linear: CsrArrays, k: usize, p: usize) -> PyResult<Array<'py, u32>> {
    let linear = linear.view()?;
    let table = job.get().run(job.py(), |monitor| neighbors::paper_members(linear, Shape { k, p }, monitor))?;
    Ok(table.into_pyarray(job.py()))
}

/// Imputes some of the cells. Each block of them goes to `receive`, in order, while the next is computed.
#[pyfunction]
fn impute_cells(
    job: &Bound<Job>,
    cells: CellArrays,
    problem: Problem,
    span: [usize; 2],
    receive: Py<PyAny>,
) -> PyResult<()> {
    let imputer = problem.imputer(cells.with(&problem.members, &problem.weights)?)?;
    in_blocks(job, span, &receive, |cells, monitor| imputer.impute(cells, monitor))
}

/// The same, with linear values that are in a file. Each thread reads the rows of a few cells' neighbours at a time.
#[pyfunction]
fn impute_from_file(
    job: &Bound<Job>,
    cells: FiledCells,
    problem: Problem,
    span: [usize; 2],
    receive: Py<PyAny>,
) -> PyResult<()> {
    let (file, sizes, exposures) = (cells.linear.open()?, cells.sizes.as_slice()?, cells.exposures.as_slice()?);
    let (members, weights, width) =
        (problem.members.as_slice()?, problem.weights.as_slice()?, problem.members.shape()[1]);
    let nobody = CsrBuffer::new(file.n_columns);
    let nobody = nobody.view().and_then(|rows| Neighborhoods::new(Cells::new(rows, &[], &[])?, &[], &[], width));
    let imputer = problem.imputer(nobody.map_err(to_python_error)?)?;
    let impute_few = |buffer: &mut CsrBuffer, cells: Range<usize>, monitor: &Monitor| {
        let (mut rows, tables) = (cells.clone().collect::<Vec<_>>(), cells.start * width..cells.end * width);
        let mut renumbered = members[tables.clone()].to_vec();
        for (at, member) in renumbered.iter_mut().enumerate().filter(|(_, member)| **member != sclrtc::ABSENT) {
            if at % width == 0 {
                *member = (at / width) as u32;
            } else {
                rows.push(*member as usize);
                *member = rows.len() as u32 - 1;
            }
        }
        file.read_into(&rows, buffer)?;
        let [sizes, exposures] = [sizes, exposures].map(|all| rows.iter().map(|&row| all[row]).collect::<Vec<_>>());
        let few = Cells::new(buffer.view()?, &sizes, &exposures)?;
        let neighborhoods = Neighborhoods::new(few, &renumbered, &weights[tables], width)?;
        Imputer { neighborhoods, batches: &imputer.batches[cells.clone()], ..imputer }.impute(0..cells.len(), monitor)
    };
    // The buffers outlast a block, since fresh memory costs as much as the reading does.
    let spare = Mutex::new(Vec::new());
    in_blocks(job, span, &receive, |cells, monitor| {
        let parts = cells.clone().into_par_iter().step_by(CELLS_PER_READ).map(|first| {
            let mut buffer = spare.lock().unwrap().pop().unwrap_or_else(|| CsrBuffer::new(file.n_columns));
            let rows = impute_few(&mut buffer, first..cells.end.min(first + CELLS_PER_READ), monitor);
            spare.lock().unwrap().push(buffer);
            rows
        });
        Ok(parts.collect::<cellgaps_core::Result<Vec<_>>>()?.into_iter().flatten().collect())
    })
}

fn in_blocks(
    job: &Bound<Job>,
    [start, stop]: [usize; 2],
    receive: &Py<PyAny>,
    impute: impl Fn(Range<usize>, &Monitor) -> cellgaps_core::Result<Vec<Rows>> + Sync,
) -> PyResult<()> {
    job.get().run(job.py(), |monitor| {
        let (block, mut ready) = (CELLS_PER_THREAD * rayon::current_num_threads(), Vec::new());
        for first in (start..stop).step_by(block) {
            let cells = first..stop.min(first + block);
            let (received, next) = rayon::join(|| hand_over(ready, receive), || impute(cells, monitor));
            if received.is_err() {
                return Ok(received);
            }
            ready = next?;
        }
        Ok(hand_over(ready, receive))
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
            joined(py, &parts, |rows| &rows.alone),
            joined(py, &parts, |rows| &rows.columns),
            joined(py, &parts, |rows| &rows.values),
            joined(py, &parts, |rows| &rows.filled),
            joined(py, &parts, |rows| &rows.sds),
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
    let Options { shape, completion, .. } = settings.options();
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
    module.add("NEGLIGIBLE", sclrtc::NEGLIGIBLE)?;
    module.add_function(wrap_pyfunction!(learn_axes, module)?)?;
    module.add_function(wrap_pyfunction!(project_on_axes, module)?)?;
    module.add_function(wrap_pyfunction!(local_means, module)?)?;
    module.add_function(wrap_pyfunction!(paper_members, module)?)?;
    module.add_function(wrap_pyfunction!(impute_cells, module)?)?;
    module.add_function(wrap_pyfunction!(impute_from_file, module)?)?;
    module.add_function(wrap_pyfunction!(complete_tensor, module)?)
}
