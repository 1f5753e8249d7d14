//! The settings of transforms and predicates, under Kafka Connect's spelling or the short one.

use super::fields::FieldTransform;
use super::flatten::{self, Flatten};
use super::given::normalize;
use super::keywords::{InvalidOperation, MissingField, NameAdjustment, NullMembers, PayloadExpansion};
use super::pattern::{Pattern, Rewrite};
use super::reader::{OptionReader, OptionValue};
use super::section::{Section, bounded_list};
use crate::error::{Code, Error, Result};

const MAX_STEPS: usize = 100;

pub struct TransformStep {
    pub transform: Transform,
    /// With the result that applies the transform.
    pub predicate: Option<(Predicate, bool)>,
}

pub enum Transform {
    Flatten(Flatten),
    Outbox(Box<Outbox>),
    Route(Box<Router>),
    /// Kafka's `Filter`.
    Drop,
    Fields(FieldTransform),
}

impl Transform {
    /// Whether an envelope can come out without its `source`.
    pub fn may_drop_source(&self) -> bool {
        match self {
            Self::Flatten(_) | Self::Outbox(_) => true,
            Self::Route(_) | Self::Drop => false,
            Self::Fields(fields) => fields.may_drop_source(),
        }
    }
}

pub enum Predicate {
    TopicMatches(Pattern),
    HasHeader(String),
    IsTombstone,
    /// What `outbox.table` and `outbox.prefix` name.
    IsOutbox,
}

/// The settings of `EventRouter`. The strings are column names.
pub struct Outbox {
    pub id: String,
    pub key: String,
    pub payload: String,
    pub route_by: String,
    pub topic: Rewrite,
    pub placements: Vec<Placement>,
    pub placements_required: bool,
    pub expansion: Option<Expansion>,
    pub timestamp: Option<String>,
    pub schema_version: Option<String>,
    pub tombstone_on_empty: bool,
    pub on_update: InvalidOperation,
}

/// How an outbox's payload is nested in its record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Expansion {
    pub keep_null_members: bool,
    /// Empty arrays go, and a payload that is a scalar or has an array of mixed numbers is not expanded.
    pub as_debezium: bool,
}

pub struct Placement {
    pub column: String,
    pub place: Place,
    pub name: String,
}

#[derive(Clone, Copy)]
pub enum Place {
    Header,
    Envelope,
    Partition,
}

/// The settings of `ByLogicalTableRouter`, or without a key field of Kafka's `RegexRouter`.
pub struct Router {
    pub topic: Rewrite,
    /// How the new topic becomes the names of schemas, if it does.
    pub schema_names: Option<NameAdjustment>,
    pub key_field: Option<String>,
    pub key_value: Option<Rewrite>,
}

fn unsupported(class: &OptionValue, choices: &str) -> Error {
    let message = format!("option \"{}\" names {}, which is not supported", class.name, class.trimmed());
    Error::new(Code::NotSupported, message, format!("Use {choices}."))
}

/// The list in `transforms`, then the short spellings: outbox, route, flatten.
pub(super) fn read(reader: &OptionReader, has_outbox: bool) -> Result<Vec<TransformStep>> {
    let section = |prefix: String| Section { reader, prefix };
    let [aliases, predicates] = ["transforms", "predicates"].map(|name| reader.value(name));
    if let Some(long) = [&aliases, &predicates].into_iter().find(|list| list.list().count() > MAX_STEPS) {
        return Err(long.invalid(format!("List at most {MAX_STEPS}.")));
    }
    let named_predicate = |alias: &str| section(format!("predicates.{}", normalize(alias))).read(predicate);
    for alias in predicates.list() {
        named_predicate(alias);
    }

    reader.keyword::<PayloadExpansion>("payload.expansion.mode")?;

    let mut steps = Vec::new();
    let mut add = |transform: Option<Transform>, predicate| {
        steps.extend(transform.map(|transform| TransformStep { transform, predicate }));
    };
    for alias in aliases.list() {
        let settings = section(format!("transforms.{}", normalize(alias)));
        let applies_if = !reader.lenient(|| settings.or("negate", "false").boolean())?;
        let predicate = reader.lenient(|| match settings.optional("predicate") {
            Some(name) if predicates.list().any(|alias| normalize(alias) == normalize(name.text)) => {
                Ok(named_predicate(name.text))
            }
            Some(name) => Err(name.invalid("Name one of those in the option \"predicates\".")),
            None => Ok(None),
        })?;
        add(settings.read(transform), predicate.map(|predicate| (predicate, applies_if)));
    }
    if has_outbox {
        let read = |settings: &Section| outbox(settings, !reader.schemas, "optional_bytes");
        add(section("outbox".into()).read(read), Some((Predicate::IsOutbox, true)));
    }
    if reader.names_after("route.").next().is_some() {
        add(section("route".into()).read(logical_router), None);
    }
    let has_settings = reader.names_after("flatten.").next().is_some();
    if reader.lenient(|| reader.or("flatten", if has_settings { "true" } else { "false" }).boolean())? {
        add(
            section("flatten".into()).read(|it| flatten::read(it, false).map(Transform::Flatten)),
            Some((Predicate::IsOutbox, false)),
        );
    }
    Ok(steps)
}

fn transform(settings: &Section) -> Result<Transform> {
    let (name, class) = settings.class()?;
    match name.as_str() {
        "extractnewrecordstate" => flatten::read(settings, false).map(Transform::Flatten),
        "unwrapfromenvelope" => {
            settings.reader.notice(format!(
                "option \"{}\" names UnwrapFromEnvelope, which keeps its meaning; ExtractNewRecordState replaces it",
                class.name
            ));
            flatten::read(settings, true).map(Transform::Flatten)
        }
        "eventrouter" => outbox(settings, false, "ignore"),
        "bylogicaltablerouter" | "tologicaltopicrouter" => logical_router(settings),
        "regexrouter" => {
            let topic = settings.rewrite(&settings.required("regex")?, &settings.required("replacement")?)?;
            Ok(Transform::Route(Box::new(Router {
                topic,
                schema_names: None,
                key_field: None,
                key_value: None,
            })))
        }
        "filter" if !normalize(class.text).starts_with("io.debezium") => Ok(Transform::Drop),
        _ => FieldTransform::read(settings, &class)?.map(Transform::Fields).ok_or_else(|| {
            unsupported(
                &class,
                "ExtractNewRecordState, EventRouter, ByLogicalTableRouter, or Kafka's RegexRouter, Filter, ValueToKey, \
                 InsertHeader or DropHeaders, or with $Key or $Value its MaskField, ReplaceField, ExtractField, \
                 InsertField, HoistField, Flatten, HeaderFrom or SetSchemaMetadata",
            )
        }),
    }
}

fn predicate(settings: &Section) -> Result<Predicate> {
    let (name, class) = settings.class()?;
    match name.as_str() {
        "topicnamematches" => {
            let pattern = settings.required("pattern")?;
            settings.reader.pattern(&pattern.name, pattern.trimmed(), false).map(Predicate::TopicMatches)
        }
        "hasheaderkey" => Ok(Predicate::HasHeader(settings.required("name")?.trimmed().to_owned())),
        "recordistombstone" => Ok(Predicate::IsTombstone),
        _ => Err(unsupported(&class, "TopicNameMatches, HasHeaderKey or RecordIsTombstone")),
    }
}

fn outbox(settings: &Section, expand: bool, null_members: &'static str) -> Result<Transform> {
    let list = settings.or("table.fields.additional.placement", "");
    let placement = |entry: &str| {
        let parts: Vec<_> = entry.split(':').map(str::trim).collect();
        let place = match parts.get(1).filter(|_| parts.len() <= 3).map(|place| normalize(place)).as_deref() {
            Some("header") => Place::Header,
            Some("envelope") => Place::Envelope,
            Some("partition") => Place::Partition,
            _ => {
                return Err(list.invalid(
                    "Write each as column:header, column:envelope or column:partition, with :name after it to rename it.",
                ));
            }
        };
        Ok(Placement {
            column: parts[0].to_owned(),
            place,
            name: parts.get(2).unwrap_or(&parts[0]).to_string(),
        })
    };
    // Debezium reads no type, and traces only with OpenTelemetry in its worker.
    for unused in [
        "table.field.event.type",
        "tracing.span.context.field",
        "tracing.operation.name",
        "tracing.with.context.field.only",
    ] {
        settings.optional(unused);
    }
    let missing = settings.or("table.field.additional.missing", "error").keyword::<MissingField>()?;
    let expansion = Expansion {
        keep_null_members: settings
            .or("table.json.payload.null.behavior", null_members)
            .keyword::<NullMembers>()?
            == NullMembers::OptionalBytes,
        as_debezium: settings.reader.keyword::<PayloadExpansion>("payload.expansion.mode")?
            == PayloadExpansion::Debezium,
    };
    Ok(Transform::Outbox(Box::new(Outbox {
        id: settings.text("table.field.event.id", "id"),
        key: settings
            .renamed("table.field.event.payload.id", "table.field.event.key", "aggregateid")
            .trimmed()
            .into(),
        payload: settings.text("table.field.event.payload", "payload"),
        route_by: settings.text("route.by.field", "aggregatetype"),
        topic: settings.rewrite(
            &settings.or("route.topic.regex", "(?<routedByValue>.*)"),
            &settings.or("route.topic.replacement", "outbox.event.${routedByValue}"),
        )?,
        placements: bounded_list(&list)?.map(placement).collect::<Result<_>>()?,
        placements_required: settings.or("table.fields.additional.error.on.missing", "true").boolean()?
            && missing == MissingField::Error,
        expansion: settings
            .renamed(
                "debezium.expand.json.payload",
                "table.expand.json.payload",
                if expand { "true" } else { "false" },
            )
            .boolean()?
            .then_some(expansion),
        timestamp: settings.column("table.field.event.timestamp"),
        schema_version: settings.column("table.field.event.schema.version"),
        tombstone_on_empty: settings.or("route.tombstone.on.empty.payload", "false").boolean()?,
        on_update: settings
            .renamed("debezium.op.invalid.behavior", "table.op.invalid.behavior", "warn")
            .keyword()?,
    })))
}

fn logical_router(settings: &Section) -> Result<Transform> {
    let key_field = settings.text("key.field.name", "__dbz__physicalTableIdentifier");
    let key_value = match settings.optional("key.field.regex") {
        Some(regex) => Some(settings.rewrite(&regex, &settings.required("key.field.replacement")?)?),
        None => settings.optional("key.field.replacement").and(None),
    };
    settings.or("logical.table.cache.size", "0").integer(i32::MAX as usize)?;
    Ok(Transform::Route(Box::new(Router {
        topic: settings
            .rewrite(&settings.required("topic.regex")?, &settings.required("topic.replacement")?)?,
        schema_names: Some(settings.or("schema.name.adjustment.mode", "none").keyword()?),
        key_field: settings.or("key.enforce.uniqueness", "true").boolean()?.then_some(key_field),
        key_value,
    })))
}
