//! Where a command keeps what it has found, before it sends an order.

use std::pin::Pin;

use hydra_protocol::Welcome;

use crate::Attestation;

/// The result of [`Journal::record`]. The error says why the record could not be kept.
pub type Recording<'a> = Pin<Box<dyn Future<Output = Result<(), String>> + Send + 'a>>;

/// Keeps what a command has found, somewhere that outlasts the command.
pub trait Journal: Send {
    /// Is awaited before each order that destroys something. After an error, that order is not sent.
    ///
    /// `welcome` is from the boot that the order will be for. `found` is `None` if the verifier has
    /// no reference for the release that the device runs, which only an update accepts.
    fn record<'a>(
        &'a mut self,
        welcome: &'a Welcome,
        found: Option<&'a Attestation>,
    ) -> Recording<'a>;
}
