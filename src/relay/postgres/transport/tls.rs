//! The TLS handshake, with libpq's rules for roots, revocations and the client's certificate.

use std::fmt::Display;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::{fs, io};

use openssl::pkey::{PKey, Private};
use openssl::ssl::{
    self, HandshakeError, SslConnector, SslConnectorBuilder, SslFiletype, SslMethod, SslStream, SslVerifyMode,
};
use openssl::x509::X509VerifyResult;
use openssl::x509::store::{X509Lookup, X509StoreBuilder};
use openssl::x509::verify::X509VerifyFlags;
use socket2::Socket;

use crate::error::{Error, Result};
use crate::postgres::database::{Database, Host, Security, SslMode, TlsFile};

pub fn handshake(database: &Database, host: &Host, socket: Socket) -> Result<SslStream<Socket>> {
    let (security, prefix) = (&database.security, database.prefix);
    let mut builder = SslConnector::builder(SslMethod::tls_client()).map_err(unusable("TLS"))?;
    builder.set_min_proto_version(Some(security.oldest_version)).map_err(unusable("TLS"))?;
    builder.set_max_proto_version(security.newest_version).map_err(unusable("TLS"))?;
    // Each message of a stream is a record, which would otherwise cost two system calls.
    builder.set_read_ahead(true);
    let verifies = choose_roots(&mut builder, database)?;
    present_certificate(&mut builder, security)?;
    let session = builder.build().configure().map_err(unusable("TLS"))?;
    let session = session.verify_hostname(security.ssl_mode == SslMode::VerifyFull);
    let session = session.use_server_name_indication(security.sends_server_name);
    session.connect(&host.name, socket).map_err(|failure| match failure {
        HandshakeError::Failure(stream) if verifies && stream.ssl().verify_result() != X509VerifyResult::OK => {
            let roots = security.roots.as_ref().filter(|roots| roots.is_wanted());
            Error::fatal(format!("the server's certificate is not trusted: {}", stream.ssl().verify_result())).hint(
                format!(
                    "It was checked against {}. Check {prefix}sslrootcert, and that {prefix}hostname is a name in \
                     the certificate.",
                    roots.map_or("the system's roots", |roots| &roots.path)
                ),
            )
        }
        HandshakeError::Failure(stream) if is_disagreement(stream.error()) => refused(stream.error()),
        other => Error::transient(format!("the TLS handshake with PostgreSQL failed: {other}")),
    })
}

/// Gives the error for a server's refusal that comes after the handshake, as under TLS 1.3 that of a certificate does.
pub fn late_refusal(cause: &io::Error) -> Option<Error> {
    cause.get_ref()?.downcast_ref::<ssl::Error>().filter(|error| is_disagreement(error)).map(refused)
}

/// Whether the two sides disagree, and the connection has not just broken.
fn is_disagreement(error: &ssl::Error) -> bool {
    let is_break = |reason: &str| reason.contains("unexpected eof") || reason.contains("internal error");
    error.ssl_error().is_some_and(|stack| !stack.errors().iter().filter_map(|one| one.reason()).any(is_break))
}

fn refused(error: &ssl::Error) -> Error {
    Error::fatal(format!("the TLS handshake with PostgreSQL failed: {error}"))
        .hint("Check the client's certificate and the versions of TLS. The server's log says more.")
}

/// Sets the roots, and tells whether there are any. With roots the certificate is checked in every mode.
fn choose_roots(builder: &mut SslConnectorBuilder, database: &Database) -> Result<bool> {
    let security = &database.security;
    let is_used = |roots: &&TlsFile| {
        Path::new(&roots.path).exists()
            || (roots.is_in_configuration && security.ssl_mode >= SslMode::Require)
    };
    if let Some(roots) = security.roots.as_ref().filter(is_used) {
        // They replace the system's.
        builder.set_cert_store(X509StoreBuilder::new().map_err(unusable("TLS"))?.build());
        readable(roots).and_then(|path| builder.set_ca_file(path).map_err(unusable(&roots.label)))?;
    } else if security.ssl_mode <= SslMode::Require {
        builder.set_verify(SslVerifyMode::NONE);
        return Ok(false);
    } else if !security.trusts_system {
        let (mode, prefix) = (&security.ssl_mode_label, database.prefix);
        let path = security.roots.as_ref().map_or("~/.postgresql/root.crt", |roots| &roots.path);
        return Err(Error::fatal(format!("{mode} needs {prefix}sslrootcert, since {path} does not exist"))
            .hint("Give the file of the authority that signed the server's certificate, or \"system\"."));
    }
    load_revocations(builder.cert_store_mut(), security).map(|()| true)
}

fn load_revocations(
    store: &mut openssl::x509::store::X509StoreBuilderRef,
    security: &Security,
) -> Result<()> {
    let file = security.revocations.as_ref().filter(|file| file.is_wanted());
    if let Some(file) = file {
        let path = readable(file)?;
        let loaded = store
            .add_lookup(X509Lookup::file())
            .and_then(|lookup| lookup.load_crl_file(path, SslFiletype::PEM));
        loaded.map_err(unusable(&file.label))?;
    }
    if let Some(folder) = &security.revocations_folder {
        let added = store
            .add_lookup(X509Lookup::hash_dir())
            .and_then(|lookup| lookup.add_dir(&folder.path, SslFiletype::PEM));
        added.map_err(unusable(&folder.label))?;
    }
    if file.is_some() || security.revocations_folder.is_some() {
        store
            .set_flags(X509VerifyFlags::CRL_CHECK | X509VerifyFlags::CRL_CHECK_ALL)
            .map_err(unusable("TLS"))?;
    }
    Ok(())
}

fn present_certificate(builder: &mut SslConnectorBuilder, security: &Security) -> Result<()> {
    let Some(certificate) = security.certificate.as_ref().filter(|file| file.is_wanted()) else {
        return Ok(());
    };
    builder.set_certificate_chain_file(readable(certificate)?).map_err(unusable(&certificate.label))?;
    let key = security.key.as_ref().ok_or_else(|| unusable(&certificate.label)("no sslkey goes with it"))?;
    builder.set_private_key(&*private_key(key, &security.key_password())?).map_err(unusable(&key.label))?;
    builder.check_private_key().map_err(unusable(&key.label))
}

/// Reads a key: PEM as for libpq, or DER as for Debezium's JDBC driver.
///
/// One that the configuration names may be open to others, as for that driver.
fn private_key(file: &TlsFile, password: &str) -> Result<PKey<Private>> {
    let status = fs::metadata(&file.path).map_err(unusable(&file.label))?;
    let forbidden = if status.uid() == 0 { 0o037 } else { 0o077 };
    if !file.is_in_configuration && status.mode() & forbidden != 0 {
        return Err(Error::fatal(format!("the private key {} has group or world access", file.path))
            .hint(format!("Run: chmod 600 {}", shell_words::quote(&file.path))));
    }
    let bytes = fs::read(&file.path).map_err(unusable(&file.label))?;
    if password.contains('\0') {
        return Err(Error::fatal("the sslpassword holds a zero byte"));
    }
    PKey::private_key_from_pem_passphrase(&bytes, password.as_bytes())
        .or_else(|_| PKey::private_key_from_der(&bytes))
        .or_else(|_| PKey::private_key_from_pkcs8_passphrase(&bytes, password.as_bytes()))
        .map_err(|_| {
            Error::fatal(format!("{} is no PEM or DER key, or its sslpassword is wrong", file.label))
        })
}

/// Gives the path of a file that can be opened. OpenSSL's own words for one that cannot are hard to read.
fn readable(file: &TlsFile) -> Result<&str> {
    fs::File::open(&file.path).map(|_| file.path.as_str()).map_err(unusable(&file.label))
}

fn unusable<E: Display>(what: &str) -> impl Fn(E) -> Error {
    move |cause| Error::fatal(format!("cannot use {what}: {cause}"))
}
