//! Debezium Server's settings for Pulsar. Those under `client.` have the names of Java's client.

use std::fs;

use serde_json::Value;

use crate::error::{Error, Result};
use crate::settings::Document;
use crate::sink::message::MessageLayout;
use crate::sink::registry::Common;

pub const PREFIX: &str = "sink.pulsar.";
pub const SERVICE_URL: &str = "sink.pulsar.client.serviceurl";
const AUTH_CLASS: &str = "sink.pulsar.client.authpluginclassname";
const AUTH_PARAMS: &str = "sink.pulsar.client.authparams";
/// The starts of those that would change who can read a message, or where it goes.
const UNSUPPORTED: [&str; 9] = [
    "client.auth",
    "client.tls",
    "client.usekeystoretls",
    "client.proxy",
    "client.socks",
    "producer.crypto",
    "producer.encryption",
    "producer.accessmode",
    "producer.hashingscheme",
];

/// Has no `Debug`, so that its secrets cannot reach a log.
#[derive(Clone)]
pub struct PulsarConfig {
    /// Each as host:port.
    pub hosts: Vec<String>,
    pub tls: Option<Tls>,
    pub auth: Auth,
    pub listener: Option<String>,
    /// The start of each topic's full name.
    pub namespace: String,
    pub layout: MessageLayout,
}

#[derive(Clone)]
pub struct Tls {
    /// Without it the system's roots are trusted.
    pub roots: Option<String>,
    pub is_insecure: bool,
    pub checks_host: bool,
}

#[derive(Clone)]
pub enum Auth {
    None,
    Token(String),
    TokenFile(String),
    Certificate { chain: String, key: String },
}

impl PulsarConfig {
    pub fn take(document: &mut Document, common: &Common) -> Result<Self> {
        let (hosts, is_tls) = parse_url(&document.required(SERVICE_URL)?).ok_or_else(|| {
            Error::fatal(format!("\"{SERVICE_URL}\" is not a broker's address"))
                .hint("Give one such as pulsar://localhost:6650 or pulsar+ssl://one:6651,two:6651.")
        })?;
        let tls = Tls {
            roots: document.text("sink.pulsar.client.tlstrustcertsfilepath")?,
            is_insecure: document.boolean("sink.pulsar.client.tlsallowinsecureconnection")?.unwrap_or(false),
            checks_host: document
                .boolean("sink.pulsar.client.tlshostnameverificationenable")?
                .unwrap_or(true),
        };
        let is_tls = document.boolean("sink.pulsar.client.usetls")?.unwrap_or(false) || is_tls;
        let tenant = document.text("sink.pulsar.tenant")?.unwrap_or("public".into());
        let namespace = document.text("sink.pulsar.namespace")?.unwrap_or("default".into());
        let config = Self {
            hosts,
            tls: is_tls.then_some(tls),
            auth: Auth::take(document)?,
            listener: document.text("sink.pulsar.client.listenername")?,
            namespace: format!("persistent://{tenant}/{namespace}/"),
            layout: MessageLayout::take(document, "sink.pulsar.null.key", common.converters)?,
        };
        for start in UNSUPPORTED {
            if let Some(setting) = document.take_prefixed(&format!("{PREFIX}{start}")).first() {
                return Err(Error::fatal(format!("\"{}\" is not supported", setting.key))
                    .hint("The relay signs in with a token or a PEM certificate, and routes as Java does by default."));
            }
        }
        // The rest tunes Java's client.
        ["client.", "producer.", "timeout"]
            .iter()
            .for_each(|start| document.ignore_prefixed(&format!("{PREFIX}{start}")));
        document.refuse_prefixed(PREFIX).map(|()| config)
    }
}

impl Auth {
    fn take(document: &mut Document) -> Result<Self> {
        if document.peek(AUTH_PARAMS).is_none() && document.peek(AUTH_CLASS).is_none() {
            return Ok(Self::None);
        }
        let class = document.required(AUTH_CLASS)?;
        let parsed = match class.rsplit('.').next() {
            Some("AuthenticationDisabled") => return Ok(Self::None),
            Some("AuthenticationToken") => Self::token(&document.required(AUTH_PARAMS)?),
            Some("AuthenticationTls") => Self::certificate(&document.required(AUTH_PARAMS)?),
            _ => {
                return Err(Error::fatal(format!("\"{AUTH_CLASS}\" cannot be \"{class}\""))
                    .hint("The relay has AuthenticationToken and AuthenticationTls."));
            }
        };
        parsed.ok_or_else(|| {
            Error::fatal(format!("\"{AUTH_PARAMS}\" cannot be read"))
                .hint("Give token:TOKEN, file:PATH, or tlsCertFile:PATH,tlsKeyFile:PATH.")
        })
    }

    fn token(parameters: &str) -> Option<Self> {
        if let Some(path) = parameters.strip_prefix("file:") {
            return Some(Self::TokenFile(path.strip_prefix("//").unwrap_or(path).into()));
        }
        let is_bare = !parameters.starts_with('{') && !parameters.contains(':');
        if is_bare { Some(parameters.into()) } else { parameter(parameters, "token") }.map(Self::Token)
    }

    fn certificate(parameters: &str) -> Option<Self> {
        Some(Self::Certificate {
            chain: parameter(parameters, "tlsCertFile")?,
            key: parameter(parameters, "tlsKeyFile")?,
        })
    }

    /// Gives the method's name and its data. A token's file is read each time, since tokens are replaced.
    pub fn credentials(&self) -> Result<Option<(&'static str, String)>> {
        Ok(match self {
            Self::None => None,
            Self::Token(token) => Some(("token", token.clone())),
            Self::TokenFile(path) => {
                let unreadable =
                    |cause| Error::fatal(format!("\"{AUTH_PARAMS}\": cannot read {path}: {cause}"));
                Some(("token", fs::read_to_string(path).map_err(unreadable)?.trim().into()))
            }
            Self::Certificate { .. } => Some(("tls", String::new())),
        })
    }
}

/// Finds a value in a JSON object, or in `name:value,name:value`.
fn parameter(parameters: &str, name: &str) -> Option<String> {
    match serde_json::from_str::<Value>(parameters) {
        Ok(object) => object[name].as_str().map(Into::into),
        Err(_) => parameters
            .split(',')
            .find_map(|pair| Some(pair.trim().strip_prefix(name)?.strip_prefix(':')?.trim().into())),
    }
}

/// Gives a URL's hosts with their ports, and whether it asks for TLS.
pub fn parse_url(url: &str) -> Option<(Vec<String>, bool)> {
    let (scheme, hosts) = url.split_once("://")?;
    let (is_tls, port) = match scheme {
        "pulsar" => (false, 6650),
        "pulsar+ssl" => (true, 6651),
        _ => return None,
    };
    let with_port = |host: &str| match host.trim().rsplit_once(':').filter(|(_, port)| !port.ends_with(']')) {
        _ if host.trim().is_empty() || host.contains(['/', '@']) => None,
        Some((_, port)) => port.parse::<u16>().ok().map(|_| host.trim().into()),
        None => Some(format!("{}:{port}", host.trim())),
    };
    Some((hosts.trim_end_matches('/').split([',', ';']).map(with_port).collect::<Option<_>>()?, is_tls))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_lists_hosts_with_or_without_their_ports() {
        assert_eq!(
            parse_url("pulsar+ssl://a, b:1,[::1]/").unwrap(),
            (["a:6651", "b:1", "[::1]:6651"].map(String::from).into(), true)
        );
        assert!(
            ["http://a:8080", "pulsar://", "pulsar://u:p@a", "pulsar://a:x"]
                .iter()
                .all(|url| parse_url(url).is_none())
        );
    }

    #[test]
    fn parameters_are_spelt_as_for_java() {
        for text in ["a.b", "token:a.b", r#"{"token":"a.b"}"#] {
            assert!(matches!(Auth::token(text), Some(Auth::Token(token)) if token == "a.b"), "{text}");
        }
        assert!(matches!(Auth::token("file:///t"), Some(Auth::TokenFile(path)) if path == "/t"));
        let pair = Auth::certificate("tlsCertFile:/c, tlsKeyFile:/k");
        assert!(matches!(pair, Some(Auth::Certificate { chain, key }) if chain == "/c" && key == "/k"));
    }
}
