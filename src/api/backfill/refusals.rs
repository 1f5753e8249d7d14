//! Why a backfill does not start, does not go on, or may not be enough.

use wal2cdc_core::Error;
use wal2cdc_core::error::Code;
use wal2cdc_core::model::TableName;

use super::load::Load;
use super::tables::{self, Member};
use crate::pg::catalog;
use crate::pg::fmgr::spi;

pub fn not_captured(feed: &str, table: u32) -> Error {
    if catalog::names::quoted_name(table).is_none() {
        return Error::option(
            format!("cannot backfill the table with OID {table}: it was dropped"),
            "If another table has taken its name, call again.",
        );
    }
    Error::option(
        format!("feed \"{feed}\" does not capture table {}", catalog::names::shown_name(table)),
        "A backfill takes the logged tables and partitions that pass the feed's filters and transforms; \
         see wal2cdc.feeds. Load a materialized view with wal2cdc.snapshot().",
    )
}

pub fn nothing_to_send(feed: &str, captured: &[Member]) -> Error {
    let (what, hint) = match captured {
        [] => ("no table", "See wal2cdc.check()."),
        _ => (
            "only outbox tables",
            "Their old messages would go out as new ones. To send them, name the table.",
        ),
    };
    Error::new(Code::NotInRequiredState, format!("feed \"{feed}\" captures {what}"), hint)
}

/// The error for the members that have no key, if there are any.
pub fn keyless<'a>(members: impl Iterator<Item = &'a Member>) -> Option<Error> {
    let names: Vec<_> =
        members.filter(|member| member.basis.is_none()).map(|member| member.own_name.quoted()).collect();
    let message = match &names[..] {
        [] => return None,
        [name] => format!("cannot backfill table {name}: it has no primary key"),
        _ => format!("cannot backfill tables {}: they have no primary key", names.join(", ")),
    };
    Some(Error::new(
        Code::NotInRequiredState,
        message,
        "Without one, a consumer could not tell a row's r event from its live changes. Add a primary key, or a unique \
         index on columns whose NOT NULL is validated. Or pass skip_keyless => true to send the other tables, and load \
         these with wal2cdc.snapshot().",
    ))
}

/// The error for a load that has no member left.
pub fn overtaken(feed: &str, load: &Load) -> Error {
    let mut name = &load.top_name;
    let mut fate = match (tables::name_of(load.top), tables::name_of(load.root)) {
        (None, _) => "was dropped".to_owned(),
        (_, Some(now)) if now != load.name => {
            name = &load.name;
            format!("was renamed to {}", now.quoted())
        }
        _ if tables::is_unlogged(load.top) => "was made unlogged".to_owned(),
        _ => "left the feed's options or publications, or was attached or detached,".to_owned(),
    };
    let successor = "SELECT to_regclass($1)::oid NOT IN ($2, $3)";
    if spi::scalar(successor, &[&name.quoted(), &load.top, &load.root]) == Some(true) {
        fate.push_str(", and replaced by another of its name,");
    }
    Error::new(
        Code::NotInRequiredState,
        format!("table {} {fate} during the backfill of feed \"{feed}\"", name.quoted()),
        "Not all of its rows were sent. The same call goes on with the tables that the feed captures now.",
    )
}

pub fn keeps_changing(name: &TableName) -> Error {
    Error::new(
        Code::SerializationFailure,
        format!("table {} keeps changing during its backfill", name.quoted()),
        "It starts over when it is truncated or rewritten, or when its key, partitions or publications change. \
         Call again when that has stopped, or name its partitions one by one.",
    )
}

pub fn new_options(feed: &str, name: &TableName) -> Error {
    Error::new(
        Code::NotInRequiredState,
        format!("the options of feed \"{feed}\" changed during the backfill of table {}", name.quoted()),
        "Its first rows were sent under the earlier ones. If the change concerns this table, backfill it again.",
    )
}

pub fn called_off(feed: &str) -> Error {
    Error::new(
        Code::NotInRequiredState,
        format!("the backfill of feed \"{feed}\" was called off"),
        "Another session dropped the feed, made its slot again or started the table over. \
         See the views wal2cdc.feeds and wal2cdc.backfills.",
    )
}
