//! Converts a record's parts to the bytes of a Kafka message.

use std::borrow::Cow;
use std::thread;
use std::time::Duration;

use rdkafka::message::{Header, OwnedHeaders};
use tracing::warn;
use wal2cdc_core::json;
use wal2cdc_core::template::reselect::UNAVAILABLE_HEADER;

use super::config::KafkaConfig;
use crate::convert::{AvroConverter, Converters, Unconverted};
use crate::error::Result;
use crate::record::Record;
use crate::sink::SinkContext;
use crate::sink::retry::Backoff;

const REGISTRY_RETRIES: Backoff = Backoff::new(Duration::from_millis(100), 2.0, Duration::from_secs(2));

pub struct KafkaMessage<'a> {
    pub key: Option<Cow<'a, [u8]>>,
    pub value: Option<Cow<'a, [u8]>>,
    pub headers: Option<OwnedHeaders>,
}

pub struct MessageWriter {
    converters: Converters,
    /// For keys and for values.
    avro: [Option<AvroConverter>; 2],
}

impl MessageWriter {
    pub fn new(settings: &KafkaConfig) -> Result<Self> {
        let [key, value] = settings.avro.each_ref().map(|it| it.as_ref().map(AvroConverter::new).transpose());
        Ok(Self { converters: settings.converters, avro: [key?, value?] })
    }

    /// Tests the schema registries.
    pub fn check(&mut self) -> Result<()> {
        self.avro.iter_mut().flatten().try_for_each(AvroConverter::check)
    }

    /// Converts a record. It waits here for a registry that is away: starting over would send earlier records twice.
    pub fn write<'a>(
        &mut self,
        record: &Record<'a>,
        context: &SinkContext,
    ) -> std::result::Result<KafkaMessage<'a>, Unconverted> {
        let (mut retries, mut is_logged) = (REGISTRY_RETRIES, false);
        loop {
            match self.try_write(record) {
                Err(Unconverted::Schema(error)) if error.transient && !context.is_stopping() => {
                    if !std::mem::replace(&mut is_logged, true) {
                        warn!(hint = error.hint, "{}", error.message);
                    }
                    context.report_waiting(&error);
                    thread::sleep(retries.next_delay());
                }
                outcome => return outcome,
            }
        }
    }

    /// Converts a record with JSON in place of Avro, which may be what it was refused for.
    pub fn write_dead_letter<'a>(&self, record: &Record<'a>) -> KafkaMessage<'a> {
        let (key, value) = (self.converters.key_bytes(record), self.converters.value_bytes(record));
        KafkaMessage { key, value, headers: self.headers(record, vec![]) }
    }

    fn try_write<'a>(&mut self, record: &Record<'a>) -> std::result::Result<KafkaMessage<'a>, Unconverted> {
        let mut unavailable = Vec::new();
        let mut convert = |avro: &mut AvroConverter, json: Option<&str>| {
            json.map_or(Ok(None), |json| avro.convert(record, json, &mut unavailable))
                .map(|it| it.map(Cow::Owned))
        };
        let [key, value] = &mut self.avro;
        let key = key
            .as_mut()
            .map_or_else(|| Ok(self.converters.key_bytes(record)), |it| convert(it, record.key))?;
        let value = value
            .as_mut()
            .map_or_else(|| Ok(self.converters.value_bytes(record)), |it| convert(it, record.value))?;
        Ok(KafkaMessage { key, value, headers: self.headers(record, unavailable) })
    }

    fn headers(&self, record: &Record, mut unavailable: Vec<String>) -> Option<OwnedHeaders> {
        if record.headers.is_empty() && unavailable.is_empty() {
            return None;
        }
        let mut headers = OwnedHeaders::new_with_capacity(record.headers.len() + 1);
        for (key, value) in self.converters.header_bytes(record) {
            headers = headers.insert(Header { key, value: value.as_deref() });
        }
        if !unavailable.is_empty() {
            unavailable.sort();
            unavailable.dedup();
            let names = json::quoted(&unavailable.join(","));
            headers = headers
                .insert(Header { key: UNAVAILABLE_HEADER, value: Some(&*self.converters.header(&names)) });
        }
        Some(headers)
    }
}
