//! The settings of Confluent's `AvroConverter`, under `key.converter.` or `value.converter.`.

use ureq::http::HeaderValue;
use wal2cdc_core::json;
use wal2cdc_core::options::DEFAULT_PLACEHOLDER;

use crate::convert::{Converter, Converters};
use crate::error::{Error, Result};
use crate::http::{Address, PemSource, Store, Stores, basic_credentials, secret_header};
use crate::settings::{Document, Setting};

/// Has no `Debug`, so that its secrets cannot reach a log.
#[derive(Clone)]
pub struct AvroConfig {
    pub(super) is_key: bool,
    /// At least one.
    pub(super) endpoints: Vec<RegistryEndpoint>,
    pub(super) tls: Stores,
    pub(super) strategy: SubjectStrategy,
    pub(super) registers: bool,
    pub(super) normalizes: bool,
    pub(super) keeps_metadata: bool,
    /// `unavailable.value.placeholder` as a JSON string.
    pub(super) placeholder: String,
}

#[derive(Clone)]
pub struct RegistryEndpoint {
    /// Without credentials, and without a final slash.
    pub url: String,
    pub authorization: Option<HeaderValue>,
}

#[derive(Clone, Copy)]
pub enum SubjectStrategy {
    Topic,
    Record,
    TopicRecord,
}

const STRATEGIES: [(&str, SubjectStrategy); 3] = [
    ("io.confluent.kafka.serializers.subject.TopicNameStrategy", SubjectStrategy::Topic),
    ("io.confluent.kafka.serializers.subject.RecordNameStrategy", SubjectStrategy::Record),
    ("io.confluent.kafka.serializers.subject.TopicRecordNameStrategy", SubjectStrategy::TopicRecord),
];

/// One converter's settings in a document.
struct Section<'a> {
    document: &'a mut Document,
    /// 0 for keys, and 1 for values.
    part: usize,
}

/// Gives a setting's whole name for each converter.
macro_rules! both {
    ($name:literal) => {
        [concat!("key.converter.", $name), concat!("value.converter.", $name)]
    };
}

type Name = [&'static str; 2];

/// The starts of the settings that change nothing here: caches, timeouts, and what only other schemas or readers use.
const WITHOUT_EFFECT: [Name; 15] = [
    both!("enhanced.avro.schema.support"),
    both!("schemas.cache."),
    both!("max.schemas.per.subject"),
    both!("latest."),
    both!("id.compatibility.strict"),
    both!("specific.avro."),
    both!("avro."),
    both!("http."),
    both!("max.retries"),
    both!("retries."),
    both!("decimal.format"),
    both!("replace.null.with.default"),
    both!("key.subject.name.strategy"),
    both!("value.subject.name.strategy"),
    both!("schema.registry.ssl."),
];

/// Settings that are refused when true, each with what to do instead.
const UNSUPPORTED: [(Name, &str); 2] = [
    (both!("use.latest.version"), "The relay writes each table version under its own schema."),
    (
        both!("scrub.invalid.names"),
        "Set schema.name.adjustment.mode=avro and field.name.adjustment.mode=avro.",
    ),
];

impl AvroConfig {
    /// Takes the settings for keys and for values, where that part is Avro.
    pub(crate) fn take(document: &mut Document, converters: Converters) -> Result<[Option<Self>; 2]> {
        let mut take = |part, converter| {
            (converter == Converter::Avro).then(|| Section { document, part }.read()).transpose()
        };
        let both = [take(0, converters.key)?, take(1, converters.value)?];
        let is_numeric = |name: &&str| {
            let text = document.peek(name).and_then(|setting| setting.text().ok());
            converters.has_avro() && text.is_some_and(|text| text.trim().eq_ignore_ascii_case("numeric"))
        };
        match both!("decimal.format").into_iter().chain(["decimal.format"]).find(is_numeric) {
            Some(name) => {
                Err(Error::fatal(format!("\"{name}\" cannot be numeric beside AvroConverter"))
                    .hint("Remove it."))
            }
            None => Ok(both),
        }
    }

    pub(super) fn part(&self) -> &'static str {
        if self.is_key { "key" } else { "value" }
    }
}

impl Section<'_> {
    fn read(mut self) -> Result<AvroConfig> {
        let strategy =
            ["key.converter.key.subject.name.strategy", "value.converter.value.subject.name.strategy"];
        let placeholder =
            self.document.peek("unavailable.value.placeholder").map(|it| it.text()).transpose()?;
        let config = AvroConfig {
            is_key: self.part == 0,
            endpoints: self.endpoints()?,
            tls: self.stores()?,
            strategy: self
                .document
                .keyword(strategy[self.part], &STRATEGIES)?
                .unwrap_or(SubjectStrategy::Topic),
            registers: self.boolean(both!("auto.register.schemas"))?.unwrap_or(true),
            normalizes: self.boolean(both!("normalize.schemas"))?.unwrap_or(false),
            keeps_metadata: self.boolean(both!("connect.meta.data"))?.unwrap_or(true),
            placeholder: json::quoted(placeholder.as_deref().unwrap_or(DEFAULT_PLACEHOLDER)),
        };
        for (name, instead) in UNSUPPORTED {
            if self.boolean(name)? == Some(true) {
                let message = format!("\"{}\" cannot be true", name[self.part]);
                return Err(Error::fatal(message).hint(format!("Remove it. {instead}")));
            }
        }
        let keeps_nulls = self.boolean(both!("ignore.default.for.nullables"))?;
        WITHOUT_EFFECT.iter().for_each(|start| self.document.ignore_prefixed(start[self.part]));
        if keeps_nulls == Some(true) && !config.is_key {
            self.imply("value.converter.replace.null.with.default", false);
        }
        // Avro cannot leave a required column out of an old row.
        if !config.is_key {
            self.imply("before.image.fill", true);
        }
        Ok(config)
    }

    /// Sets an option of the plugin's, unless the document has it.
    fn imply(&mut self, name: &str, value: bool) {
        if self.document.peek(name).is_none() {
            let setting = Setting { key: name.into(), name: name.into(), value: value.into(), written: None };
            self.document.settings.push(setting);
        }
    }

    fn boolean(&mut self, name: Name) -> Result<Option<bool>> {
        self.document.boolean(name[self.part])
    }

    /// Takes the first of several spellings that is given, with its name.
    fn any<const N: usize>(&mut self, names: [Name; N]) -> Result<Option<(&'static str, String)>> {
        let mut first = None;
        for name in names.map(|name| name[self.part]) {
            first = first.or(self.document.secret(name)?.map(|text| (name, text)));
        }
        Ok(first)
    }

    fn endpoints(&mut self) -> Result<Vec<RegistryEndpoint>> {
        let name = both!("schema.registry.url")[self.part];
        let (urls, credentials) = (self.document.required(name)?, self.credentials()?);
        // The text may hold a password, so the error does not show it.
        let invalid = || {
            Error::fatal(format!("\"{name}\" is not a list of addresses")).hint(
                "Give one such as https://registry.example.org:8081, or several with commas between them.",
            )
        };
        let urls = urls.split(',').map(str::trim).filter(|url| !url.is_empty());
        let endpoints: Option<Vec<_>> = urls.map(|url| endpoint(url, credentials.as_ref())).collect();
        endpoints.filter(|endpoints| !endpoints.is_empty()).ok_or_else(invalid)
    }

    /// Gives the `Authorization` header, unless the address has the credentials.
    fn credentials(&mut self) -> Result<Option<HeaderValue>> {
        let (basic, bearer) =
            (both!("basic.auth.credentials.source"), both!("bearer.auth.credentials.source"));
        let is_apart = self.document.keyword(basic[self.part], &[("URL", false), ("USER_INFO", true)])?;
        self.document.keyword(bearer[self.part], &[("STATIC_TOKEN", ())])?;
        let user =
            self.any([both!("basic.auth.user.info"), both!("schema.registry.basic.auth.user.info")])?;
        let (name, text) = match (user, self.any([both!("bearer.auth.token")])?) {
            (Some((name, user)), _) if user.contains(':') => {
                (name, basic_credentials(user.trim().as_bytes()))
            }
            (Some((name, _)), _) => {
                return Err(Error::fatal(format!("\"{name}\" must have the form USER:PASSWORD")));
            }
            (None, Some((name, token))) => (name, format!("Bearer {}", token.trim())),
            (None, None) if is_apart == Some(true) => {
                return Err(Error::fatal(format!(
                    "\"{}\" is missing",
                    both!("basic.auth.user.info")[self.part]
                )));
            }
            (None, None) => return Ok(None),
        };
        secret_header(&text)
            .map(Some)
            .ok_or_else(|| Error::fatal(format!("\"{name}\" has a character that HTTP does not allow")))
    }

    fn stores(&mut self) -> Result<Stores> {
        let store =
            |file: Option<(&str, String)>, pem: Option<(&str, String)>, password: Option<(&str, String)>| {
                let file = file.map(|(name, path)| (name, PemSource::File(path.trim().into())));
                let (name, contents) = file.or(pem.map(|(name, text)| (name, PemSource::Pem(text))))?;
                Some(Store { setting: name.into(), contents, password: password.unwrap_or_default().1 })
            };
        let trust = store(
            self.any([both!("schema.registry.ssl.truststore.location")])?,
            self.any([both!("schema.registry.ssl.truststore.certificates")])?,
            self.any([both!("schema.registry.ssl.truststore.password")])?,
        );
        let chain =
            self.any([both!("schema.registry.ssl.keystore.certificate.chain")])?.unwrap_or_default().1;
        let key = store(
            self.any([both!("schema.registry.ssl.keystore.location")])?,
            self.any([both!("schema.registry.ssl.keystore.key")])?
                .map(|(name, key)| (name, format!("{key}\n{chain}"))),
            self.any([
                both!("schema.registry.ssl.keystore.password"),
                both!("schema.registry.ssl.key.password"),
            ])?,
        );
        Ok(Stores { trust, key })
    }
}

fn endpoint(url: &str, credentials: Option<&HeaderValue>) -> Option<RegistryEndpoint> {
    // A slash in a password would otherwise put the rest of it into the path, and so into the log.
    let Address { origin, path, authorization } =
        Address::parse(url).filter(|it| !it.path.contains(['@', '?']))?;
    Some(RegistryEndpoint {
        url: format!("{origin}{}", path.trim_end_matches('/')),
        authorization: credentials.cloned().or(authorization),
    })
}
