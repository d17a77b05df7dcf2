//! Connects the PKCS #11 token to the vault, the domain that stores its keys, objects and PINs.

use hydra_vault_client::{DATA_BYTES, Error, Request};

/// A buffer for the data of one request to the vault, or of one answer.
pub type Bytes = heapless::Vec<u8, DATA_BYTES>;

/// A blocking connection to the vault.
pub trait Vault {
    /// Makes a request and waits. Returns the length of the answer, which is put in `answer`.
    fn exchange(&mut self, request: &Request, answer: &mut [u8]) -> Result<usize, Error>;
}

impl dyn Vault + '_ {
    /// Makes a request, and returns its answer in a new buffer.
    pub(crate) fn ask(&mut self, request: Request) -> Result<Bytes, Error> {
        let mut answer = Bytes::from_array([0; DATA_BYTES]);
        let length = self.exchange(&request, &mut answer)?;
        answer.truncate(length);
        Ok(answer)
    }

    /// Makes a request whose answer is empty.
    pub(crate) fn perform(&mut self, request: Request) -> Result<(), Error> {
        self.exchange(&request, &mut []).map(drop)
    }

    pub(crate) fn random<const N: usize>(&mut self) -> Result<[u8; N], Error> {
        let mut bytes = [0; N];
        self.exchange(&Request::random(N), &mut bytes).map(|_| bytes)
    }
}

/// Concatenates `parts`. Fails if the result does not fit in `Bytes`.
pub fn concat(parts: &[&[u8]]) -> Result<Bytes, Error> {
    let mut all = Bytes::new();
    parts.iter().try_for_each(|part| all.extend_from_slice(part)).map_err(|_| Error::TooLong)?;
    Ok(all)
}
