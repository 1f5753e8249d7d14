//! One column's part of a plan.

use std::cell::OnceCell;

use super::declared;
use super::default::{self, Reading};
use super::hiding::ColumnNames;
use super::relation::cut_hex;
use crate::codec::{Codec, Mask, Scratch, Writer};
use crate::error::{Code, Error, Result, Written};
use crate::host::Host;
use crate::json;
use crate::model::{Column, Generated, Identity, Table};
use crate::options::{MAX_EVENT_BYTES, Settings, UnavailableMode, UnmatchedRules};
use crate::schema::{Kind, Schema};

const SHORT_LABEL: usize = 32;
/// The name, the field, the label and a parameter.
const NAME_COPIES: usize = 4;

/// A field's `"name":`, kept in a fixed-size array when it fits, since that copies without a call.
pub(crate) enum Label {
    Short([u8; SHORT_LABEL], u8),
    Long(Box<[u8]>),
}

impl Label {
    fn new(name: &str) -> Self {
        let text = json::rendered(|out| json::key(out, name)).into_bytes();
        let mut short = [0; SHORT_LABEL];
        match short.get_mut(..text.len()) {
            Some(start) => start.copy_from_slice(&text),
            None => return Self::Long(text.into()),
        }
        Self::Short(short, text.len() as u8)
    }

    #[inline(always)]
    pub fn write(&self, out: &mut Vec<u8>) {
        match self {
            Self::Short(bytes, len) => json::prefix(out, bytes, usize::from(*len)),
            Self::Long(bytes) => out.extend_from_slice(bytes),
        }
    }
}

pub(crate) struct Placeholder {
    pub json: String,
    /// Whether it fits the column's schema, as Debezium's own placeholders do.
    pub typed: bool,
}

pub struct ColumnPlan {
    pub name: String,
    /// The name in events.
    pub(crate) field: String,
    pub position: usize,
    /// Whether an old tuple holds this column.
    pub logged: bool,
    pub is_virtual: bool,
    pub(crate) label: Label,
    pub(crate) codec: Codec,
    pub(crate) mask: Option<Box<Mask>>,
    /// Under `record.relation`: whether its mask leaves a `bytea`, and not text.
    pub(super) is_cut_bytea: bool,
    /// Whether it has a mask that cannot apply to its type, and whether it is left out for that.
    pub is_unmasked: bool,
    pub is_withheld: bool,
    /// What the column's rule adds to its schema, even where the rule cannot change the type.
    parameters: Vec<(&'static str, String)>,
    pub(crate) missing: Option<Box<[u8]>>,
    pub(crate) not_null: bool,
    /// Whether every image has a value for it, so that its schema can say so.
    pub(crate) required: bool,
    /// Debezium's idea of the default, as JSON.
    pub(crate) default: Option<Box<str>>,
    /// What a filled before image has in its place, as JSON; `None` is null.
    pub(crate) fill: Option<Box<str>>,
    placeholder: OnceCell<Box<Placeholder>>,
}

/// Plans render a few values once, outside any event.
fn render(host: &dyn Host, write: impl FnOnce(&mut Writer) -> Written) -> Option<String> {
    let mut out = Vec::new();
    write(&mut Writer::new(&mut out, &mut Scratch::default(), host, MAX_EVENT_BYTES)).ok()?;
    String::from_utf8(out).ok()
}

/// Tells of a rule that cannot apply to its column's type.
fn report_unmasked(
    names: &ColumnNames,
    is_withheld: bool,
    settings: &Settings,
    host: &dyn Host,
) -> Result<()> {
    let refuses = !is_withheld && settings.unmatched_rules == UnmatchedRules::Error;
    let outcome = if is_withheld {
        "is left out"
    } else if refuses {
        "would be sent in full"
    } else {
        "is sent in full"
    };
    let error = Error::new(
        Code::NotSupported,
        format!("column {} {outcome}: its type cannot be masked, hashed or truncated", names.present[0]),
        "Leave it out with column.exclude.list.",
    );
    if refuses {
        return Err(error);
    }
    host.warn(&error);
    Ok(())
}

impl ColumnPlan {
    pub(super) fn new(
        column: &Column,
        table: &Table,
        names: &ColumnNames,
        is_listed: bool,
        settings: &Settings,
        host: &dyn Host,
    ) -> Result<Self> {
        let codec = Codec::choose(&column.data_type, &settings.modes);
        let default = column.default.as_ref().and_then(|default| default::read(default, &column.data_type));
        // A Connect struct cannot have a default.
        let default = match default.filter(|_| !matches!(codec.schema().kind, Kind::Struct(_))) {
            Some(Reading::Stored(value)) => render(host, |w| codec.write(w, &value)),
            Some(Reading::Text(text)) => (!codec.is_embedded()).then(|| json::quoted(&text)),
            Some(Reading::Call) => codec.function_default(),
            None => None,
        };
        let rule = names.rule(settings, host)?;
        let mask = rule.and_then(|rule| Mask::new(rule, &column.data_type, &codec, &settings.modes));
        let is_unmasked = is_listed && rule.is_some() && mask.is_none();
        let is_withheld = is_unmasked && names.is_strict(settings, host)?;
        if is_unmasked {
            report_unmasked(names, is_withheld, settings, host)?;
        }
        let cut = cut_hex(mask.as_ref(), &codec).filter(|_| settings.record_relation);
        let is_cut_bytea = cut.is_some();
        let is_text = settings.record_relation && (mask.is_none() || is_cut_bytea);
        let codec = if is_text { Codec::choose_text(&column.data_type, &settings.modes) } else { codec };
        let field = settings.naming.fields.field_name(&column.name);
        Ok(Self {
            name: column.name.clone(),
            position: column.position,
            logged: match &table.identity {
                Identity::Nothing => false,
                Identity::Columns(positions) => positions.contains(&column.position),
                Identity::Full => true,
            },
            is_virtual: column.generated == Generated::Virtual,
            label: Label::new(&field),
            field,
            parameters: declared::parameters(column, table, &names.present, rule, settings, host)?,
            codec,
            mask: cut.or(mask).map(Box::new),
            is_cut_bytea,
            is_unmasked,
            is_withheld,
            missing: table.layout[column.position].missing.as_deref().map(Box::from),
            not_null: column.not_null,
            required: false,
            default: default.filter(|json| json != "null").map(String::into_boxed_str),
            fill: None,
            placeholder: OnceCell::new(),
        })
    }

    /// Makes up what Debezium would: the default, else null, else a zero. A nullable column's default goes in
    /// after the mask.
    pub(super) fn make_fill(&mut self, settings: &Settings, host: &dyn Host) {
        let default = self.default.as_deref().map(str::to_owned);
        let fill = match self.mask.as_deref() {
            Some(Mask::Fixed(stars)) => Some(stars.clone()),
            _ if !self.not_null => default.filter(|_| settings.fills_nullable()),
            mask => {
                let json = default.unwrap_or_else(|| self.codec.zero());
                match mask {
                    Some(mask) => {
                        render(host, |w| mask.write_json(w, json.as_bytes(), self.codec.is_embedded()))
                    }
                    None => Some(json),
                }
            }
        };
        self.fill = fill.map(String::into_boxed_str);
    }

    pub(crate) fn placeholder(&self, settings: &Settings) -> &Placeholder {
        self.placeholder.get_or_init(|| {
            let typed = self
                .codec
                .typed_placeholder(&settings.placeholder)
                .filter(|_| settings.unavailable == UnavailableMode::Typed);
            Box::new(Placeholder {
                typed: typed.is_some(),
                json: typed.unwrap_or_else(|| json::quoted(&settings.placeholder)),
            })
        })
    }

    pub(crate) fn schema(&self, masked: bool) -> Schema {
        let required = if masked { self.required } else { self.not_null };
        let mut schema = self.codec.schema();
        schema.optional |= !required;
        schema.default = self.default.as_deref().map(str::to_owned);
        schema.parameters.extend(self.parameters.iter().filter(|_| masked).cloned());
        schema
    }

    /// Estimates the memory that it takes, without its codec's.
    pub(super) fn bytes(&self) -> usize {
        let texts = [self.default.as_deref(), self.fill.as_deref()].into_iter().flatten().map(str::len);
        let mask = match self.mask.as_deref() {
            Some(Mask::Fixed(stars)) => stars.len(),
            Some(Mask::Hash(hash, _)) => hash.salt.len(),
            _ => 0,
        };
        size_of::<Self>()
            + NAME_COPIES * self.field.len()
            + texts.sum::<usize>()
            + mask
            + self.missing.as_ref().map_or(0, |value| value.len())
    }

    pub(crate) fn is_string(&self) -> bool {
        self.codec.schema().kind == Kind::String
    }
}
