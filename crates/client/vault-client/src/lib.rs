//! Lets an application's domain use HYDRA's vault. C programs include `hydra_vault.h` instead.
//! `docs/guides/vault.md` describes both.
//!
//! The vault has a lower priority than its clients, so no client blocks on it. A domain leaves a
//! request in its mailbox, and collects the answer when it is notified, or by polling.
//!
//! ```
//! use hydra_vault_client::{Flags, Kind, Mailbox, Request, Vault};
//!
//! // In a domain, `attach!` gives this.
//! static MAILBOX: Mailbox = Mailbox::new();
//! let vault = Vault { mailbox: &MAILBOX, channel: 61, notify: |_channel| () };
//!
//! vault.ask(&Request::generate("identity", Kind::P256).with(Flags::CLEAN))?;
//! // In `notified`, for `vault.channel`:
//! assert_eq!(vault.answer(&mut [0; 512]), None);
//! # Ok::<(), hydra_vault_client::Error>(())
//! ```
#![no_std]
#![warn(missing_docs)]

mod codes;
mod mailbox;
mod request;

pub use codes::{Error, Flags, Kind, Operation};
pub use mailbox::{MAILBOX_BYTES, Mailbox};
pub use request::{Entry, Request};

/// The most bytes in a request's inputs together, and in an answer.
pub const DATA_BYTES: usize = 16 << 10;

/// The longest name of an item.
pub const NAME_BYTES: usize = 32;

/// Returns whether `name` is a valid item name: 1 to 32 letters, digits, `.`, `_` and `-`.
pub fn is_name(name: &[u8]) -> bool {
    (1..=NAME_BYTES).contains(&name.len())
        && name.iter().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(byte))
}

/// A domain's connection to the vault.
#[derive(Clone, Copy)]
pub struct Vault {
    /// The memory that the domain shares with the vault.
    pub mailbox: &'static Mailbox,
    /// The id of the domain's channel to the vault.
    pub channel: u8,
    /// Notifies a channel, by whichever Microkit binding the domain uses.
    pub notify: fn(u8),
}

impl Vault {
    /// Sends a request. Fails with [`Error::Busy`] until the previous one has been answered.
    pub fn ask(&self, request: &Request) -> Result<(), Error> {
        self.mailbox.ask(request).map(|()| (self.notify)(self.channel))
    }

    /// Returns the answer once. Returns `None` before it arrives, and after it has been collected.
    pub fn answer<'b>(&self, buffer: &'b mut [u8]) -> Option<Result<&'b [u8], Error>> {
        self.mailbox.collect(buffer)
    }
}

/// Defines the symbols `hydra_vault_mailbox` and `hydra_vault_channel`, and returns the [`Vault`]
/// that `hydra-image` has pointed them at, or `None` if the domain is not declared as a client.
///
/// Use this macro only once in a program. Its argument is the function that notifies a channel.
///
/// ```
/// assert!(hydra_vault_client::attach!(|_channel| ()).is_none());
/// ```
#[macro_export]
macro_rules! attach {
    ($notify:expr) => {{
        let mailbox = $crate::attach!(@ hydra_vault_mailbox) as *const $crate::Mailbox;
        let channel = $crate::attach!(@ hydra_vault_channel) as u8;
        // SAFETY: The pointer is null, or was set before startup to a mapping of this size.
        unsafe { mailbox.as_ref() }.map(|mailbox| $crate::Vault { mailbox, channel, notify: $notify })
    }};
    (@ $symbol:ident) => {{
        // The Microkit tool can only set symbols that have bytes in the file, which `.bss` has not.
        #[unsafe(no_mangle)]
        #[cfg_attr(target_os = "none", unsafe(link_section = ".data"))]
        static mut $symbol: u64 = 0;
        // SAFETY: Nothing writes the symbol once the program runs.
        unsafe { (&raw const $symbol).read_volatile() }
    }};
}
