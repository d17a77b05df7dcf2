//! Reads the settings of a `<hydra:replicate>`.

use anyhow::{Result, ensure};
use hydra_manifest::replicas::TICK_MS;
use hydra_protocol::MAX_COPIES;

use crate::description::{Element, System};

/// The defaults of `timeout_ms` and `check_ms`.
const TIMEOUT_MS: u64 = 50;
const CHECK_MS: u64 = 100;

const HOUR_MS: u64 = 3_600_000;

pub struct Request {
    /// The core of each copy.
    pub cores: Vec<u64>,
    pub restarts: bool,
    pub timeout_ticks: u32,
    pub check_ticks: u32,
}

impl Request {
    pub fn read(element: Element) -> Result<Self> {
        let domain = element.parent();
        let copies = element.number("copies")? as usize;
        ensure!((2..=MAX_COPIES).contains(&copies), element.error("`copies` is 2 or 3"));
        let cores = match element.get("cores") {
            Some(list) => list.split_whitespace().map(|core| core.parse().ok()).collect(),
            None => Some(vec![domain.number_or("cpu", 0)?; copies]),
        };
        let cores = cores.filter(|cores: &Vec<u64>| cores.len() == copies);
        let cores = cores.ok_or_else(|| {
            element.error(format!("`cores` needs a number for each of the {copies} copies"))
        })?;
        let policy = element.get("on_difference").map(|policy| policy.trim().to_lowercase());
        let restarts = match policy.as_deref() {
            None | Some("stop") => false,
            Some("restart") => true,
            Some(_) => return Err(element.error("what follows a difference is stop or restart")),
        };

        // A copy may wait a whole period for its budget, and the first tick can come at once. A
        // shorter timeout could take a healthy copy for one that hangs.
        let shortest = u64::from(2 * TICK_MS) + 2 * (domain.budget()?.1 / 1000);
        let ticks = |attribute: &str, what: &str, default: u64, least: u64| {
            let time = element.number_or(attribute, default.max(least))?;
            let problem = format!("{what} is from {least} ms to an hour");
            ensure!((least..=HOUR_MS).contains(&time), element.error(problem));
            Ok(time as u32 / TICK_MS)
        };
        let timeout = "with this domain's period, the timeout";
        let timeout_ticks = ticks("timeout_ms", timeout, TIMEOUT_MS, shortest)?;
        let check_ticks = ticks("check_ms", "the time between checks", CHECK_MS, TICK_MS.into())?;
        Ok(Self { cores, restarts, timeout_ticks, check_ticks })
    }
}

/// Refuses a core that the kernel lacks. The Microkit tool would too, but would not say what to do.
pub fn check_cores(system: &System, count: u64) -> Result<()> {
    for element in system.all("hydra:replicate") {
        let fix = match count {
            1 => "1 core; use --config smp-release".into(),
            _ => format!("{count} cores, from 0 on"),
        };
        let exist = Request::read(element)?.cores.iter().all(|core| *core < count);
        ensure!(exist, element.error(format!("this kernel has {fix}")));
    }
    Ok(())
}
