//! Sums of several words, in assembly: the compiler would move each carry through a register.
//! `plain.rs` describes each function.
#![allow(unsafe_code, reason = "uses the carry flag")]

use core::arch::asm;

#[inline(always)]
pub fn add([mut low, mut middle, mut high]: [u64; 3], addend: [u64; 3]) -> [u64; 3] {
    // SAFETY: The instructions change only their operands and the flags.
    unsafe {
        asm!("adds {0}, {0}, {3}", "adcs {1}, {1}, {4}", "adc {2}, {2}, {5}",
            inout(reg) low, inout(reg) middle, inout(reg) high,
            in(reg) addend[0], in(reg) addend[1], in(reg) addend[2], options(pure, nomem, nostack));
    }
    [low, middle, high]
}

#[inline(always)]
pub fn add_product([mut low, mut middle, mut high]: [u64; 3], one: u64, other: u64) -> [u64; 3] {
    // SAFETY: As in `add`. Unless the multiplications are in the same block, the compiler does them
    // all first, and spills them.
    unsafe {
        asm!("mul {t}, {3}, {4}", "adds {0}, {0}, {t}",
            "umulh {t}, {3}, {4}", "adcs {1}, {1}, {t}", "adc {2}, {2}, xzr",
            inout(reg) low, inout(reg) middle, inout(reg) high, in(reg) one, in(reg) other,
            t = out(reg) _, options(pure, nomem, nostack));
    }
    [low, middle, high]
}

#[inline(always)]
pub fn add_words(mut sum: [u64; 4], other: [u64; 4]) -> ([u64; 4], u64) {
    let carry;
    // SAFETY: As in `add`.
    unsafe {
        asm!("adds {0}, {0}, {4}", "adcs {1}, {1}, {5}", "adcs {2}, {2}, {6}", "adcs {3}, {3}, {7}",
            "cset {8}, cs",
            inout(reg) sum[0], inout(reg) sum[1], inout(reg) sum[2], inout(reg) sum[3],
            in(reg) other[0], in(reg) other[1], in(reg) other[2], in(reg) other[3],
            lateout(reg) carry, options(pure, nomem, nostack));
    }
    (sum, carry)
}

#[inline(always)]
pub fn subtract_words(mut rest: [u64; 4], other: [u64; 4]) -> ([u64; 4], u64) {
    let has_borrowed;
    // SAFETY: As in `add`.
    unsafe {
        asm!("subs {0}, {0}, {4}", "sbcs {1}, {1}, {5}", "sbcs {2}, {2}, {6}", "sbcs {3}, {3}, {7}",
            "csetm {8}, cc",
            inout(reg) rest[0], inout(reg) rest[1], inout(reg) rest[2], inout(reg) rest[3],
            in(reg) other[0], in(reg) other[1], in(reg) other[2], in(reg) other[3],
            lateout(reg) has_borrowed, options(pure, nomem, nostack));
    }
    (rest, has_borrowed)
}
