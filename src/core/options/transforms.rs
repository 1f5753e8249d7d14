//! The settings of transforms and predicates, under Kafka Connect's spelling or the short one.

use super::given::normalize;
use super::keywords::{
    DeleteHandling, InvalidOperation, MissingField, NameAdjustment, NullMembers, PayloadExpansion,
};
use super::pattern::{Pattern, Rewrite};
use super::reader::{OptionReader, OptionValue};
use crate::envelope;
use crate::error::{Code, Error, Result};

const MAX_STEPS: usize = 100;
const MAX_ADDED_FIELDS: usize = 100;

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
}

pub enum Predicate {
    TopicMatches(Pattern),
    HasHeader(String),
    IsTombstone,
    /// What `outbox.table` and `outbox.prefix` name.
    IsOutbox,
}

/// The settings of `ExtractNewRecordState`.
pub struct Flatten {
    pub deletes: DeleteHandling,
    pub fills_nullable: bool,
    pub route_by: Option<String>,
    pub fields: Vec<AddedField>,
    pub headers: Vec<AddedField>,
}

impl DeleteHandling {
    pub fn rewrites(self) -> bool {
        matches!(self, Self::Rewrite | Self::RewriteWithTombstone)
    }
}

pub struct AddedField {
    /// Such as `op` or `source.lsn`.
    pub path: String,
    pub name: String,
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

/// The options under one prefix.
struct Section<'r, 'a> {
    reader: &'r OptionReader<'a>,
    prefix: String,
}

impl<'a> Section<'_, 'a> {
    fn or(&self, setting: &str, default: &'a str) -> OptionValue<'a> {
        self.reader.or(&format!("{}.{setting}", self.prefix), default)
    }

    fn optional(&self, setting: &str) -> Option<OptionValue<'a>> {
        Some(self.or(setting, "")).filter(|value| !value.trimmed().is_empty())
    }

    fn required(&self, setting: &str) -> Result<OptionValue<'a>> {
        self.optional(setting).ok_or_else(|| {
            Error::option(
                format!("option \"{}.{setting}\" is missing", self.prefix),
                format!("\"{}\" needs it.", self.prefix),
            )
        })
    }

    fn text(&self, setting: &str, default: &'a str) -> String {
        self.or(setting, default).trimmed().to_owned()
    }

    fn rewrite(&self, regex: &OptionValue, replacement: &OptionValue) -> Result<Rewrite> {
        Rewrite::new(self.reader.pattern(&regex.name, regex.trimmed(), false)?, replacement.trimmed())
            .ok_or_else(|| {
                replacement
                    .invalid(format!("Each $ must name a group of \"{}\", as $1 or ${{name}}.", regex.name))
            })
    }

    /// The class's own name, without its package.
    fn class(&self) -> Result<(String, OptionValue<'a>)> {
        let class = self.required("type")?;
        // One version of each class is built in.
        self.optional("plugin.version");
        Ok((class.class_name(), class))
    }

    fn column(&self, setting: &str) -> Option<String> {
        self.optional(setting).map(|name| name.trimmed().to_owned())
    }

    fn refuse(&self, setting: &str, hint: &str) -> Result<()> {
        self.optional(setting).map_or(Ok(()), |given| {
            Err(Error::new(Code::NotSupported, format!("option \"{}\" is not supported", given.name), hint))
        })
    }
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
    let named_predicate = |alias: &str| predicate(&section(format!("predicates.{}", normalize(alias))));
    for alias in predicates.list() {
        named_predicate(alias)?;
    }

    reader.value("payload.expansion.mode").keyword::<PayloadExpansion>()?;

    let mut steps = Vec::new();
    for alias in aliases.list() {
        let settings = section(format!("transforms.{}", normalize(alias)));
        let applies_if = !settings.or("negate", "false").boolean()?;
        let predicate = match settings.optional("predicate") {
            Some(name) if predicates.list().any(|alias| normalize(alias) == normalize(name.text)) => {
                Some((named_predicate(name.text)?, applies_if))
            }
            Some(name) => return Err(name.invalid("Name one of those in the option \"predicates\".")),
            None => None,
        };
        steps.push(TransformStep { transform: transform(&settings)?, predicate });
    }
    if has_outbox {
        let transform = outbox(&section("outbox".into()), !reader.schemas, "optional_bytes")?;
        steps.push(TransformStep { transform, predicate: Some((Predicate::IsOutbox, true)) });
    }
    if reader.names_after("route.").next().is_some() {
        steps.push(TransformStep { transform: logical_router(&section("route".into()))?, predicate: None });
    }
    let has_settings = reader.names_after("flatten.").next().is_some();
    if reader.or("flatten", if has_settings { "true" } else { "false" }).boolean()? {
        steps.push(TransformStep {
            transform: flatten(&section("flatten".into()))?,
            predicate: Some((Predicate::IsOutbox, false)),
        });
    }
    Ok(steps)
}

fn transform(settings: &Section) -> Result<Transform> {
    let (name, class) = settings.class()?;
    match name.as_str() {
        "extractnewrecordstate" => flatten(settings),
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
        _ => Err(unsupported(
            &class,
            "ExtractNewRecordState, EventRouter, ByLogicalTableRouter, RegexRouter or Kafka's Filter",
        )),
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

fn bounded_list<'a>(value: &OptionValue<'a>) -> Result<impl Iterator<Item = &'a str> + use<'a>> {
    if value.list().count() > MAX_ADDED_FIELDS {
        return Err(value.invalid(format!("List at most {MAX_ADDED_FIELDS}.")));
    }
    Ok(value.list())
}

fn flatten(settings: &Section) -> Result<Transform> {
    let added = |setting: &str| -> Result<Vec<AddedField>> {
        let prefix = settings.text(&format!("{setting}.prefix"), "__");
        let value = settings.or(setting, "");
        let field = |entry: &str| {
            let (path, name) = entry
                .split_once(':')
                .map_or((entry, entry.replace('.', "_")), |(path, name)| (path, name.to_owned()));
            if !envelope::has_field(path.trim()) {
                return Err(value.invalid(format!(
                    "\"{path}\" is no field of the envelope, its source, its transaction or an image."
                )));
            }
            Ok(AddedField { path: path.trim().to_owned(), name: format!("{prefix}{}", name.trim()) })
        };
        bounded_list(&value)?.map(field).collect()
    };
    for old in ["drop.tombstones", "delete.handling.mode"] {
        settings.refuse(old, "Debezium has replaced it with delete.tombstone.handling.mode.")?;
    }
    settings.refuse("drop.fields.header.name", "Use after.image=changed or column.exclude.list.")?;
    for unused in ["drop.fields.from.key", "drop.fields.keep.schema.compatible"] {
        settings.or(unused, "false").boolean()?;
    }
    let deletes = settings.or("delete.tombstone.handling.mode", "tombstone").keyword::<DeleteHandling>()?;
    Ok(Transform::Flatten(Flatten {
        deletes,
        fills_nullable: settings.or("replace.null.with.default", "true").boolean()? && deletes.rewrites(),
        route_by: settings.column("route.by.field"),
        fields: added("add.fields")?,
        headers: added("add.headers")?,
    }))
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
        as_debezium: settings.reader.value("payload.expansion.mode").keyword::<PayloadExpansion>()?
            == PayloadExpansion::Debezium,
    };
    Ok(Transform::Outbox(Box::new(Outbox {
        id: settings.text("table.field.event.id", "id"),
        key: settings.text("table.field.event.key", "aggregateid"),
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
            .or("table.expand.json.payload", if expand { "true" } else { "false" })
            .boolean()?
            .then_some(expansion),
        timestamp: settings.column("table.field.event.timestamp"),
        schema_version: settings.column("table.field.event.schema.version"),
        tombstone_on_empty: settings.or("route.tombstone.on.empty.payload", "false").boolean()?,
        on_update: settings.or("table.op.invalid.behavior", "warn").keyword()?,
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
