//! The program that the tests and `hydra-tee-bench` run inside the Linux beside seL4.

mod junk;
mod loads;
mod operations;

use anyhow::{Result, bail};

fn main() -> Result<()> {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["junk", address, seconds] => junk::flood(address.parse()?, seconds.parse()?),
        ["operations", module, pin] => operations::measure(module, pin),
        ["busy", module, pin] => operations::keep_busy(module, pin),
        ["empty"] => operations::measure_empty_call(),
        ["loads"] => loads::measure(),
        _ => bail!(
            "usage: hydra-guest junk ADDRESS SECONDS | operations MODULE PIN | busy MODULE PIN | empty | loads"
        ),
    }
}
