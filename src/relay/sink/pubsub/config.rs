//! Debezium Server's settings for Pub/Sub.

use crate::error::{Error, Result};
use crate::settings::Document;
use crate::sink::cloud::check_region;
use crate::sink::message::MessageLayout;
use crate::sink::registry::Common;

pub const PREFIX: &str = "sink.pubsub.";
pub const PROJECT: &str = "sink.pubsub.project.id";
const REGION: &str = "sink.pubsub.region";
const ADDRESS: &str = "sink.pubsub.address";
/// The starts of those that tune Java's client.
const TUNING: [&str; 7] =
    ["batch.", "flowcontrol.", "retry.", "wait.", "concurrency.", "compression.", "channel."];

#[derive(Clone)]
pub struct PubSubConfig {
    pub project: String,
    /// As host:port.
    pub address: String,
    /// Whether it is reached without TLS and without credentials.
    pub is_emulator: bool,
    pub layout: MessageLayout,
    pub ordering: Ordering,
}

/// Where a message's ordering key comes from.
#[derive(Clone)]
pub enum Ordering {
    None,
    ByKey,
    Fixed(String),
}

impl PubSubConfig {
    pub fn take(document: &mut Document, common: &Common) -> Result<Self> {
        let variable = |name| common.provider.variable(name).filter(|text| !text.is_empty());
        let project = document.text(PROJECT)?.or_else(|| variable("GOOGLE_CLOUD_PROJECT"));
        let project = project.map_or_else(|| document.required(PROJECT), Ok)?;
        let emulator = document.text(ADDRESS)?.or_else(|| variable("PUBSUB_EMULATOR_HOST"));
        let is_host_and_port = |text: &str| {
            text.rsplit_once(':')
                .is_some_and(|(host, port)| !host.contains(['/', '@']) && port.parse::<u16>().is_ok())
        };
        if emulator.as_deref().is_some_and(|address| !is_host_and_port(address)) {
            return Err(Error::fatal(format!("\"{ADDRESS}\" must be an emulator's host and port"))
                .hint("Give one such as localhost:8085. For Pub/Sub itself leave it out."));
        }
        let region = document.text(REGION)?;
        check_region(REGION, region.as_deref(), "europe-west1")?;
        let service = format!("{}pubsub.googleapis.com:443", region.map(|it| it + "-").unwrap_or_default());
        let ordering = match (
            document.boolean("sink.pubsub.ordering.enabled")?,
            document.text("sink.pubsub.ordering.key")?,
        ) {
            (Some(false), _) => Ordering::None,
            (_, fixed) => fixed.map_or(Ordering::ByKey, Ordering::Fixed),
        };
        let layout = MessageLayout::take(document, "sink.pubsub.null.key", common.converters)?;
        // As in Debezium Server.
        document.add("tombstones.on.delete", false);
        TUNING.iter().for_each(|start| document.ignore_prefixed(&format!("{PREFIX}{start}")));
        document.refuse_prefixed(PREFIX)?;
        Ok(Self {
            project,
            is_emulator: emulator.is_some(),
            address: emulator.unwrap_or(service),
            layout,
            ordering,
        })
    }
}
