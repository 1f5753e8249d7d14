//! The settings of `ExtractNewRecordState`, with those of earlier releases.

use super::keywords::{DeleteHandling, OlderDeleteHandling};
use super::older::obeyed;
use super::reader::OptionValue;
use super::section::{Section, bounded_list};
use crate::envelope;
use crate::error::Result;

const OPERATION_HEADER: &str = "__debezium-operation";

pub struct Flatten {
    pub deletes: DeleteHandling,
    /// Whether the tombstone that follows a delete is sent.
    pub keeps_tombstones: bool,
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

impl AddedField {
    fn new(list: &OptionValue, path: &str, name: String) -> Result<Self> {
        if !envelope::has_field(path) {
            return Err(list.invalid(format!(
                "\"{path}\" is no field of the envelope, its source, its transaction or an image."
            )));
        }
        Ok(Self { path: path.to_owned(), name })
    }
}

/// `is_older` holds for the class's name before Debezium 0.10, which brings that release's defaults.
pub(super) fn read(settings: &Section, mut is_older: bool) -> Result<Flatten> {
    let added = |setting: &str| -> Result<Vec<AddedField>> {
        let prefix = settings.text(&format!("{setting}.prefix"), "__");
        let value = settings.or(setting, "");
        let field = |entry: &str| {
            let (path, name) = entry
                .split_once(':')
                .map_or((entry, entry.replace('.', "_")), |(path, name)| (path, name.to_owned()));
            AddedField::new(&value, path.trim(), format!("{prefix}{}", name.trim()))
        };
        settings.reader.lenient(|| bounded_list(&settings.or(setting, ""))?.map(field).collect())
    };
    let (mut fields, mut headers) = (added("add.fields")?, added("add.headers")?);
    // These two add to their successors, as they did in the releases that had both.
    if let Some(list) = settings.optional("add.source.fields") {
        for name in bounded_list(&list)? {
            fields.push(AddedField::new(&list, &format!("source.{name}"), format!("__{name}"))?);
        }
        settings.reader.notice(obeyed(&list.name, "add.fields"));
        is_older = true;
    }
    if let Some(flag) = settings.optional("operation.header") {
        headers
            .extend(flag.boolean()?.then(|| AddedField { path: "op".into(), name: OPERATION_HEADER.into() }));
        settings.reader.notice(obeyed(&flag.name, "add.headers"));
        is_older = true;
    }
    let hint = "Use after.image=changed or column.exclude.list.";
    settings.reader.lenient(|| settings.refuse("drop.fields.header.name", hint))?;
    for unused in ["drop.fields.from.key", "drop.fields.keep.schema.compatible"] {
        settings.or(unused, "false").boolean()?;
    }
    let (deletes, keeps_tombstones) = settings.reader.lenient(|| delete_handling(settings, is_older))?;
    Ok(Flatten {
        deletes,
        keeps_tombstones,
        fills_nullable: settings.or("replace.null.with.default", "true").boolean()? && deletes.rewrites(),
        route_by: settings.column("route.by.field"),
        fields,
        headers,
    })
}

/// Reads what becomes of a delete, and whether its tombstone is kept. The older settings drop both unless they say
/// otherwise.
fn delete_handling(settings: &Section, is_older: bool) -> Result<(DeleteHandling, bool)> {
    const PRESENT: &str = "delete.tombstone.handling.mode";
    let older =
        ["delete.handling.mode", "drop.deletes", "drop.tombstones"].map(|name| settings.older(name, PRESENT));
    if settings.optional(PRESENT).is_some() || (!is_older && older.iter().all(Option::is_none)) {
        let deletes = settings.or(PRESENT, "tombstone").keyword()?;
        return Ok((deletes, deletes == DeleteHandling::RewriteWithTombstone));
    }
    let [mode, drops_deletes, drops_tombstones] = older;
    let drops = |flag: Option<OptionValue>| flag.map_or(Ok(true), |flag| flag.boolean());
    let deletes = match mode.map(|mode| mode.keyword()).transpose()? {
        Some(OlderDeleteHandling::Rewrite) => DeleteHandling::Rewrite,
        Some(OlderDeleteHandling::Drop) => DeleteHandling::Drop,
        None if drops(drops_deletes)? => DeleteHandling::Drop,
        Some(OlderDeleteHandling::None) | None => DeleteHandling::Tombstone,
    };
    Ok((deletes, !drops(drops_tombstones)?))
}
