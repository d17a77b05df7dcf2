//! The dot product of `poly1305::wide`, at ten multiplications for each block.
//!
//! The code is assembly because the compiler copies the weights to the stack, doubling the work.
#![allow(unsafe_code, reason = "uses vector instructions")]

use core::arch::aarch64::{uint64x2_t, vcombine_u64, vcreate_u64, vdupq_n_u64, vgetq_lane_u64};
use core::arch::asm;

use crate::blocks::{Block, LIMBS, Lanes, Row, STRIDE};

/// Adds the words in one register, times the limbs in five others, to v0 to v4.
#[rustfmt::skip]
macro_rules! add_block {
    ($words:literal: $($sum:literal += $limb:literal),+) => { concat!(
        $("umlal  v", $sum, ".2d, v", $words, ".2s, v", $limb, ".2s\n",)+
        $("umlal2 v", $sum, ".2d, v", $words, ".4s, v", $limb, ".4s\n",)+
    ) };
}

/// Sums the blocks' words times their weights, with `first` in place of the first block.
#[inline(always)]
pub fn dot_product(first: u128, blocks: &[Block; STRIDE], rows: &[Row; STRIDE]) -> Lanes {
    const { assert!(STRIDE == 8 * 4) };
    // SAFETY: This file is compiled only for processors that have the instructions. The assembly
    // reads just the two arrays, and names every register that it changes.
    unsafe {
        let mut sums: [uint64x2_t; LIMBS] = [vdupq_n_u64(0); _];
        asm!(
            ".irp quad, 0, 1, 2, 3, 4, 5, 6, 7",
            "ld1 {{v28.16b-v31.16b}}, [{blocks}], #64",
            "ld1 {{v8.4s-v11.4s}}, [{rows}], #64",
            "ld1 {{v12.4s-v15.4s}}, [{rows}], #64",
            "ld1 {{v16.4s-v19.4s}}, [{rows}], #64",
            "ld1 {{v20.4s-v23.4s}}, [{rows}], #64",
            "ld1 {{v24.4s-v27.4s}}, [{rows}], #64",
            r".if \quad == 0",
            "mov v28.16b, v5.16b",
            ".endif",
            add_block!(28: 0 += 8, 1 += 9, 2 += 10, 3 += 11, 4 += 12),
            add_block!(29: 0 += 13, 1 += 14, 2 += 15, 3 += 16, 4 += 17),
            add_block!(30: 0 += 18, 1 += 19, 2 += 20, 3 += 21, 4 += 22),
            add_block!(31: 0 += 23, 1 += 24, 2 += 25, 3 += 26, 4 += 27),
            ".endr",
            blocks = inout(reg) blocks.as_ptr() => _,
            rows = inout(reg) rows.as_ptr() => _,
            inout("v0") sums[0], inout("v1") sums[1], inout("v2") sums[2], inout("v3") sums[3], inout("v4") sums[4],
            in("v5") vcombine_u64(vcreate_u64(first as u64), vcreate_u64((first >> 64) as u64)),
            out("v8") _, out("v9") _, out("v10") _, out("v11") _, out("v12") _, out("v13") _, out("v14") _, out("v15") _,
            out("v16") _, out("v17") _, out("v18") _, out("v19") _, out("v20") _, out("v21") _, out("v22") _, out("v23") _,
            out("v24") _, out("v25") _, out("v26") _, out("v27") _, out("v28") _, out("v29") _, out("v30") _, out("v31") _,
            options(pure, readonly, nostack, preserves_flags),
        );
        sums.map(|sum| [vgetq_lane_u64::<0>(sum), vgetq_lane_u64::<1>(sum)])
    }
}
