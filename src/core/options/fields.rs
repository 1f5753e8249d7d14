//! The settings of Kafka's transforms of fields and headers.

use rustc_hash::{FxHashMap, FxHashSet};

use super::keywords::{FieldSyntax, HeaderOperation};
use super::reader::OptionValue;
use super::section::{Section, bounded_list};
use crate::error::Result;

const MAX_DELIMITER_BYTES: usize = 16;
const PACKAGE: &str = "org.apache.kafka.connect.transforms";

/// The half of a record that a transform works on.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Part {
    Key,
    Value,
}

pub struct FieldTransform {
    /// As in `transforms.mask`, for messages.
    pub name: String,
    pub part: Part,
    pub edit: FieldEdit,
}

pub enum FieldEdit {
    Mask {
        fields: FxHashSet<String>,
        replacement: Option<String>,
    },
    Replace(Replacements),
    /// `ValueToKey`.
    ToKey(Vec<String>),
    /// The path to the field.
    Extract(Vec<String>),
    Insert(Vec<InsertedField>),
    Hoist(String),
    /// Kafka's `Flatten`, with its delimiter.
    Unnest(String),
    /// `SetSchemaMetadata`.
    NameSchema {
        name: Option<String>,
        version: Option<u32>,
    },
    /// `HeaderFrom`: each field with its header.
    ToHeaders {
        pairs: Vec<(String, String)>,
        moves: bool,
    },
    InsertHeader {
        name: String,
        literal: String,
    },
    DropHeaders(FxHashSet<String>),
}

/// The settings of `ReplaceField`.
pub struct Replacements {
    /// Empty for all.
    pub include: FxHashSet<String>,
    pub exclude: FxHashSet<String>,
    pub renames: FxHashMap<String, String>,
}

pub struct InsertedField {
    pub name: String,
    pub is_required: bool,
    pub content: Inserted,
}

pub enum Inserted {
    Topic,
    Partition,
    Timestamp,
    Text(String),
}

impl Replacements {
    pub fn keeps(&self, field: &str) -> bool {
        !self.exclude.contains(field) && (self.include.is_empty() || self.include.contains(field))
    }
}

impl FieldTransform {
    /// Whether an envelope can come out without its `source`.
    pub fn may_drop_source(&self) -> bool {
        self.part == Part::Value
            && match &self.edit {
                FieldEdit::Replace(replacements) => !replacements.keeps("source"),
                FieldEdit::Extract(_) | FieldEdit::Unnest(_) | FieldEdit::ToHeaders { moves: true, .. } => {
                    true
                }
                _ => false,
            }
    }

    /// Reads a transform's settings. `None` for another class, such as a user's own of the same name.
    pub(super) fn read(settings: &Section, class: &OptionValue) -> Result<Option<Self>> {
        if class.trimmed().rsplit_once('.').is_some_and(|(package, _)| package != PACKAGE) {
            return Ok(None);
        }
        let class = class.class_name();
        let (class, part) = match class.split_once('$') {
            Some((class, "key")) => (class, Some(Part::Key)),
            Some((class, "value")) => (class, Some(Part::Value)),
            _ => (class.as_str(), None),
        };
        let text = |setting| settings.required(setting).map(|value| value.trimmed().to_owned());
        let edit = match (class, part) {
            ("maskfield", Some(_)) => FieldEdit::Mask {
                fields: names(&settings.required("fields")?),
                replacement: settings.column("replacement"),
            },
            ("replacefield", Some(_)) => FieldEdit::Replace(replacements(settings)?),
            ("valuetokey", None) => FieldEdit::ToKey(distinct(&settings.required("fields")?)?),
            ("extractfield", Some(_)) => FieldEdit::Extract(path(settings)?),
            ("insertfield", Some(_)) => FieldEdit::Insert(inserted_fields(settings)?),
            ("hoistfield", Some(_)) => FieldEdit::Hoist(text("field")?),
            ("flatten", Some(_)) => FieldEdit::Unnest(delimiter(settings)?),
            ("setschemametadata", Some(_)) => schema_metadata(settings)?,
            ("headerfrom", Some(_)) => header_from(settings)?,
            ("insertheader", None) => {
                FieldEdit::InsertHeader { name: text("header")?, literal: text("value.literal")? }
            }
            ("dropheaders", None) => FieldEdit::DropHeaders(names(&settings.required("headers")?)),
            _ => return Ok(None),
        };
        // A real NULL always stays.
        settings.or("replace.null.with.default", "true").boolean()?;
        Ok(Some(Self { name: settings.prefix.clone(), part: part.unwrap_or(Part::Value), edit }))
    }
}

fn names(list: &OptionValue) -> FxHashSet<String> {
    list.list().map(str::to_owned).collect()
}

fn distinct(list: &OptionValue) -> Result<Vec<String>> {
    let listed: Vec<_> = bounded_list(list)?.map(str::to_owned).collect();
    if listed.is_empty() || names(list).len() < listed.len() {
        return Err(list.invalid("List one or more names, each of them once."));
    }
    Ok(listed)
}

fn replacements(settings: &Section) -> Result<Replacements> {
    let renames = settings.or("renames", "");
    let pair = |entry: &str| match entry.split(':').map(str::trim).collect::<Vec<_>>()[..] {
        [old, new] if !old.is_empty() && !new.is_empty() => Ok((old.to_owned(), new.to_owned())),
        _ => Err(renames.invalid("Write each as old:new.")),
    };
    Ok(Replacements {
        include: names(&settings.renamed("whitelist", "include", "")),
        exclude: names(&settings.renamed("blacklist", "exclude", "")),
        renames: renames.list().map(pair).collect::<Result<_>>()?,
    })
}

/// Reads `field`. In the second syntax dots part its steps, except between backticks.
fn path(settings: &Section) -> Result<Vec<String>> {
    let field = settings.required("field")?;
    if settings.or("field.syntax.version", "V1").keyword::<FieldSyntax>()? == FieldSyntax::V1 {
        return Ok(vec![field.trimmed().to_owned()]);
    }
    let (mut steps, mut rest) = (Vec::new(), field.trimmed());
    while !rest.is_empty() {
        let split = match rest.strip_prefix('`') {
            Some(quoted) => quoted.split_once("`.").or_else(|| Some((quoted.strip_suffix('`')?, ""))),
            None => rest.split_once('.').or(Some((rest, ""))),
        };
        let (step, after) = split.ok_or_else(|| field.invalid("Close each backtick, as in after.`a.b`."))?;
        steps.push(step.to_owned());
        rest = after;
    }
    Ok(steps)
}

fn delimiter(settings: &Section) -> Result<String> {
    let value = settings.or("delimiter", ".");
    let delimiter = Some(value.trimmed().to_owned()).filter(|text| text.len() <= MAX_DELIMITER_BYTES);
    delimiter.ok_or_else(|| value.invalid(format!("Use at most {MAX_DELIMITER_BYTES} bytes.")))
}

fn inserted_fields(settings: &Section) -> Result<Vec<InsertedField>> {
    settings.refuse("offset.field", "Remove it. Only a record that is read from Kafka has an offset.")?;
    let text = match settings.optional("static.field") {
        Some(_) => settings.required("static.value")?.trimmed().to_owned(),
        None => settings.text("static.value", ""),
    };
    let contents = [
        ("topic.field", Inserted::Topic),
        ("partition.field", Inserted::Partition),
        ("timestamp.field", Inserted::Timestamp),
        ("static.field", Inserted::Text(text)),
    ];
    let field = |(setting, content)| {
        let name = settings.optional(setting)?.trimmed();
        let bare = name.strip_suffix(['!', '?']).unwrap_or(name);
        Some(InsertedField { name: bare.to_owned(), is_required: name.ends_with('!'), content })
    };
    let fields: Vec<_> = contents.into_iter().filter_map(field).collect();
    if fields.is_empty() {
        settings.required("static.field")?;
    }
    Ok(fields)
}

fn schema_metadata(settings: &Section) -> Result<FieldEdit> {
    let version = settings.optional("schema.version").map(|it| it.integer(i32::MAX as usize)).transpose()?;
    if version.is_none() {
        settings.required("schema.name")?;
    }
    Ok(FieldEdit::NameSchema { name: settings.column("schema.name"), version: version.map(|it| it as u32) })
}

fn header_from(settings: &Section) -> Result<FieldEdit> {
    let (fields, headers) = (distinct(&settings.required("fields")?)?, settings.required("headers")?);
    if headers.list().count() != fields.len() {
        return Err(headers.invalid("List one header for each of the fields."));
    }
    Ok(FieldEdit::ToHeaders {
        pairs: fields.into_iter().zip(headers.list().map(str::to_owned)).collect(),
        moves: settings.required("operation")?.keyword::<HeaderOperation>()? == HeaderOperation::Move,
    })
}
