//! POSTs records to a URL, as JSON arrays of `format=record` objects that each have an `id`.

mod signature;

use std::io::Write;
use std::time::SystemTime;

use openssl::sha::Sha256;

use self::signature::Secrets;
use super::SinkContext;
use super::dispatch::{Limits, Service, sink_config, sink_type, some_refusal};
use super::endpoint::{Endpoint, EndpointConfig, SettingNames, names};
use super::lines::LineFormat;
use super::registry::{Common, SinkConfig, SinkType};
use crate::error::{Error, Result};
use crate::record::{Origin, Record, RecordPosition};
use crate::settings::Document;

const NAMES: SettingNames = names!("sink.http.");
const ID_START: &str = r#"{"id":""#;

pub const TYPE: SinkType =
    SinkType { writes_lines: true, ..sink_type("http", NAMES.url, &[NAMES.prefix], configure) };

fn configure(document: &mut Document, common: Common) -> Result<Box<dyn SinkConfig>> {
    let config = WebhookConfig {
        endpoint: EndpointConfig::take(document, &NAMES, 30_000)?,
        secrets: Secrets::take(document)?,
        format: common.line_format(),
        limits: Limits {
            items: document.number("sink.http.batch.size", 1..=100_000)?.unwrap_or(1000) as usize,
            // Below nginx's default limit.
            bytes: document.number("sink.http.batch.bytes", 1..=100_000_000)?.unwrap_or(1_000_000) as usize
                - 1,
            one_of_each_key: false,
        },
    };
    document.refuse_prefixed(NAMES.prefix)?;
    Ok(sink_config::<Webhook>(config, common))
}

#[derive(Clone)]
struct WebhookConfig {
    endpoint: EndpointConfig,
    secrets: Secrets,
    format: LineFormat,
    /// For the objects and the byte after each. The opening bracket is not counted.
    limits: Limits,
}

struct Webhook {
    config: WebhookConfig,
    endpoint: Endpoint,
    /// With `rows`, names the rows of first loads and backfills. Each reading of a row is a new record.
    run: u64,
    rows: u64,
}

/// A record's object.
struct Object {
    json: Vec<u8>,
    id_end: usize,
}

impl Webhook {
    fn post(&self, objects: &[&Object]) -> Result<()> {
        let mut body =
            Vec::with_capacity(objects.iter().map(|object| object.json.len() + 1).sum::<usize>() + 2);
        let mut ids = Sha256::new();
        body.push(b'[');
        for (index, Object { json, id_end }) in objects.iter().enumerate() {
            body.extend((index > 0).then_some(b','));
            body.extend_from_slice(json);
            ids.update(&json[..*id_end]);
        }
        body.push(b']');
        let id = format!("msg_{}", hex::encode(&ids.finish()[..16]));
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs().to_string();
        let signatures = self.config.secrets.sign(&id, &now, &body)?;
        let mut headers = vec![("webhook-id", id.as_str()), ("webhook-timestamp", &now)];
        headers.extend(signatures.as_deref().map(|signatures| ("webhook-signature", signatures)));
        let answer = self.endpoint.call("POST", &self.config.endpoint.address.path, &headers, &body)?;
        match answer.status {
            200..=299 => Ok(()),
            400 | 413 | 422 => Err(some_refusal(self.endpoint.quote(&answer))),
            status => Err(Error::fatal(format!("{} answers {status}", self.endpoint.origin()))
                .hint("Nothing is lost. Check sink.http.url, sink.http.secret and the headers.")),
        }
    }
}

impl Service for Webhook {
    type Config = WebhookConfig;
    type Item = Object;

    fn new(config: &WebhookConfig) -> Result<Self> {
        Ok(Self {
            config: config.clone(),
            endpoint: Endpoint::new(&config.endpoint)?,
            run: crate::random::number()?,
            rows: 0,
        })
    }

    fn limits(&self) -> Limits {
        self.config.limits
    }

    fn encode(&mut self, record: &Record, _: &SinkContext) -> Result<Option<(Object, usize)>> {
        let line = self.config.format.lines(std::slice::from_ref(record));
        let mut json = Vec::with_capacity(line.len() + 64);
        self.rows += u64::from(record.origin == Origin::Table);
        let RecordPosition { commit_lsn, index, .. } = record.position;
        let written = match record.origin {
            Origin::Stream => write!(json, "{ID_START}{commit_lsn}:{index}:{:08x}", record.fingerprint()),
            Origin::Table => write!(json, "{ID_START}row:{:016x}:{}", self.run, self.rows),
        };
        written.expect("a vector takes all");
        let id_end = json.len();
        json.extend_from_slice(b"\",");
        json.extend_from_slice(line[1..].trim_ascii_end());
        let bytes = json.len() + 1;
        Ok(Some((Object { json, id_end }, bytes)))
    }

    fn deliver(&mut self, objects: &[&Object]) -> Result<Vec<Result<()>>> {
        self.post(objects).map(|()| vec![Ok(()); objects.len()])
    }

    /// Posts an empty array, which tries the address, the credentials and the signature.
    fn check(&mut self) -> Result<()> {
        self.post(&[]).map_err(|error| match error.refused {
            Some(_) => error.hint("The check posts an empty array, which the receiver should accept."),
            None => error,
        })
    }
}
