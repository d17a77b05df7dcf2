//! Why an attestation could not be attempted.

/// An attestation could not be attempted. What a device says or fails to say is never an error.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A file is missing or malformed.
    #[error(transparent)]
    File(#[from] hydra_files::FileError),
    /// The reference has no such memory, an argument makes no sense, or the options do not go together.
    #[error("{0}")]
    Query(String),
    /// The host name has no address.
    #[error("cannot look up {host}: {source}; check the name, or give an IP address")]
    Lookup {
        /// The name.
        host: String,
        /// The resolver's complaint.
        source: std::io::Error,
    },
    /// This host's network stack failed.
    #[error("cannot use a UDP socket: {0}")]
    Socket(std::io::Error),
}
