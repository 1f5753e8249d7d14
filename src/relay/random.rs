//! Random bytes that no other run of a relay has.

use crate::error::{Error, Result};

pub fn bytes<const N: usize>() -> Result<[u8; N]> {
    let mut bytes = [0; N];
    openssl::rand::rand_bytes(&mut bytes)
        .map_err(|cause| Error::fatal(format!("cannot get random bytes: {cause}")))?;
    Ok(bytes)
}

pub fn number() -> Result<u64> {
    bytes().map(u64::from_be_bytes)
}
