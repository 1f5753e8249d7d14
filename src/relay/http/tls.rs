//! The roots and the client's certificate for an HTTP server, from Java's trust store and key store settings.

use std::fmt::Display;
use std::fs;

use openssl::pkcs12::Pkcs12;
use openssl::pkey::{PKey, Private};
use openssl::x509::X509;
use ureq::tls::{Certificate, ClientCert, PrivateKey, RootCerts, TlsConfig, TlsProvider};

use crate::error::{Error, Result};

const JKS_MAGIC: [u8; 4] = [0xFE, 0xED, 0xFE, 0xED];

/// A PEM or PKCS #12 store. Its kind is told from its bytes.
#[derive(Clone)]
pub struct Store {
    /// The setting that gives it.
    pub setting: String,
    pub contents: PemSource,
    pub password: String,
}

#[derive(Clone)]
pub enum PemSource {
    File(String),
    Pem(String),
}

#[derive(Clone)]
pub struct Stores {
    /// Without it the system's roots are trusted.
    pub trust: Option<Store>,
    pub key: Option<Store>,
}

pub fn configure(stores: &Stores) -> Result<TlsConfig> {
    let roots = stores.trust.as_ref().map(Store::open).transpose()?;
    let roots = roots.map_or(RootCerts::PlatformVerifier, |(roots, _)| roots.into());
    let client = stores.key.as_ref().map(Store::identity).transpose()?;
    Ok(TlsConfig::builder().provider(TlsProvider::NativeTls).root_certs(roots).client_cert(client).build())
}

impl Store {
    fn identity(&self) -> Result<ClientCert> {
        let (chain, key) = self.open()?;
        let key = key.ok_or_else(|| self.unusable("it has no private key, or the password is wrong"))?;
        let pem = key.private_key_to_pem_pkcs8().map_err(|cause| self.unusable(cause))?;
        Ok(ClientCert::new_with_certs(
            &chain,
            PrivateKey::from_pem(&pem).map_err(|cause| self.unusable(cause))?,
        ))
    }

    fn open(&self) -> Result<(Vec<Certificate<'static>>, Option<PKey<Private>>)> {
        let bytes = match &self.contents {
            PemSource::File(path) => {
                fs::read(path).map_err(|cause| self.unusable(format!("{path}: {cause}")))?
            }
            PemSource::Pem(text) => text.clone().into_bytes(),
        };
        if bytes.starts_with(&JKS_MAGIC) {
            return Err(self.unusable("it is in Java's own JKS format").hint(
                "Convert it: keytool -importkeystore -srckeystore OLD.jks -destkeystore NEW.p12 -deststoretype PKCS12",
            ));
        }
        let (certificates, key) = if memchr::memmem::find(&bytes, b"-----BEGIN ").is_some() {
            let key = PKey::private_key_from_pem_passphrase(&bytes, self.password.as_bytes()).ok();
            (X509::stack_from_pem(&bytes).map_err(|cause| self.unusable(cause))?, key)
        } else {
            let store =
                Pkcs12::from_der(&bytes).map_err(|_| self.unusable("it is neither PEM nor PKCS #12"))?;
            let store = store
                .parse2(&self.password)
                .map_err(|cause| self.unusable(cause).hint("Check its password."))?;
            (store.cert.into_iter().chain(store.ca.into_iter().flatten()).collect(), store.pkey)
        };
        if certificates.is_empty() {
            return Err(self.unusable("it has no certificate"));
        }
        let convert =
            |certificate: &X509| certificate.to_der().map(|der| Certificate::from_der(&der).to_owned());
        let certificates: std::result::Result<_, _> = certificates.iter().map(convert).collect();
        Ok((certificates.map_err(|cause| self.unusable(cause))?, key))
    }

    fn unusable(&self, cause: impl Display) -> Error {
        Error::fatal(format!("\"{}\" cannot be used: {cause}", self.setting))
    }
}
