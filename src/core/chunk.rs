//! A backfill chunk: rows of one table, sealed into a logical message for one feed.
//!
//! Any user can write a logical message and every slot sees it. The seal keeps others from reading the rows and from
//! making up their own; it covers the transaction id, so a copy written later does not open either.
//!
//! A message is the feed's name, a zero byte, a nonce and the sealed words. The words are the table's oid and, for
//! each row, a length and the heap tuple, all padded to eight bytes so that tuples stay aligned.
//! A backfill's markers travel in the same way.

use chacha20poly1305::aead::{Aead, KeyInit, Payload};
use chacha20poly1305::{XChaCha20Poly1305, XNonce};
use sha2::{Digest, Sha256};

pub const PREFIX: &str = "wal2cdc.backfill.v1";
pub const NONCE_LEN: usize = 24;

const WORD: usize = 8;

pub struct Chunk(Vec<u8>);

impl Chunk {
    pub fn new(table: u32) -> Self {
        Self(u64::from(table).to_le_bytes().to_vec())
    }

    pub fn push(&mut self, tuple: &[u8]) {
        self.0.extend((tuple.len() as u64).to_le_bytes());
        self.0.extend(tuple);
        self.0.resize(self.0.len().next_multiple_of(WORD), 0);
    }

    pub fn size(&self) -> usize {
        self.0.len()
    }

    pub fn table(&self) -> u32 {
        self.0.first_chunk().copied().map_or(0, u32::from_le_bytes)
    }

    pub fn tuples(&self) -> impl Iterator<Item = &[u8]> {
        let mut rest = self.0.get(WORD..).unwrap_or_default();
        std::iter::from_fn(move || {
            let (length, body) = rest.split_first_chunk()?;
            let tuple = body.get(..usize::try_from(u64::from_le_bytes(*length)).ok()?)?;
            rest = body.get(tuple.len().next_multiple_of(WORD)..)?;
            Some(tuple)
        })
    }
}

/// Whether a message claims to be for this feed. Only [`Seal::open`] can tell whether that is true.
pub fn is_addressed_to(feed: &str, message: &[u8]) -> bool {
    without_address(feed, message).is_some()
}

fn without_address<'a>(feed: &str, message: &'a [u8]) -> Option<&'a [u8]> {
    message.strip_prefix(feed.as_bytes())?.strip_prefix(&[0])
}

pub struct Seal {
    feed: String,
    cipher: XChaCha20Poly1305,
}

impl Seal {
    /// Derives a feed's key. It takes both secrets: a table can be published or dumped, and a cluster can be cloned
    /// from a public image.
    pub fn new(feed: &str, feed_secret: &[u8], cluster_secret: &[u8]) -> Self {
        let parts = [cluster_secret, feed_secret, PREFIX.as_bytes(), &[0], feed.as_bytes()];
        let key = parts.iter().fold(Sha256::new(), Digest::chain_update).finalize();
        Self { feed: feed.to_owned(), cipher: XChaCha20Poly1305::new(&key) }
    }

    /// Encrypts a chunk as a message of transaction `xid`. `nonce` must be random. `None` if the chunk is too long for
    /// the cipher.
    pub fn close(&self, chunk: &Chunk, xid: u32, nonce: [u8; NONCE_LEN]) -> Option<Vec<u8>> {
        let payload = Payload { msg: &chunk.0, aad: &xid.to_le_bytes() };
        let sealed = self.cipher.encrypt(&XNonce::from(nonce), payload).ok()?;
        Some([self.feed.as_bytes(), &[0], &nonce, &sealed].concat())
    }

    /// Decrypts a message. `None` unless this seal closed the message in transaction `xid`.
    pub fn open(&self, message: &[u8], xid: u32) -> Option<Chunk> {
        let (nonce, sealed) = without_address(&self.feed, message)?.split_first_chunk::<NONCE_LEN>()?;
        let payload = Payload { msg: sealed, aad: &xid.to_le_bytes() };
        self.cipher.decrypt(&XNonce::from(*nonce), payload).ok().map(Chunk)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TUPLES: [&[u8]; 3] = [b"a secret row", b"", b"12345678"];

    fn seal() -> Seal {
        Seal::new("shop", b"feed", b"cluster")
    }

    fn message() -> Vec<u8> {
        let mut chunk = Chunk::new(16384);
        TUPLES.iter().for_each(|tuple| chunk.push(tuple));
        seal().close(&chunk, 7, [1; NONCE_LEN]).unwrap()
    }

    #[test]
    fn opens_to_the_same_rows() {
        let chunk = seal().open(&message(), 7).unwrap();
        assert_eq!(chunk.table(), 16384);
        assert_eq!(chunk.tuples().collect::<Vec<_>>(), TUPLES);
        assert!(!message().windows(6).any(|window| window == b"secret"));
    }

    #[test]
    fn opens_only_with_both_secrets_in_its_own_transaction() {
        assert!(seal().open(&message(), 8).is_none());
        assert!(Seal::new("shop", b"other", b"cluster").open(&message(), 7).is_none());
        assert!(Seal::new("shop", b"feed", b"other").open(&message(), 7).is_none());
    }

    #[test]
    fn is_for_one_feed() {
        assert!(is_addressed_to("shop", &message()));
        assert!(!is_addressed_to("sho", &message()));
        let readdressed = [b"shed", &message()[4..]].concat();
        assert!(Seal::new("shed", b"feed", b"cluster").open(&readdressed, 7).is_none());
    }

    #[test]
    fn no_damaged_message_opens() {
        let intact = message();
        for at in 0..intact.len() {
            let mut damaged = intact.clone();
            damaged[at] ^= 1;
            assert!(seal().open(&damaged, 7).is_none());
            assert!(seal().open(&intact[..at], 7).is_none());
        }
    }
}
