//! `libhydra_pkcs11.so`, the PKCS #11 2.40 module that Linux applications load. Its token is a
//! domain in the trusted execution environment (TEE) beside Linux. See `docs/guides/linux.md`.
//!
//! The module stores no private key and enforces no PIN, because Linux is not trusted.
//!
//! | Module | Job |
//! |---|---|
//! | `ffi` | the PKCS #11 functions, and all use of the caller's pointers |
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
pub use token::{Object, Token, padded};
