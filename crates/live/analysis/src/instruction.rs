//! What an instruction does to the flow of control and to the registers, on any architecture.

/// A general register, by its number in the architecture.
pub type Register = u8;

/// The register that reads as zero, and that drops what is written to it.
pub const ZERO: Register = 32;

/// The registers to which a calling convention gives a role.
pub struct Convention {
    pub stack_pointer: Register,
    pub frame_pointer: Register,
    pub link: Register,
    /// The registers that can point to a shadow call stack.
    pub shadow_stack: &'static [Register],
    /// A bit for each register in which a call or a system call may return a result. Code reads any
    /// other register after a call only if the compiler knows that the callee keeps it.
    pub results: u32,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Instruction {
    /// The instruction changes no general register.
    Nothing,
    /// The instruction gives these registers values that the analysis does not follow.
    Write([Register; 3]),
    /// The instruction loads the high part of an address, to which a later one adds the rest.
    High {
        to: Register,
        value: u64,
    },
    Constant {
        to: Register,
        value: u64,
    },
    /// The instruction replaces 16 bits of a register.
    Insert {
        to: Register,
        shift: u32,
        value: u64,
    },
    AddConstant {
        to: Register,
        from: Register,
        value: i64,
    },
    Add {
        to: Register,
        from: [Register; 2],
        subtracts: bool,
    },
    /// The instruction aligns or scales a value, so an address in the stack stays in the stack.
    Derive {
        to: Register,
        from: Register,
    },
    Load(Access),
    Store(Access),
    Compare([Register; 2]),
    Call(u64),
    CallIndirect,
    /// A call that leaves its return address in another register than the link register.
    CallOddly(Option<u64>),
    Jump(u64),
    JumpIndirect,
    Branch {
        target: u64,
        condition: Condition,
    },
    Return(Register),
    SystemCall,
    Trap {
        is_control_flow_check: bool,
    },
}

/// A load or a store.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Access {
    /// The general registers that are moved, in order of address. The rest are [`ZERO`].
    pub registers: [Register; 2],
    pub base: Register,
    /// The distance from the base, if it is a constant and whole registers are moved.
    pub offset: Option<i64>,
    /// What the instruction adds to the base.
    pub writeback: i64,
}

/// When a branch is taken. Without registers, it tests those of the last comparison.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Condition {
    Equal(Option<[Register; 2]>),
    NotEqual(Option<[Register; 2]>),
    Other,
}

impl Instruction {
    pub const TRAP: Self = Self::Trap { is_control_flow_check: false };

    pub const fn write(register: Register) -> Self {
        Self::Write([register, ZERO, ZERO])
    }
}

/// Returns `count` bits of a word, from bit `first` up.
pub const fn bits(word: u32, first: u32, count: u32) -> u32 {
    word >> first & ((1 << count) - 1)
}

/// Extends the sign of a number that has `count` bits.
pub const fn signed(number: u32, count: u32) -> i64 {
    (number as i64) << (64 - count) >> (64 - count)
}
