//! Reads the compilers' own unwind tables, as a second opinion on where a stack's frames lie.

use gimli::{
    BaseAddresses, CfaRule, DebugFrame, EhFrame, LittleEndian, Register, RegisterRule,
    UnwindContext, UnwindSection, UnwindTableRow,
};
use hydra_tests::Gdb;
use object::{Object, ObjectSection};

use super::*;

pub fn stack_pointer() -> Register {
    Register(MACHINE.stack_pointer as u16)
}

pub fn link_register() -> Register {
    Register(MACHINE.registers[1] as u16)
}

pub struct UnwindTables {
    debug_frame: Vec<u8>,
    eh_frame: Vec<u8>,
    bases: BaseAddresses,
}

impl UnwindTables {
    pub fn load(path: &Path) -> Self {
        let file = fs::read(path).unwrap();
        let elf = object::File::parse(&*file).unwrap();
        let section = |name| {
            let section = elf.section_by_name(name);
            section.map_or((0, Vec::new()), |s| (s.address(), s.data().unwrap().to_vec()))
        };
        let (address, eh_frame) = section(".eh_frame");
        let bases = BaseAddresses::default().set_eh_frame(address);
        Self { debug_frame: section(".debug_frame").1, eh_frame, bases }
    }

    pub fn row(&self, address: u64) -> Option<UnwindTableRow<usize>> {
        let context = &mut UnwindContext::new();
        let row = DebugFrame::new(&self.debug_frame, LittleEndian)
            .unwind_info_for_address(&self.bases, context, address, DebugFrame::cie_from_offset)
            .cloned();
        let row = row.or_else(|_| {
            EhFrame::new(&self.eh_frame, LittleEndian)
                .unwind_info_for_address(&self.bases, context, address, EhFrame::cie_from_offset)
                .cloned()
        });
        row.ok()
    }

    /// Returns where the return addresses lie in the stack of a thread that has just entered a
    /// function. The outermost frame's is left out, since nothing ever returns to it.
    pub fn return_addresses(&self, gdb: &mut Gdb) -> Vec<u64> {
        let mut registers = Vec::from_iter((0..32).map(|number| gdb.register(number).unwrap()));
        let mut places = Vec::new();
        while let Some(row) = self.row(registers[MACHINE.registers[1]].saturating_sub(1))
            && let CfaRule::RegisterAndOffset { register, offset } = *row.cfa()
            && let Some(RegisterRule::Offset(saved)) = row.register(link_register())
        {
            let top = registers[usize::from(register.0)].wrapping_add_signed(offset);
            places.push(top.wrapping_add_signed(saved));
            for (register, rule) in row.registers().filter(|(register, _)| register.0 < 32) {
                if let RegisterRule::Offset(offset) = *rule {
                    let bytes = gdb.read_virtual(top.wrapping_add_signed(offset), 8).unwrap();
                    registers[usize::from(register.0)] = u64::from_le_bytes(bytes.as_chunks().0[0]);
                }
            }
            registers[MACHINE.stack_pointer] = top;
        }
        places.pop();
        places
    }
}
