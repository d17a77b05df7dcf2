//! Turns the numbers in a device's crash record into the names of a protection domain and a
//! function. The names come from the reference, the file that describes the release's memory.

use std::fmt;

use hydra_protocol::{CrashRecord, Fault};
use serde::{Deserialize, Serialize};

use crate::{Reference, Symbol};

/// A crash, as results and the fleet's history show it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Crash {
    pub domain: String,
    /// What the domain did, such as `bad write`.
    pub fault: String,
    /// The function that has the instruction, if the instruction lies in the domain's code.
    pub function: Option<String>,
    /// The address of the instruction, if the kernel gave it.
    pub pc: Option<u64>,
    /// For a bad read or write, the address that the instruction tried to reach.
    pub address: Option<u64>,
}

impl Reference {
    /// Resolves a crash record of this release. Returns `None` for the record that means no crash.
    pub fn crash(&self, record: &CrashRecord) -> Option<Crash> {
        if record.fault == 0 {
            return None;
        }
        let fault = Fault::from_code(record.fault);
        let domain = self.domain_name(record.domain);
        // A `pc` of zero means unknown, except in a bad fetch: that is a jump to a null pointer.
        let pc = Some(record.pc.get()).filter(|pc| *pc != 0 || fault == Some(Fault::Execute));
        let has_address = matches!(fault, Some(Fault::Read | Fault::Write));
        let regions = self.regions().iter().filter(|region| region.pd == domain);
        let symbols = regions.flat_map(|region| &region.symbols);
        Some(Crash {
            function: pc.and_then(|pc| Symbol::name_at(symbols, pc)).map(String::from),
            domain,
            fault: fault.map_or("unknown fault", Fault::text).into(),
            pc,
            address: has_address.then_some(record.address.get()),
        })
    }

    /// Returns the name of the domain that has this id in reports and crash records.
    pub fn domain_name(&self, id: u8) -> String {
        self.supervised(id).map_or(format!("domain {id}"), String::from)
    }
}

/// Writes, for example, `pump crashed in init at 0x200124: bad write to 0x0`.
impl fmt::Display for Crash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} crashed", self.domain)?;
        if let Some(function) = &self.function {
            write!(f, " in {function}")?;
        }
        if let Some(pc) = self.pc {
            write!(f, " at {pc:#x}")?;
        }
        write!(f, ": {}", self.fault)?;
        match self.address {
            Some(address) if self.fault == Fault::Write.text() => write!(f, " to {address:#x}"),
            Some(address) => write!(f, " of {address:#x}"),
            None => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Region;

    #[test]
    fn a_record_gets_its_domain_and_function() {
        let symbols = vec![Symbol { name: "init".into(), start: 0x100, end: 0x140 }];
        let code = |pd: &str, symbols| Region { pd: pd.into(), symbols, ..Region::default() };
        let regions = vec![code("pump", symbols), code("valve", vec![])];
        let reference = Reference::new([(3, "pump".into()), (4, "valve".into())].into(), regions);
        let text = |domain, fault: Fault, pc: u64, address: u64| {
            let record =
                CrashRecord { domain, fault: fault as u8, pc: pc.into(), address: address.into() };
            reference.crash(&record).unwrap().to_string()
        };
        assert_eq!(
            text(3, Fault::Write, 0x124, 0),
            "pump crashed in init at 0x124: bad write to 0x0"
        );
        assert_eq!(text(4, Fault::Read, 0x124, 8), "valve crashed at 0x124: bad read of 0x8");
        assert_eq!(text(3, Fault::Execute, 0, 0), "pump crashed at 0x0: bad instruction fetch");
        assert_eq!(text(9, Fault::Exception, 0, 0), "domain 9 crashed: panic or bad instruction");
        assert_eq!(reference.crash(&CrashRecord::default()), None);
    }
}
