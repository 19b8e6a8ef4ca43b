//! The run-time choice of vector instructions.
//!
//! A kernel is compiled once for each instruction set, but only as far as it is inlined. So mark all that it calls
//! `#[inline(always)]`.

use pulp::Simd;

/// Runs a block with the widest instruction set that this processor has. The given name is bound to its token, which
/// implements [`pulp::Simd`].
macro_rules! with_simd {
    (|$simd:ident| $body:expr) => {{
        macro_rules! run {
            ($set:expr) => {{
                let $simd = $set;
                $crate::numeric::simd::compiled_for(
                    $simd,
                    #[inline(always)]
                    || $body,
                )
            }};
        }
        match pulp::Arch::new() {
            #[cfg(any(target_arch = "x86", target_arch = "x86_64"))]
            pulp::Arch::V4(set) => run!(set),
            #[cfg(any(target_arch = "x86", target_arch = "x86_64"))]
            pulp::Arch::V3(set) => run!(set),
            #[cfg(target_arch = "aarch64")]
            pulp::Arch::Neon(set) => run!(set),
            _ => run!(pulp::Scalar::new()),
        }
    }};
}
pub(crate) use with_simd;

/// Runs plain code that the compiler vectorises itself. Mark the closure `#[inline(always)]`.
#[inline(always)]
pub fn vectorized<T>(mut body: impl FnMut() -> T) -> T {
    with_simd!(|_simd| body())
}

/// Without this bound, a closure may be called through a shim that is compiled for no instruction set.
#[inline(always)]
pub(crate) fn compiled_for<S: Simd, T>(simd: S, body: impl FnOnce() -> T) -> T {
    simd.vectorize(body)
}

/// Starts loading `items[index]` into the cache. The index may lie past the end.
#[inline(always)]
pub fn prefetch<T>(items: &[T], index: usize) {
    let _address = items.as_ptr().wrapping_add(index);
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 processor has this instruction, and it is only a hint, which no address can make fail.
    unsafe {
        std::arch::x86_64::_mm_prefetch(_address.cast(), std::arch::x86_64::_MM_HINT_T0);
    }
}

/// Runs a block once with every instruction set that this processor has.
#[cfg(test)]
macro_rules! with_every_simd {
    (|$simd:ident| $body:expr) => {{
        let $simd = pulp::Scalar::new();
        $body;
        #[cfg(target_arch = "x86_64")]
        if let Some($simd) = pulp::x86::V3::try_new() {
            $body;
        }
        $crate::numeric::simd::with_simd!(|$simd| $body);
    }};
}
#[cfg(test)]
pub(crate) use with_every_simd;
