//! `libhydra_pkcs11.so`: a PKCS #11 2.40 module whose token is in the TEE. `docs/guides/linux.md` is the manual.
//!
//! It holds no private key and enforces no PIN, since nothing in Linux could be relied on to.
//!
//! | Module | Job |
//! |---|---|
//! | `ffi` | the standard's functions, and all use of the caller's pointers |
//! | `library` | one process's sessions and login |
//! | `operation`, `mechanism` | a signature, an encryption or a digest that is under way; what is offered |
//! | `template`, `attributes`, `keys` | what each class of object has; its stored form; keys in DER |
//! | [`Token`] | the messages to the token. `hydra-tee` uses it too |

mod attributes;
mod error;
mod ffi;
mod keys;
mod library;
mod mechanism;
mod operation;
mod template;
mod token;

pub use attributes::Attributes;
pub use error::{Error, Result};
pub use keys::template_for;
pub use token::{Object, Token};
