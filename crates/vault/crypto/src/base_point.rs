//! Multiplies P-256's base point by a secret number, from a table and with no doubling.
//!
//! The number is cut into signed digits. The table has each multiple that a digit can stand for, so
//! the product is a sum with one term for each digit.

use alloc::vec::Vec;

use p256::elliptic_curve::point::AffineCoordinates;
use p256::elliptic_curve::{BatchNormalize, Group};
use p256::{ProjectivePoint, Scalar};

use crate::field::Element;
use crate::mask::{choose, mask, select};

/// The bits in a digit.
const WINDOW: usize = 5;

/// The largest size of a digit, whose sign costs no entries.
const MULTIPLES: usize = 1 << (WINDOW - 1);

/// The number of digits, which leaves room for a carry out of the highest bits.
const DIGITS: usize = 257_usize.div_ceil(WINDOW);

/// The words of a point's two affine coordinates.
type Affine = [u64; 8];

/// The point (x / zz, y / zzz), where zz³ = zzz².
#[derive(Clone, Copy)]
struct Point {
    x: Element,
    y: Element,
    zz: Element,
    zzz: Element,
}

/// For each digit's place, the first multiples of the base point times that place's weight.
pub struct Table(Vec<Affine>);

impl Table {
    pub fn new() -> Self {
        let mut weight = ProjectivePoint::GENERATOR;
        let mut entries = Vec::with_capacity(DIGITS * MULTIPLES);
        for _ in 0..DIGITS {
            let mut multiples = [weight; MULTIPLES];
            (1..MULTIPLES).for_each(|at| multiples[at] += multiples[at - 1]);
            weight = multiples[MULTIPLES - 1].double();
            entries.extend(ProjectivePoint::batch_normalize(&multiples).map(|point| {
                let [x, y] = [point.x(), point.y()].map(|bytes| Element::from_bytes(&bytes.into()));
                core::array::from_fn(|at| [x, y][at / 4].0[at % 4])
            }));
        }
        Self(entries)
    }

    /// Returns the x-coordinate of the base point times `scalar`, which must not be zero.
    ///
    /// No term is the sum so far or its negative, which [`Point::add`] could not take. A term is
    /// larger than all lower ones together, and only the highest can wrap around the group's order.
    /// It would have to be for a scalar below 2²²⁶, whose highest digit is zero.
    pub fn multiply(&self, scalar: &Scalar) -> [u8; 32] {
        let bytes = scalar.to_bytes();
        let byte = |at: usize| 31_usize.checked_sub(at).map_or(0, |at| u64::from(bytes[at]));
        let mut sum = Point::of(Element::ZERO, Element::ZERO);
        let mut is_empty = u64::MAX;
        let mut carry = 0;
        for (place, multiples) in self.0.chunks_exact(MULTIPLES).enumerate() {
            let first = place * WINDOW;
            let bits = (byte(first / 8) | byte(first / 8 + 1) << 8) >> (first % 8);
            // A digit above the largest multiple becomes negative, and carries into the next one.
            let digit = bits % (1 << WINDOW) + carry;
            carry = (MULTIPLES as u64).wrapping_sub(digit) >> 63;
            let is_negative = mask(carry);
            let size = digit & !is_negative | ((1 << WINDOW) - digit) & is_negative;

            let term = select(multiples, (size as u8).wrapping_sub(1));
            let [x, y] = [0, 1].map(|half| Element(term.as_chunks().0[half]));
            let y = Element(choose(is_negative, &(Element::ZERO - y).0, &y.0));
            let is_zero = mask(size.wrapping_sub(1) >> 63);
            let added = Point::choose(is_empty, &Point::of(x, y), &sum.add(x, y));
            sum = Point::choose(is_zero, &sum, &added);
            is_empty &= is_zero;
        }
        (sum.x * sum.zz.invert()).to_bytes()
    }
}

impl Point {
    fn of(x: Element, y: Element) -> Self {
        Self { x, y, zz: Element::ONE, zzz: Element::ONE }
    }

    /// Adds a point with another x-coordinate, by "madd-2008-s" of the Explicit-Formulas Database.
    #[inline(always)]
    fn add(&self, x: Element, y: Element) -> Self {
        let p = x * self.zz - self.x;
        let r = y * self.zzz - self.y;
        let pp = p.square(1);
        let ppp = p * pp;
        let q = self.x * pp;
        let x = r.square(1) - ppp - (q + q);
        Self { x, y: r * (q - x) - self.y * ppp, zz: self.zz * pp, zzz: self.zzz * ppp }
    }

    #[inline(always)]
    fn choose(mask: u64, one: &Self, other: &Self) -> Self {
        let either = |one: Element, other: Element| Element(choose(mask, &one.0, &other.0));
        Self {
            x: either(one.x, other.x),
            y: either(one.y, other.y),
            zz: either(one.zz, other.zz),
            zzz: either(one.zzz, other.zzz),
        }
    }
}
