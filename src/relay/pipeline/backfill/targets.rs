//! Finds the tables that a request names, and groups them by the name that their events carry.

use std::collections::{BTreeSet, HashMap, HashSet};

use wal2cdc_core::model::TableName;
use wal2cdc_core::transform::Delivery;

use super::catalog::{lineage, relations};
use super::survey::TableListing;
use crate::error::{Error, Result};
use crate::postgres::Connection;
use crate::source::tables::CapturedTable;

/// All that is sent under one name: a table, or partitions of one. It has one pair of markers.
#[derive(Clone)]
pub struct Load {
    pub name: TableName,
    pub members: Vec<CapturedTable>,
    /// Whether no other table's events carry the name.
    pub is_whole: bool,
}

impl Load {
    /// Finds the table above the members whose name their events carry. `None` for a table that is sent by itself.
    pub fn root(&self, listing: &TableListing) -> Option<u32> {
        let member = self.members.iter().find(|member| member.name != self.name)?;
        let has_name =
            |oid: &u32| listing.relations.get(oid).is_some_and(|relation| relation.name == self.name);
        lineage(&listing.relations, member.oid).find(has_name)
    }

    /// Lists the members that have another fingerprint than in an earlier listing of the load.
    pub fn changed_since(&self, earlier: &Self) -> impl Iterator<Item = &CapturedTable> {
        let then: HashMap<_, _> =
            earlier.members.iter().map(|member| (member.oid, member.fingerprint)).collect();
        self.members
            .iter()
            .filter(move |member| then.get(&member.oid).is_some_and(|then| *then != member.fingerprint))
    }
}

/// Finds the tables that some words name.
pub fn resolve(listing: &TableListing, words: &[String]) -> Result<BTreeSet<u32>> {
    let sent = listing.captured.iter().filter(|table| table.delivery != Delivery::Dropped);
    let captured: HashSet<_> = sent.flat_map(|table| named_by(listing, table)).collect();
    let mut named = BTreeSet::new();
    for word in words {
        let is_list = word.contains(',') && matches(listing, word).is_empty();
        for name in if is_list { word.split(',').collect() } else { vec![word.as_str()] } {
            if !is_list || !name.trim().is_empty() {
                named.insert(find(listing, &captured, name)?);
            }
        }
    }
    Ok(named)
}

/// Finds those of the captured tables that hold the rows of the tables that some words name.
pub fn find_tables(
    connection: &mut Connection,
    captured: Vec<CapturedTable>,
    words: &[String],
) -> Result<Vec<u32>> {
    let listing = TableListing { relations: relations(connection)?, captured, ..TableListing::default() };
    let loads = loads(&listing, Some(&resolve(&listing, words)?));
    Ok(loads.iter().flat_map(|load| &load.members).map(|member| member.oid).collect())
}

/// Gives the tables whose names stand for a table's rows: its own, and those above a partition or a child that is
/// sent under their name.
pub fn named_by(listing: &TableListing, table: &CapturedTable) -> impl Iterator<Item = u32> {
    let is_partition = listing.relations.get(&table.oid).is_some_and(|relation| relation.is_partition);
    let levels = if is_partition || table.name != table.event_name { usize::MAX } else { 1 };
    lineage(&listing.relations, table.oid).take(levels)
}

fn find(listing: &TableListing, captured: &HashSet<u32>, word: &str) -> Result<u32> {
    let name = |oid: &u32| listing.relations[oid].name.quoted();
    let (mut found, others): (Vec<_>, Vec<_>) =
        matches(listing, word).into_iter().partition(|oid| captured.contains(oid));
    if found.iter().any(|oid| listing.relations[oid].is_on_search_path) {
        found.retain(|oid| listing.relations[oid].is_on_search_path);
    }
    match (&found[..], others.first()) {
        ([only], _) => Ok(*only),
        ([], Some(other)) => {
            Err(Error::fatal(format!("the relay does not capture the table {}", name(other))).hint(
                "Its filters, transforms or publication leave it out, or it is unlogged or has no partition. \
             After a change to CONFIG.json, restart the relay.",
            ))
        }
        ([], None) => {
            let distance = |oid: &&u32| {
                let known = &listing.relations[*oid].name;
                strsim::damerau_levenshtein(
                    word,
                    &if word.contains('.') { known.to_string() } else { known.table.clone() },
                )
            };
            let nearest =
                captured.iter().filter(|oid| distance(oid) <= 3).min_by_key(|oid| (distance(oid), **oid));
            let hint = nearest
                .map_or("Name it as schema.table.".into(), |oid| format!("Did you mean {}?", name(oid)));
            Err(Error::fatal(format!("there is no table \"{word}\"")).hint(hint))
        }
        (several, _) => {
            let names: Vec<_> = several.iter().take(10).map(name).collect();
            Err(Error::fatal(format!("\"{word}\" could be {}", names.join(" or ")))
                .hint("Name it as schema.table."))
        }
    }
}

/// Gives the tables with exactly this name, or else those that SQL would take it for, or else those in another case.
fn matches(listing: &TableListing, word: &str) -> Vec<u32> {
    let (word, parts) = (word.trim(), identifiers(word.trim()));
    let lower = word.to_lowercase();
    let is_spelt = |text: &str, schema: &str, table: &str| {
        text == table || text.strip_prefix(schema).and_then(|rest| rest.strip_prefix('.')) == Some(table)
    };
    let tests: [&dyn Fn(&TableName) -> bool; 3] = [
        &|name| is_spelt(word, &name.schema, &name.table),
        &|name| match &parts[..] {
            [table] => *table == name.table,
            [schema, table] => *schema == name.schema && *table == name.table,
            _ => false,
        },
        &|name| is_spelt(&lower, &name.schema.to_lowercase(), &name.table.to_lowercase()),
    ];
    let passing = |test: &dyn Fn(&TableName) -> bool| -> Vec<u32> {
        listing.relations.iter().filter(|(_, relation)| test(&relation.name)).map(|(oid, _)| *oid).collect()
    };
    tests.into_iter().map(passing).find(|found| !found.is_empty()).unwrap_or_default()
}

/// Splits a name at its dots, and folds what is not in quotes.
fn identifiers(name: &str) -> Vec<String> {
    let (mut parts, mut part, mut is_quoted) = (Vec::new(), String::new(), false);
    let mut letters = name.chars().peekable();
    while let Some(letter) = letters.next() {
        match letter {
            '"' if is_quoted && letters.next_if_eq(&'"').is_some() => part.push('"'),
            '"' => is_quoted = !is_quoted,
            '.' if !is_quoted => parts.push(std::mem::take(&mut part)),
            _ => part.push(if is_quoted { letter } else { letter.to_ascii_lowercase() }),
        }
    }
    parts.push(part);
    parts
}

/// Gives the loads for some tables, or for all but the outboxes, in the order of a snapshot.
pub fn loads(listing: &TableListing, named: Option<&BTreeSet<u32>>) -> Vec<Load> {
    let (mut loads, mut places) = (Vec::new(), HashMap::new());
    for table in listing.captured.iter().filter(|table| table.delivery != Delivery::Dropped) {
        let place = *places.entry(table.event_name.quoted()).or_insert_with(|| {
            loads.push(Load { name: table.event_name.clone(), members: Vec::new(), is_whole: true });
            loads.len() - 1
        });
        let is_named = |named: &BTreeSet<u32>| named_by(listing, table).any(|oid| named.contains(&oid));
        if named.map_or(table.delivery == Delivery::Rows, is_named) {
            loads[place].members.push(table.clone());
        } else {
            loads[place].is_whole = false;
        }
    }
    loads.retain(|load| !load.members.is_empty());
    loads
}

/// Gives what has become of a load among those of a new listing. Partitions may come and go, but not the table.
pub fn follow(listing: &TableListing, earlier: &Load, now: Option<Load>) -> Result<Load> {
    let is_kept = |load: &Load| {
        let kept: HashSet<_> = load.members.iter().map(|member| member.oid).collect();
        earlier.members.iter().any(|member| kept.contains(&member.oid))
    };
    now.filter(is_kept).ok_or_else(|| {
        let member = &earlier.members[0];
        let is_name_taken =
            listing.relations.iter().any(|(oid, other)| *oid != member.oid && other.name == member.name);
        let fate = match listing.relations.get(&member.oid) {
            _ if is_name_taken => "was replaced by another".into(),
            None => "was dropped".into(),
            Some(relation) if relation.name != member.name => {
                format!("was renamed to {}", relation.name.quoted())
            }
            Some(_) => format!("ceased to be captured as {}", earlier.name.quoted()),
        };
        Error::fatal(format!("the table {} {fate} during the backfill", member.name.quoted()))
            .hint("Run the command again, for the tables that the relay captures now.")
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pipeline::backfill::catalog::UserTable;

    /// The tables are numbered from 1. Those of the schema `other` are not captured.
    fn listing(names: &[(&str, &str)]) -> TableListing {
        let mut listing = TableListing::default();
        for (oid, (schema, table)) in (1..).zip(names) {
            let name = TableName { schema: schema.to_string(), table: table.to_string() };
            let relation = UserTable {
                name: name.clone(),
                is_on_search_path: *schema == "public",
                ..UserTable::default()
            };
            listing.relations.insert(oid, relation);
            listing.captured.extend((*schema != "other").then(|| CapturedTable {
                oid,
                event_name: name.clone(),
                name,
                is_in_snapshot: true,
                delivery: Delivery::Rows,
                hidden_columns: Vec::new(),
                key_fault: None,
                has_partial_moves: false,
                fingerprint: 0,
                relation: None,
                coverage: Vec::new(),
            }));
        }
        listing
    }

    #[test]
    fn names_work_as_people_type_them() {
        let listing = listing(&[
            ("public", "orders"),
            ("a", "orders"),
            ("public", "Order Items"),
            ("a", "x.\"y"),
            ("a", "users"),
            ("b", "users"),
            ("other", "logs"),
            ("public", "Orders"),
        ]);
        let found = |word: &str| {
            resolve(&listing, &[word.into()]).map(Vec::from_iter).map_err(|error| error.to_string())
        };
        for (word, oids) in [
            ("orders", &[1][..]),
            ("PUBLIC.ORDERS", &[1]),
            ("Orders", &[8]),
            ("a.orders, b.users,", &[2, 6]),
            ("public.\"Order Items\"", &[3]),
            ("public.order items", &[3]),
            ("a.\"x.\"\"y\"", &[4]),
            ("a.x.\"y", &[4]),
        ] {
            assert_eq!(found(word).as_deref(), Ok(oids), "{word}");
        }
        for (word, said) in [
            ("users", "could be a.users or b.users"),
            ("logs", "does not capture the table other.logs"),
            ("ordrs", "Did you mean public.orders?"),
            ("", "there is no table"),
        ] {
            assert!(found(word).unwrap_err().contains(said), "{word}");
        }
    }
}
