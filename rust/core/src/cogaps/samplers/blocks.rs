//! The `blocks` sampler. Rows are independent while the other factor is held, so each block of them has its own atoms
//! and random stream. A task builds the block's G and h = b − G a, after which a proposal costs O(K).

mod cache;
mod source;
mod sweep;

use rayon::prelude::*;

use self::cache::{Cache, Cached};
pub use self::source::{Source, Table};
use self::sweep::{sweep, undealt_sweep};
use super::turn::{AtomLine, Turn};
use crate::Result;
use crate::cogaps::atoms::Atoms;
use crate::cogaps::luck::Dealer;
use crate::numeric::panel::{LINE, Panel};
use crate::numeric::random::Stream;
use crate::numeric::simd::vectorized;

/// Enough bins for the prior to expect a few atoms in an empty block, and few enough rows to stay in cache.
pub fn rows_per_block(n_patterns: usize) -> usize {
    320usize.div_ceil(n_patterns)
}

/// The first of the `blocks` has the number `first_block` among all those of its side.
pub fn take_turn(
    turn: &Turn,
    source: &dyn Source,
    first_block: usize,
    blocks: &mut [AtomLine],
    factor: &mut Panel,
) -> Result<()> {
    // Blocks that are summed together share each piece of a large held factor. This changes no result.
    let most_together = if source.favours_many_rows() { 8 } else { 1 };
    let together = (blocks.len() / (8 * rayon::current_num_threads())).clamp(1, most_together);
    let (k, stride) = (factor.width(), factor.stride());
    let block_rows = rows_per_block(k);
    let rows = factor.padded_mut().par_chunks_mut(together * block_rows * stride);
    blocks.par_chunks_mut(together).zip(rows).enumerate().with_max_len(4).try_for_each_init(
        || Cache::new(source, together * block_rows, k),
        |cache, (task, (blocks, rows))| {
            vectorized(
                #[inline(always)]
                || {
                    cache.refresh(task * together * block_rows, rows, turn.monitor)?;
                    for (index, (block, rows)) in
                        blocks.iter_mut().zip(rows.chunks_mut(block_rows * stride)).enumerate()
                    {
                        if block.rounds_done == turn.round {
                            let stream = turn.key.child((first_block + task * together + index) as u64).stream();
                            update(turn, block, rows, cache, index * block_rows, stream);
                        }
                    }
                    Ok(())
                },
            )
        },
    )
}

/// A block's turn. Its rows start at row `first` of the cache.
#[inline(always)]
fn update(turn: &Turn, block: &mut AtomLine, rows: &mut [f32], cache: &mut Cache, first: usize, mut stream: Stream) {
    let (atoms, mut cached) = (&mut block.atoms, cache.block(first, rows));
    // The usual widths get their own copies of the sweep, with no loops over a row.
    match cached.stride / LINE {
        _ if !turn.deals_hands => turn.temperatures().for_each(|temperature| {
            cached.temperature = temperature;
            undealt_sweep(atoms, &turn.prior, &mut cached, &mut stream);
        }),
        1 => sweeps::<1>(turn, atoms, cached, stream),
        2 => sweeps::<2>(turn, atoms, cached, stream),
        3 => sweeps::<3>(turn, atoms, cached, stream),
        4 => sweeps::<4>(turn, atoms, cached, stream),
        _ => sweeps::<0>(turn, atoms, cached, stream),
    }
    block.atoms.write_factor(rows);
    block.explained = cache.explained(first, rows);
    block.rounds_done += 1;
}

/// `LINES` is the number of cache lines in a row, or zero for any number.
#[inline(always)]
fn sweeps<const LINES: usize>(turn: &Turn, atoms: &mut Atoms, mut cached: Cached, stream: Stream) {
    vectorized(
        #[inline(always)]
        || {
            let (mut cached, mut dealer) = (cached.reborrow(), Dealer::new(stream.clone()));
            if LINES > 0 {
                cached.stride = LINES * LINE;
            }
            for temperature in turn.temperatures() {
                cached.temperature = temperature;
                sweep(atoms, &turn.prior, &mut cached, &mut dealer);
            }
        },
    );
}

#[cfg(test)]
mod tests;
