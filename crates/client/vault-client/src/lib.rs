//! Uses HYDRA's vault from a Microkit domain. `hydra_vault.h` is the same for C, and `docs/guides/vault.md`
//! describes both.
//!
//! The vault runs below its clients, so nobody waits for it. A domain leaves a request, and collects
//! the answer once it is notified, or whenever it next looks.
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

/// Whether this can be an item's name: 1 to 32 letters, digits, `.`, `_` and `-`.
pub fn is_name(name: &[u8]) -> bool {
    (1..=NAME_BYTES).contains(&name.len())
        && name.iter().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(byte))
}

/// A domain's way to the vault.
#[derive(Clone, Copy)]
pub struct Vault {
    /// Where its requests go.
    pub mailbox: &'static Mailbox,
    /// The id of its channel to the vault.
    pub channel: u8,
    /// Notifies a channel, by whichever Microkit binding the domain uses.
    pub notify: fn(u8),
}

impl Vault {
    /// Makes a request. The last one must have been answered.
    pub fn ask(&self, request: &Request) -> Result<(), Error> {
        self.mailbox.ask(request).map(|()| (self.notify)(self.channel))
    }

    /// The answer, once. `None` before that, and after.
    pub fn answer<'b>(&self, buffer: &'b mut [u8]) -> Option<Result<&'b [u8], Error>> {
        self.mailbox.collect(buffer)
    }
}

/// Defines the symbols `hydra_vault_mailbox` and `hydra_vault_channel`, and gives the [`Vault`] that
/// `hydra-image` has pointed them at. That is `None` unless the domain is declared as a client.
///
/// Write it once in a program. It takes the function that notifies a channel.
///
/// ```
/// assert!(hydra_vault_client::attach!(|_channel| ()).is_none());
/// ```
#[macro_export]
macro_rules! attach {
    ($notify:expr) => {{
        let mailbox = $crate::attach!(@ hydra_vault_mailbox) as *const $crate::Mailbox;
        let channel = $crate::attach!(@ hydra_vault_channel) as u8;
        // SAFETY: it stays null, or is set before the program starts to a mapping of this size.
        unsafe { mailbox.as_ref() }.map(|mailbox| $crate::Vault { mailbox, channel, notify: $notify })
    }};
    (@ $symbol:ident) => {{
        // The Microkit tool can set only what stands in the file, as `.bss` does not.
        #[unsafe(no_mangle)]
        #[cfg_attr(target_os = "none", unsafe(link_section = ".data"))]
        static mut $symbol: u64 = 0;
        // SAFETY: nothing writes it once the program runs.
        unsafe { (&raw const $symbol).read_volatile() }
    }};
}
