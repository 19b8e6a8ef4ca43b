//! Bindings of the search for neighbours, whose steps `cellgaps.sclrtc.search` shares out.

use cellgaps_core::sclrtc::neighbors::{self, Lists, Points};
use numpy::{
    IntoPyArray, PyReadonlyArray1, PyReadonlyArray2, PyReadonlyArray3, PyReadwriteArray2, PyUntypedArrayMethods,
};
use pyo3::prelude::*;

use crate::convert::to_python_error;
use crate::job::Job;
use crate::sclrtc::Array;

pub fn register(module: &Bound<PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(find_centres, module)?)?;
    module.add_function(wrap_pyfunction!(find_homes, module)?)?;
    module.add_function(wrap_pyfunction!(search_lists, module)?)?;
    module.add_function(wrap_pyfunction!(weigh_neighbors, module)?)
}

/// The fields of `cellgaps.sclrtc.search.Lists`, borrowed.
#[derive(FromPyObject)]
struct ListArrays<'py> {
    centres: PyReadonlyArray2<'py, f32>,
    sizes: PyReadonlyArray1<'py, u32>,
    ids: PyReadonlyArray1<'py, u32>,
    panels: PyReadonlyArray3<'py, f32>,
}

fn as_points<'a>(rows: &'a PyReadonlyArray2<f32>) -> PyResult<Points<'a>> {
    Points::new(rows.as_slice()?, rows.shape()[1]).map_err(to_python_error)
}

#[pyfunction]
fn find_centres<'py>(job: &Bound<'py, Job>, points: PyReadonlyArray2<f32>) -> PyResult<Array<'py, f32>> {
    let points = as_points(&points)?;
    Ok(job.get().run(job.py(), |monitor| neighbors::centres(points, monitor))?.into_pyarray(job.py()))
}

#[pyfunction]
fn find_homes<'py>(
    job: &Bound<'py, Job>,
    points: PyReadonlyArray2<f32>,
    centres: PyReadonlyArray2<f32>,
) -> PyResult<Array<'py, u32>> {
    let (points, centres) = (as_points(&points)?, as_points(&centres)?);
    Ok(job.get().run(job.py(), |monitor| neighbors::homes(points, centres, monitor))?.into_pyarray(job.py()))
}

/// The `count` members of each point in a run of slots, itself first, and their squared distances.
#[pyfunction]
fn search_lists<'py>(
    job: &Bound<'py, Job>,
    lists: ListArrays,
    slots: [usize; 2],
    count: usize,
    scanned: usize,
) -> PyResult<(Array<'py, u32>, Array<'py, f32>)> {
    let ListArrays { centres, sizes, ids, panels } = &lists;
    let lists = Lists::new(as_points(centres)?, sizes.as_slice()?, ids.as_slice()?, panels.as_slice()?)
        .map_err(to_python_error)?;
    let found = job.get().run(job.py(), |monitor| lists.search(slots[0]..slots[1], count, scanned, monitor))?;
    Ok((found.members.into_pyarray(job.py()), found.squares.into_pyarray(job.py())))
}

/// Replaces the squared distances by weights.
#[pyfunction]
fn weigh_neighbors(
    job: &Bound<Job>,
    members: PyReadonlyArray2<u32>,
    mut squares: PyReadwriteArray2<f32>,
) -> PyResult<()> {
    let (count, members, squares) = (members.shape()[1], members.as_slice()?, squares.as_slice_mut()?);
    job.get().run(job.py(), |monitor| neighbors::weigh(members, squares, count, monitor))
}
