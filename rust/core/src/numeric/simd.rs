//! Run-time choice of vector instructions, for plain code that the compiler vectorises itself.

use pulp::{Arch, Simd, WithSimd};

/// Runs `body` compiled for this CPU. Mark the closure, and all that it calls, `#[inline(always)]`.
#[inline(always)]
pub fn vectorized<T>(body: impl FnMut() -> T) -> T {
    // pulp accepts closures itself, but calls them through a `FnOnce` shim that large ones are not inlined into.
    struct Inlined<F>(F);

    impl<T, F: FnMut() -> T> WithSimd for Inlined<F> {
        type Output = T;

        #[inline(always)]
        fn with_simd<S: Simd>(mut self, _: S) -> T {
            (self.0)()
        }
    }

    Arch::new().dispatch(Inlined(body))
}
