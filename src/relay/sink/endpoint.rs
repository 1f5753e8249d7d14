//! An HTTP server that a sink sends to: its settings, and one request with the failures that all such sinks share.

use std::io::Read;
use std::time::{Duration, SystemTime};

use ureq::Agent;
use ureq::http::header::{AUTHORIZATION, CONTENT_TYPE, EXPECT, RETRY_AFTER};
use ureq::http::{HeaderMap, HeaderName, HeaderValue, Request};

use crate::error::{Error, Result, WAITING};
use crate::http::{self, Address, PemSource, Store, Stores, basic_credentials, secret_header};
use crate::settings::Document;

/// A longer `Retry-After` is cut to this, since the slot keeps WAL meanwhile.
const LONGEST_PAUSE: Duration = Duration::from_secs(3600);
/// A larger body waits for the server's consent. One that refuses it might otherwise hang up without an answer.
const UNANNOUNCED_BYTES: usize = 1 << 20;
const ANSWER_BYTES: u64 = 16 << 20;
const SHOWN_BYTES: usize = 300;
/// A shorter part of the address, or of a header, is taken for no secret.
const SECRET_BYTES: usize = 5;
/// The headers that the relay writes itself, by the starts of their names.
const OWN_HEADERS: [&str; 5] = ["content-length", "transfer-encoding", "connection", "expect", "webhook-"];

/// The names of one sink's settings.
pub struct SettingNames {
    /// With the final dot.
    pub prefix: &'static str,
    pub url: &'static str,
    pub timeout: &'static str,
    /// One of the headers, as a candidate for "did you mean".
    pub header: &'static str,
    pub login: [&'static str; 2],
    pub trust_store: [&'static str; 2],
    pub key_store: [&'static str; 2],
}

/// Gives the [`SettingNames`] under a prefix.
macro_rules! names {
    ($prefix:literal) => {
        $crate::sink::endpoint::SettingNames {
            prefix: $prefix,
            url: concat!($prefix, "url"),
            timeout: concat!($prefix, "timeout.ms"),
            header: concat!($prefix, "header.Authorization"),
            login: [concat!($prefix, "username"), concat!($prefix, "password")],
            trust_store: [
                concat!($prefix, "ssl.truststore.location"),
                concat!($prefix, "ssl.truststore.password"),
            ],
            key_store: [concat!($prefix, "ssl.keystore.location"), concat!($prefix, "ssl.keystore.password")],
        }
    };
}
pub(super) use names;

/// Has no `Debug`, so that its secrets cannot reach a log.
#[derive(Clone)]
pub struct EndpointConfig {
    names: &'static SettingNames,
    pub address: Address,
    headers: HeaderMap,
    stores: Stores,
    timeout: Duration,
}

impl EndpointConfig {
    pub fn take(
        document: &mut Document,
        names: &'static SettingNames,
        default_timeout_ms: u64,
    ) -> Result<Self> {
        // The text may hold a password, so the error does not show it.
        let address = Address::parse(&document.required(names.url)?).ok_or_else(|| {
            Error::fatal(format!("\"{}\" is not an address", names.url)).hint(
                "Give one such as https://example.org:8443/path, with special characters percent-encoded.",
            )
        })?;
        document.known_names.push(names.header);
        let mut headers = take_headers(document, names.prefix)?;
        if let Some(login) = take_login(document, names.login)?.or(address.authorization.clone())
            && headers.insert(AUTHORIZATION, login).is_some()
        {
            return Err(Error::fatal(format!(
                "\"{}header.Authorization\" is given beside a user's name",
                names.prefix
            ))
            .hint("Give only one of them."));
        }
        let mut store = |[location, password]: [&'static str; 2]| -> Result<_> {
            let password = document.secret(password)?.unwrap_or_default();
            let store = |path| Store { setting: location.into(), contents: PemSource::File(path), password };
            Ok(document.text(location)?.map(store))
        };
        let stores = Stores { trust: store(names.trust_store)?, key: store(names.key_store)? };
        let timeout_ms = document.number(names.timeout, 1..=3_600_000)?.unwrap_or(default_timeout_ms);
        Ok(Self { names, address, headers, stores, timeout: Duration::from_millis(timeout_ms) })
    }
}

fn take_login(document: &mut Document, [user, password]: [&'static str; 2]) -> Result<Option<HeaderValue>> {
    let Some(password) = document.secret(password)? else {
        return document.text(user)?.map_or(Ok(None), |_| document.required(password).map(|_| None));
    };
    Ok(secret_header(&basic_credentials(format!("{}:{password}", document.required(user)?).as_bytes())))
}

fn take_headers(document: &mut Document, prefix: &str) -> Result<HeaderMap> {
    let (prefix, mut headers) = (format!("{prefix}header."), HeaderMap::new());
    for setting in document.take_prefixed(&prefix) {
        let refuse = |cause| Error::fatal(format!("\"{}\" {cause}", setting.key));
        let name = setting.key.trim().get(prefix.len()..).and_then(|name| name.parse::<HeaderName>().ok());
        let name = name.ok_or_else(|| refuse("does not end in a header's name"))?;
        if OWN_HEADERS.iter().any(|own| name.as_str().starts_with(own)) {
            return Err(refuse("names a header that the relay writes itself").hint("Remove it."));
        }
        let value = secret_header(setting.text()?.trim());
        headers.insert(name, value.ok_or_else(|| refuse("has a character that HTTP does not allow"))?);
    }
    Ok(headers)
}

pub struct Endpoint {
    agent: Agent,
    config: EndpointConfig,
}

/// An answer that waiting would not change.
pub struct HttpAnswer {
    pub status: u16,
    pub body: Vec<u8>,
}

impl Endpoint {
    /// Reads the files for TLS, and does not connect.
    pub fn new(config: &EndpointConfig) -> Result<Self> {
        Ok(Self {
            agent: http::agent(&config.stores, config.timeout, "application/json")?,
            config: config.clone(),
        })
    }

    /// Makes a request to the path, with the configured headers beside `headers`.
    ///
    /// It fails for an outage, a redirect and a refused login.
    pub fn call(
        &self,
        method: &str,
        path: &str,
        headers: &[(&str, &str)],
        body: &[u8],
    ) -> Result<HttpAnswer> {
        let mut request = Request::builder().method(method).uri(format!("{}{path}", self.origin()));
        for (name, value) in headers {
            request = request.header(*name, *value);
        }
        if let Some(all) = request.headers_mut() {
            all.extend(self.config.headers.clone());
            all.entry(CONTENT_TYPE).or_insert(HeaderValue::from_static("application/json"));
            all.extend(
                (body.len() > UNANNOUNCED_BYTES)
                    .then_some((EXPECT, HeaderValue::from_static("100-continue"))),
            );
        }
        let response = match body {
            [] if method == "GET" => request.body(()).map(|request| self.agent.run(request)),
            _ => request.body(body).map(|request| self.agent.run(request)),
        };
        let mut response =
            response.map_err(ureq::Error::from).flatten().map_err(|cause| self.unreachable(&cause))?;
        let mut answer = HttpAnswer { status: response.status().as_u16(), body: Vec::new() };
        // The status stands, even if the rest is cut off.
        drop(response.body_mut().as_reader().take(ANSWER_BYTES).read_to_end(&mut answer.body));
        let (prefix, said) =
            (self.config.names.prefix, format!("{} answers {}", self.origin(), response.status()));
        match answer.status {
            408 | 425 | 429 | 500.. => {
                let asked = response.headers().get(RETRY_AFTER).and_then(|value| value.to_str().ok());
                let retry_after_ms = asked
                    .and_then(|text| pause(text, SystemTime::now()))
                    .map_or(0, |it| it.as_millis() as u32);
                Err(Error { retry_after_ms, ..Error::transient(said).hint(WAITING) })
            }
            300..=399 => Err(Error::fatal(said).hint(format!(
                "Nothing is lost. A redirect is not followed: set {prefix}url to the final address."
            ))),
            401 => Err(Error::fatal(said)
                .hint(format!("Nothing is lost. Check the credentials and the headers under {prefix}*."))),
            _ => Ok(answer),
        }
    }

    /// Gives the scheme, host and port. The rest of the address may be a secret.
    pub fn origin(&self) -> &str {
        &self.config.address.origin
    }

    /// Words an answer, with the start of its body. A server may echo the request, so its secrets are taken out.
    pub fn quote(&self, HttpAnswer { status, body }: &HttpAnswer) -> String {
        let values =
            self.config.headers.values().filter_map(|value| value.to_str().ok()?.split(' ').next_back());
        let secrets = self
            .config
            .address
            .path
            .split(['/', '?', '&'])
            .chain(values)
            .filter(|it| it.len() >= SECRET_BYTES);
        let text = secrets
            .fold(String::from_utf8_lossy(body).into_owned(), |text, secret| text.replace(secret, "…"));
        let text = &text[..text.floor_char_boundary(SHOWN_BYTES)];
        let words: Vec<_> =
            text.split(|c: char| c.is_whitespace() || c.is_control()).filter(|it| !it.is_empty()).collect();
        format!("{} answers {status} {}", self.origin(), words.join(" ")).trim_end().into()
    }

    fn unreachable(&self, cause: &ureq::Error) -> Error {
        let (message, prefix) =
            (format!("cannot reach {}: {cause}", self.origin()), self.config.names.prefix);
        if !http::is_tls_fault(cause) {
            return Error::transient(message).hint(WAITING);
        }
        Error::fatal(message).hint(format!(
            "Check {prefix}ssl.truststore.location and the keystore, and that the address has the right scheme and a \
             name that is in the certificate."
        ))
    }
}

/// Reads `Retry-After`, which is a number of seconds or a date.
fn pause(text: &str, now: SystemTime) -> Option<Duration> {
    let until_date = || httpdate::parse_http_date(text).ok()?.duration_since(now).ok();
    text.trim()
        .parse()
        .ok()
        .map(Duration::from_secs)
        .or_else(until_date)
        .map(|asked| asked.min(LONGEST_PAUSE))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_seconds_or_a_date_up_to_a_limit() {
        let now = httpdate::parse_http_date("Sun, 06 Nov 1994 08:49:37 GMT").unwrap();
        let seconds = |text| pause(text, now).map(|pause| pause.as_secs());
        assert_eq!(
            ["7", "Sun, 06 Nov 1994 08:50:37 GMT", "99999999999"].map(seconds),
            [7, 60, 3600].map(Some)
        );
        assert_eq!(["-1", "soon", "Sun, 06 Nov 1994 08:00:00 GMT"].map(seconds), [None; 3]);
    }
}
