//! Each message's type byte, and the label from which its key is derived.
//!
//! The labels are part of the protocol, so "order" and "receipt" keep their original wording.

use crate::command::{Command, Response};
use crate::messages::{Hello, Inspect, Nodes, Refusal, Report, Request, Unlock, Unlocked, Welcome};
use crate::sealed::Message;
use crate::sealed::private::Body;
use crate::short::{Piece, ShortCommand, ShortResponse};

macro_rules! types {
    (
        keys { $($body:ident = $code:literal, $label:literal;)+ }
        forms { $($form:ident = $form_code:literal, $like:ident;)+ }
    ) => {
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
        $(
            impl Body for $form {
                const KEY: usize = KeyIndex::$like as usize;
            }
            impl Message for $form {
                const TYPE: u8 = $form_code;
            }
        )+
        /// The label of each type's key, in order of type byte.
        pub const KEY_LABELS: [&str; 11] = [$($label),+];
    };
}

types! {
    keys {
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
    // A tag covers the type, so these can use the key of the message that they are a form of.
    forms {
        ShortCommand = 13, Command;
        ShortResponse = 14, Response;
        Piece = 15, Command;
    }
}

const _: () = assert!(size_of::<crate::Sealed<Nodes>>() == crate::MAX_DATAGRAM);
const _: () = assert!(size_of::<crate::Sealed<Response>>() == crate::MAX_DATAGRAM);
const _: () = assert!(size_of::<ShortResponse>() == size_of::<ShortCommand>());
const _: () = assert!(size_of::<Piece>() == size_of::<Command>());
