//! The library's error type, for failures on the verifier's own side.

/// An attestation could not be attempted. What a device says or fails to say is never an error.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A file is missing or malformed.
    #[error(transparent)]
    File(#[from] hydra_files::FileError),
    /// A query names memory that the reference lacks, or has invalid or conflicting arguments.
    #[error("{0}")]
    Query(String),
    /// The host name has no address.
    #[error("cannot look up {host}: {source}; check the name, or give an IP address")]
    Lookup {
        /// The name that was looked up.
        host: String,
        /// The error from the system's resolver.
        source: std::io::Error,
    },
    /// This host's network stack failed.
    #[error("cannot use a UDP socket: {0}")]
    Socket(std::io::Error),
}
