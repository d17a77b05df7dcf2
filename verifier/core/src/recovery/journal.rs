//! Lets a caller store a device's state before an operation destroys it.

use std::pin::Pin;

use hydra_protocol::Welcome;

use crate::Attestation;

/// The result of [`Journal::record`]. The error says why the record could not be kept.
pub type Recording<'a> = Pin<Box<dyn Future<Output = Result<(), String>> + Send + 'a>>;

/// Stores what an operation has found, somewhere that outlasts the process.
pub trait Journal: Send {
    /// Stores the device's state before each destructive command. An error stops that command.
    ///
    /// `welcome` is from the boot that the command will be for. `found` is `None` if the verifier
    /// has no reference for the release that the device runs, which only an update accepts.
    fn record<'a>(
        &'a mut self,
        welcome: &'a Welcome,
        found: Option<&'a Attestation>,
    ) -> Recording<'a>;
}
