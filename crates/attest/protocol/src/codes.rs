//! The one-byte codes in messages.

/// Declares an enum with, for each variant, its code on the wire and the words that people see.
macro_rules! codes {
    ($(#[$meta:meta])* $name:ident { $($(#[$doc:meta])* $variant:ident = $code:literal, $text:literal;)+ }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[repr(u8)]
        pub enum $name {
            $(#[doc = concat!("\"", $text, "\"\n")] $(#[$doc])* $variant = $code,)+
        }

        impl $name {
            pub const ALL: &[Self] = &[$(Self::$variant),+];

            pub const fn from_code(code: u8) -> Option<Self> {
                match code {
                    $($code => Some(Self::$variant),)+
                    _ => None,
                }
            }

            /// Returns the value with this text, in any letter case.
            pub fn from_text(text: &str) -> Option<Self> {
                Self::ALL.iter().copied().find(|value| value.text().eq_ignore_ascii_case(text))
            }

            pub const fn text(self) -> &'static str {
                match self {
                    $(Self::$variant => $text,)+
                }
            }
        }

        impl core::fmt::Display for $name {
            fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
                f.pad(self.text())
            }
        }
    };
}

codes! {
    /// The kind of machine that answered.
    Platform {
        Sel4 = 1, "sel4";
        /// `hydra-sim`, which proves nothing about isolation.
        Simulator = 2, "simulator";
    }
}

codes! {
    /// The mechanism that keeps memory consistent during a measurement.
    Lock {
        /// The measured domains go on writing.
        None = 1, "none";
        /// The measured domains do not run.
        Atomic = 2, "atomic";
        /// Locks all at the start, and unlocks at the end.
        All = 3, "all";
        /// Locks all at the start, and unlocks each page once measured.
        Dec = 4, "dec";
        /// Locks each page as it is reached, and unlocks all at the end.
        Inc = 5, "inc";
        /// `inc` up to a chosen page, then locks the rest and goes on as `dec`.
        Adaptive = 6, "adaptive";
        /// Locks, copies, unlocks, and measures the copy.
        Copy = 7, "copy";
        /// Locks all. A first write saves the old page, and then proceeds.
        CopyLazy = 8, "copy-lazy";
        /// `copy`, then puts the copy back and locks until the verifier unlocks.
        CopyWriteback = 9, "copy-writeback";
        /// Locks all. A first write unlocks everything, and ends the run as disturbed.
        Detect = 10, "detect";
    }
}

codes! {
    Status {
        Complete = 1, "complete";
        /// Under `detect`, memory was written.
        Disturbed = 2, "disturbed";
        /// A locked page was written, and the image's policy gives way to the writer.
        Aborted = 3, "aborted";
    }
}

codes! {
    /// Why a device does not serve an authentic request.
    RefusalCause {
        NoBootId = 1, "it has no boot id, for want of a working boot counter or entropy source";
        Unsupported = 2, "it does not know an algorithm, mechanism or option in the request";
        MacForbidden = 3, "its profile does not allow this MAC";
        LockForbidden = 4, "its profile does not allow this lock mechanism";
        UnknownRegion = 5, "the request names no region, or one that is not attestable";
        BadRange = 6, "the range is empty, reversed, or not inside its region";
        RateLimited = 7, "its profile does not allow requests this often";
        HoldForbidden = 8, "its profile does not allow locks to be held this long";
        Busy = 9, "it is holding locks for an earlier request";
        NotHeld = 10, "it no longer remembers holding locks for that request";
    }
}

codes! {
    Fault {
        Read = 1, "bad read";
        Write = 2, "bad write";
        Execute = 3, "bad instruction fetch";
        /// An undefined instruction or a trap, which is also how a Rust panic ends.
        Exception = 4, "panic or bad instruction";
        Syscall = 5, "bad system call";
        /// The image's policy stops such a writer.
        LockedWrite = 6, "write to a locked page";
        /// The copies of a replicated domain crashed alike, or had no majority for another reason.
        NoMajority = 7, "its copies crashed or had no majority";
    }
}
