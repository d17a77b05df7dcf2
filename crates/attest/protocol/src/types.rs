//! Each message's type byte, and the label from which its key is derived.
//!
//! The labels are part of the protocol, so "order" and "receipt" keep their original wording.

use crate::command::{Command, Response};
use crate::messages::{Hello, Inspect, Nodes, Refusal, Report, Request, Unlock, Unlocked, Welcome};
use crate::sealed::Message;
use crate::sealed::private::Body;

macro_rules! types {
    ($($body:ident = $code:literal, $label:literal;)+) => {
        enum KeyIndex {
            $($body),+
        }
        $(
            impl Body for $body {
                const KEY: usize = KeyIndex::$body as usize;
            }
            impl Message for $body {
                const TYPE: u8 = $code;
            }
        )+
        /// The label of each type's key, in order of type byte.
        pub const KEY_LABELS: [&str; 11] = [$($label),+];
    };
}

types! {
    Hello = 1, "hello";
    Welcome = 2, "welcome";
    Request = 3, "request";
    Report = 4, "report";
    Refusal = 5, "refusal";
    Unlock = 6, "unlock";
    Unlocked = 7, "unlocked";
    Inspect = 8, "inspect";
    Nodes = 9, "nodes";
    // A check-in is type 10, and has no key.
    Command = 11, "order";
    Response = 12, "receipt";
}

const _: () = assert!(size_of::<crate::Sealed<Nodes>>() == crate::MAX_DATAGRAM);
const _: () = assert!(size_of::<crate::Sealed<Response>>() == crate::MAX_DATAGRAM);
