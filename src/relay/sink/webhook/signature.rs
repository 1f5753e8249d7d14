//! Signs a request as Standard Webhooks says, with HMAC-SHA256.

use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_STANDARD_NO_PAD};
use openssl::error::ErrorStack;
use openssl::hash::MessageDigest;
use openssl::pkey::PKey;
use openssl::sign::Signer;

use crate::error::{Error, Result};
use crate::settings::Document;

const SECRET: &str = "sink.http.secret";

/// The keys to sign with: several while one replaces another, and none for no signature.
#[derive(Clone)]
pub struct Secrets(Vec<Vec<u8>>);

impl Secrets {
    pub fn take(document: &mut Document) -> Result<Self> {
        // An empty one is more likely an unset variable than a wish for no signature.
        let is_given = document.peek(SECRET).is_some();
        let secrets = Self::parse(&document.text(SECRET)?.unwrap_or_default());
        secrets.filter(|secrets| !is_given || !secrets.0.is_empty()).ok_or_else(|| {
            Error::fatal(format!("\"{SECRET}\" must be whsec_ and a key in base64"))
                .hint("This makes one: echo whsec_$(openssl rand -base64 32)")
        })
    }

    fn parse(text: &str) -> Option<Self> {
        let key = |secret: &str| {
            let encoded = secret.strip_prefix("whsec_").unwrap_or(secret).trim_end_matches('=');
            BASE64_STANDARD_NO_PAD.decode(encoded).ok().filter(|key| !key.is_empty())
        };
        let secrets = text.split(|c: char| c == ',' || c.is_whitespace()).filter(|secret| !secret.is_empty());
        secrets.map(key).collect::<Option<_>>().map(Self)
    }

    /// Gives the header `webhook-signature`, if there is a key.
    pub fn sign(&self, id: &str, timestamp: &str, body: &[u8]) -> Result<Option<String>> {
        let sign = |key: &Vec<u8>| -> std::result::Result<_, ErrorStack> {
            let key = PKey::hmac(key)?;
            let mut signer = Signer::new(MessageDigest::sha256(), &key)?;
            signer.update(format!("{id}.{timestamp}.").as_bytes())?;
            Ok(format!("v1,{}", BASE64_STANDARD.encode(signer.sign_oneshot_to_vec(body)?)))
        };
        let signatures: std::result::Result<Vec<_>, _> = self.0.iter().map(sign).collect();
        let signatures =
            signatures.map_err(|cause| Error::fatal(format!("cannot sign a request: {cause}")))?;
        Ok(Some(signatures.join(" ")).filter(|all| !all.is_empty()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secrets_come_with_or_without_their_prefix_and_padding() {
        assert_eq!(Secrets::parse("whsec_YQ==, Yg whsec_Yw").unwrap().0, [b"a", b"b", b"c"]);
        assert!(Secrets::parse("").unwrap().sign("id", "1", b"[]").unwrap().is_none());
        assert!(["whsec_", "whsec_not-base64!"].iter().all(|text| Secrets::parse(text).is_none()));
    }
}
