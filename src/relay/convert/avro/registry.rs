//! A client for the part of Confluent's schema registry API that a producer uses.

use std::time::Duration;

use serde_json::{Value, json};
use ureq::Agent;

use super::config::{AvroConfig, RegistryEndpoint};
use crate::error::{Error, Result, WAITING};
use crate::http::{self, escape};

/// Less than the time that a stop waits for the sink.
const TIMEOUT: Duration = Duration::from_secs(15);
const MEDIA_TYPE: &str = "application/vnd.schemaregistry.v1+json";
const NO_SUCH_SUBJECT: u32 = 40401;
const SHOWN_MESSAGE_BYTES: usize = 300;

/// Why a schema has no id.
pub enum Failure {
    Incompatible,
    /// It is not there, and is not to be registered.
    Unregistered,
    Other(Error),
}

pub struct Registry {
    agent: Agent,
    /// The one that answered last comes first.
    endpoints: Vec<RegistryEndpoint>,
    /// The start of its settings' names.
    prefix: String,
    registers: bool,
    normalizes: bool,
}

struct Answer {
    status: u16,
    /// Null if it is not JSON.
    body: Value,
}

impl Registry {
    pub fn new(config: &AvroConfig) -> Result<Self> {
        Ok(Self {
            agent: http::agent(&config.tls, TIMEOUT, &format!("{MEDIA_TYPE}, application/json"))?,
            endpoints: config.endpoints.clone(),
            prefix: format!("{}.converter.", config.part()),
            registers: config.registers,
            normalizes: config.normalizes,
        })
    }

    /// Asks for a subject that is not there. A registry says so in its own JSON, or refuses the right to it.
    pub fn check(&mut self) -> Result<()> {
        let answer = self.call("subjects/wal2cdc-check/versions", None)?;
        let is_registry =
            answer.body.is_array() || answer.status == 403 || answer.body["error_code"] == NO_SUCH_SUBJECT;
        if is_registry && matches!(answer.status, 200 | 403 | 404) {
            Ok(())
        } else {
            Err(self.refusal(&answer, "serve the relay"))
        }
    }

    /// Gives a schema's id under a subject, and registers it first if that is allowed and needed.
    pub fn id_of(&mut self, subject: &str, schema: &str) -> std::result::Result<u32, Failure> {
        let action = if self.registers { "/versions" } else { "" };
        let path = format!("subjects/{}{action}?normalize={}", escape(subject), self.normalizes);
        let answer =
            self.call(&path, Some(json!({ "schema": schema }).to_string())).map_err(Failure::Other)?;
        match (answer.status, answer.body["id"].as_u64().and_then(|id| id.try_into().ok())) {
            (200, Some(id)) => Ok(id),
            (409, _) => Err(Failure::Incompatible),
            (404, _) if !self.registers && answer.body.get("error_code").is_some() => {
                Err(Failure::Unregistered)
            }
            _ => Err(Failure::Other(
                self.refusal(&answer, &format!("take a schema for the subject \"{subject}\"")),
            )),
        }
    }

    /// Gives the text of a subject's latest schema, if that can be had.
    pub fn latest(&mut self, subject: &str) -> Option<String> {
        let answer = self.call(&format!("subjects/{}/versions/latest", escape(subject)), None).ok()?;
        answer.body["schema"].as_str().map(str::to_owned)
    }

    /// Tries each address in turn, until one gives an answer that waiting would not change.
    fn call(&mut self, path: &str, body: Option<String>) -> Result<Answer> {
        let mut untried = self.endpoints.len();
        loop {
            untried -= 1;
            match self.call_first(path, body.as_deref()) {
                Err(error) if error.transient => {
                    self.endpoints.rotate_left(1);
                    if untried == 0 {
                        return Err(error);
                    }
                }
                outcome => return outcome,
            }
        }
    }

    fn call_first(&self, path: &str, body: Option<&str>) -> Result<Answer> {
        let RegistryEndpoint { url, authorization } = &self.endpoints[0];
        let mut request = ureq::http::Request::builder().uri(format!("{url}/{path}"));
        if let Some(credentials) = authorization {
            request = request.header("Authorization", credentials);
        }
        let response = match body {
            Some(body) => request
                .method("POST")
                .header("Content-Type", MEDIA_TYPE)
                .body(body)
                .map(|it| self.agent.run(it)),
            None => request.body(()).map(|it| self.agent.run(it)),
        };
        let mut response =
            response.map_err(ureq::Error::from).flatten().map_err(|cause| self.failure(&cause))?;
        let text = response.body_mut().read_to_vec().map_err(|cause| self.failure(&cause))?;
        let answer = Answer {
            status: response.status().as_u16(),
            body: serde_json::from_slice(&text).unwrap_or_default(),
        };
        match answer.status {
            408 | 429 | 500.. => Err(Error::transient(self.refusal(&answer, "answer").message).hint(WAITING)),
            _ => Ok(answer),
        }
    }

    fn failure(&self, cause: &ureq::Error) -> Error {
        let (url, prefix) = (&self.endpoints[0].url, &self.prefix);
        let message = format!("cannot reach the schema registry at {url}: {cause}");
        if http::is_tls_fault(cause) {
            return Error::fatal(message).hint(format!(
                "Check {prefix}schema.registry.ssl.truststore.location and the keystore, and that the address has the \
                 right scheme and a name that is in the certificate."
            ));
        }
        Error::transient(message).hint(WAITING)
    }

    fn refusal(&self, Answer { status, body }: &Answer, doing: &str) -> Error {
        let (url, prefix) = (&self.endpoints[0].url, &self.prefix);
        let said = body["message"]
            .as_str()
            .map(|text| format!(", {}", &text[..text.floor_char_boundary(SHOWN_MESSAGE_BYTES)]));
        let said = said.unwrap_or_default();
        Error::fatal(format!("the schema registry at {url} does not {doing}: status {status}{said}")).hint(
            match status {
                401 => {
                    format!("Check {prefix}basic.auth.user.info or {prefix}bearer.auth.token.")
                }
                403 => "Give the relay's user the right to write to the subject.".into(),
                422 => "Nothing is lost. If a name is at fault, set schema.name.adjustment.mode=avro.".into(),
                _ => format!("Check {prefix}schema.registry.url. A redirect is not followed."),
            },
        )
    }
}
