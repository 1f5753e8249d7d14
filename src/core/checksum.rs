//! A short checksum that is the same in every release, since positions and copies store it.

use sha2::{Digest, Sha256};

pub fn sum(texts: impl Iterator<Item = impl AsRef<str>>) -> u32 {
    let digest =
        texts.fold(Sha256::new(), |digest, text| digest.chain_update(text.as_ref()).chain_update([0]));
    let digest = digest.finalize();
    u32::from_be_bytes([digest[0], digest[1], digest[2], digest[3]])
}
