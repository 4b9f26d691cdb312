//! The arithmetic of `INCRBYFLOAT`.
//!
//! Redis on x86-64 adds in 80-bit floats and prints 17 decimals, which is why 0.1 plus 0.2 is 0.3
//! there. Doing the same in software gives its digits, and the same digits on every silo's CPU.

use std::fmt::Write;

use rustc_apfloat::ieee::X87DoubleExtended as Extended;
use rustc_apfloat::{Float as _, Round, Status};

use crate::reply::Refusal;

/// Redis reads no longer number.
const MAX_TEXT: usize = 5 * 1024;
const DECIMALS: usize = 17;

#[derive(Clone, Copy)]
pub(crate) struct Float(Extended);

impl Float {
    pub const ZERO: Self = Self(Extended::ZERO);
    pub const INVALID: Refusal = Refusal::new("ERR value is not a valid float");

    /// Reads a number as C's `strtold` does, except for NaN and those out of range.
    pub fn parse(text: &[u8]) -> Option<Self> {
        let text = str::from_utf8(text).ok().filter(|text| text.len() < MAX_TEXT)?;
        let mut text = text.to_ascii_lowercase();
        let digits = text.strip_prefix(['+', '-']).unwrap_or(&text);
        if matches!(digits, "inf" | "infinity") {
            return Some(Self(Extended::INFINITY));
        }
        let (digits, radix, marker) =
            digits.strip_prefix("0x").map_or((digits, 10, 'e'), |hex| (hex, 16, 'p'));
        let (mantissa, exponent) =
            digits.split_once(marker).map_or((digits, None), |(m, e)| (m, Some(e)));
        let is_number =
            |digits: &str, radix| !digits.is_empty() && digits.chars().all(|c| c.is_digit(radix));
        if !is_number(&mantissa.replacen('.', "", 1), radix)
            || exponent.is_some_and(|e| !is_number(e.strip_prefix(['+', '-']).unwrap_or(e), 10))
        {
            return None;
        }
        if radix == 16 && exponent.is_none() {
            text.push_str("p0");
        }
        let parsed = Extended::from_str_r(&text, Round::NearestTiesToEven).ok()?;
        let vanished = parsed.status.contains(Status::UNDERFLOW) && parsed.value.is_zero();
        (parsed.value.is_finite() && !vanished).then_some(Self(parsed.value))
    }

    pub fn is_finite(self) -> bool {
        self.0.is_finite()
    }

    /// The sum, as the text to store.
    pub fn add(self, other: Self) -> Result<String, Refusal> {
        let sum = (self.0 + other.0).value;
        if !sum.is_finite() {
            return Err(Refusal::new("ERR increment would produce NaN or Infinity"));
        }
        let bits = sum.to_bits();
        let (mantissa, exponent) = (bits as u64, ((bits >> 64) as i32 & 0x7fff) - 16383 - 63);
        let digits = match u32::try_from(exponent) {
            Ok(exponent) => whole(mantissa, exponent),
            Err(_) => fraction(mantissa, exponent.unsigned_abs()),
        };
        Ok(if sum.is_negative() && digits != "0" { format!("-{digits}") } else { digits })
    }
}

/// `mantissa / 2^shift`, rounded half to even at the last decimal, without trailing zeros.
fn fraction(mantissa: u64, shift: u32) -> String {
    const SCALE: u128 = 10u128.pow(DECIMALS as u32);
    let (exact, shift) = (u128::from(mantissa) * SCALE, shift.min(126));
    let scaled = (exact + (1 << (shift - 1)) - 1 + (exact >> shift & 1)) >> shift;
    let text = format!("{}.{:0DECIMALS$}", scaled / SCALE, scaled % SCALE);
    text.trim_end_matches('0').trim_end_matches('.').to_owned()
}

/// `mantissa * 2^exponent`, with every digit.
fn whole(mantissa: u64, mut exponent: u32) -> String {
    const BASE: u128 = 10u128.pow(19);
    let mut limbs = vec![u128::from(mantissa) % BASE, u128::from(mantissa) / BASE];
    while exponent > 0 {
        let shift = exponent.min(60);
        exponent -= shift;
        let mut carry = 0;
        for limb in &mut limbs {
            carry += *limb << shift;
            (*limb, carry) = (carry % BASE, carry / BASE);
        }
        limbs.extend((carry > 0).then_some(carry));
    }
    let mut text = String::new();
    for limb in limbs.iter().rev() {
        let _ = write!(text, "{limb:019}");
    }
    text.trim_start_matches('0').to_owned()
}
