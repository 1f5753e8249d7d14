//! What the relay's HTTP clients share: addresses, credentials and TLS.

mod tls;

use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use ureq::Agent;
use ureq::http::{HeaderValue, Uri};

pub use self::tls::{PemSource, Store, Stores};
use crate::error::Result;

pub const USER_AGENT: &str = concat!("wal2cdc-relay/", env!("CARGO_PKG_VERSION"));
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

/// An `http` or `https` URL, split so that its secrets stay out of messages.
#[derive(Clone)]
pub struct Address {
    /// The scheme, host and port.
    pub origin: String,
    /// With the query.
    pub path: String,
    /// Made of the URL's user and password.
    pub authorization: Option<HeaderValue>,
}

impl Address {
    pub fn parse(url: &str) -> Option<Self> {
        let uri: Uri = url.parse().ok()?;
        let scheme = uri.scheme_str().filter(|scheme| matches!(*scheme, "http" | "https"))?;
        let authority = uri.authority()?.as_str();
        let (user, host) =
            authority.rsplit_once('@').map_or((None, authority), |(user, host)| (Some(user), host));
        // What follows a colon and is no port is the start of a password that has a slash in it.
        let name = uri.host().filter(|name| !name.is_empty() && (*name == host || uri.port().is_some()));
        let user = user.map(|user| basic_credentials(&percent_decode_str(user).collect::<Vec<_>>()));
        name.map(|_| Self {
            origin: format!("{scheme}://{host}"),
            path: uri.path_and_query().map_or("/".into(), ToString::to_string),
            authorization: user.and_then(|text| secret_header(&text)),
        })
    }
}

/// Makes a client that gives every status as an answer. Its credentials go to the given address and to no other.
pub fn agent(stores: &Stores, timeout: Duration, accept: &str) -> Result<Agent> {
    let config = Agent::config_builder()
        .tls_config(tls::configure(stores)?)
        .timeout_global(Some(timeout))
        .http_status_as_error(false)
        .max_redirects(0)
        .proxy(None)
        .accept(accept)
        .user_agent(USER_AGENT);
    Ok(config.build().into())
}

/// Whether a certificate or the scheme is wrong. A handshake that is merely cut off has none of these words of OpenSSL's.
pub fn is_tls_fault(cause: &impl ToString) -> bool {
    let text = cause.to_string();
    ["certificate", "wrong version number", "unknown ca"].iter().any(|words| text.contains(words))
}

/// Escapes one segment of a path.
pub fn escape(segment: &str) -> String {
    utf8_percent_encode(segment, RESERVED).to_string()
}

pub fn basic_credentials(user_and_password: &[u8]) -> String {
    format!("Basic {}", BASE64_STANDARD.encode(user_and_password))
}

/// `None` for a character that HTTP does not allow.
pub fn secret_header(text: &str) -> Option<HeaderValue> {
    let mut value = HeaderValue::from_str(text).ok()?;
    value.set_sensitive(true);
    Some(value)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_origin_has_no_secret() {
        let address = Address::parse("https://me:p%40ss@[::1]:8443/hooks/a@b?token=t").unwrap();
        assert_eq!((&*address.origin, &*address.path), ("https://[::1]:8443", "/hooks/a@b?token=t"));
        assert_eq!(address.authorization.unwrap(), basic_credentials(b"me:p@ss"));
        for url in ["https://me:pa/ss@host/", "host:80", "ftp://host", "http://", "http://:80", "http://a b"]
        {
            assert!(Address::parse(url).is_none(), "{url}");
        }
    }
}
