//! Python bindings: they convert arguments, release the GIL and watch for Ctrl-C, and no more.

mod chain;
mod cogaps;
mod convert;
mod counts;
mod job;
mod neighbors;
mod row_file;
mod sclrtc;
mod shards;

use pyo3::prelude::*;

#[pymodule]
fn _native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<chain::AnyChain>()?;
    module.add_class::<cogaps::Chain>()?;
    module.add_class::<shards::Lead>()?;
    module.add_class::<shards::Shard>()?;
    module.add_class::<job::Job>()?;
    module.add_function(wrap_pyfunction!(job::available_threads, module)?)?;
    counts::register(module)?;
    module.add_function(wrap_pyfunction!(row_file::gather_rows, module)?)?;
    neighbors::register(module)?;
    sclrtc::register(module)?;
    module.add("__version__", env!("CARGO_PKG_VERSION"))
}
