//! Runs long work off the GIL, while the calling thread reports progress and handles signals.

use std::panic::{self, AssertUnwindSafe};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use cellgaps_core::runtime::{Monitor, with_threads};
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;

use crate::convert::to_python_error;

const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// How to run a long call: its thread count, and a function that is told of each batch of work done.
#[pyclass(frozen)]
pub struct Job {
    threads: usize,
    advance: Py<PyAny>,
}

#[pymethods]
impl Job {
    #[new]
    fn new(threads: usize, advance: Py<PyAny>) -> Self {
        Self { threads, advance }
    }
}

impl Job {
    /// An exception from a signal handler or from `advance` cancels the work, and is raised once it has stopped.
    pub fn run<T: Send>(
        &self,
        py: Python<'_>,
        work: impl FnOnce(&Monitor) -> cellgaps_core::Result<T> + Send,
    ) -> PyResult<T> {
        let monitor = &Monitor::default();
        py.detach(|| {
            thread::scope(|scope| {
                let (running, ended) = mpsc::channel::<()>();
                let worker = scope.spawn(move || {
                    let _dropped_even_on_panic = running;
                    with_threads(self.threads, || work(monitor))
                });
                let watched = self.watch(monitor, &ended).inspect_err(|_| monitor.cancel());
                let outcome = worker.join();
                watched?;
                to_python(outcome)
            })
        })
    }

    fn watch(&self, monitor: &Monitor, ended: &mpsc::Receiver<()>) -> PyResult<()> {
        let mut reported = 0;
        loop {
            let running = ended.recv_timeout(POLL_INTERVAL) == Err(RecvTimeoutError::Timeout);
            let done = monitor.done();
            Python::attach(|py| {
                py.check_signals().and_then(|()| self.advance.call1(py, (done - reported,)).map(drop))
            })?;
            reported = done;
            if !running {
                return Ok(());
            }
        }
    }
}

/// For short work that needs no [`Job`].
pub fn catch_panic<T>(work: impl FnOnce() -> cellgaps_core::Result<T>) -> PyResult<T> {
    to_python(panic::catch_unwind(AssertUnwindSafe(work)))
}

/// PyO3's own `PanicException` would slip past `except Exception`, and so end most programs.
fn to_python<T>(outcome: thread::Result<cellgaps_core::Result<T>>) -> PyResult<T> {
    let result = outcome.map_err(|panic| {
        let message = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        PyRuntimeError::new_err(format!("internal error in cellgaps: {}", message.unwrap_or("unknown cause")))
    });
    result?.map_err(to_python_error)
}

/// The cores that this process may use, within its affinity mask and its container's quota.
#[pyfunction]
pub fn available_threads() -> usize {
    thread::available_parallelism().map_or(1, usize::from)
}
