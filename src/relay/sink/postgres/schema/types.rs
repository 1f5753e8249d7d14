//! Makes and alters the enums, domains, composites and ranges that the copy's tables need.

use std::collections::BTreeSet;

use postgres_protocol::escape::{escape_identifier as quoted, escape_literal};
use tracing::info;

use super::super::session::{CopySession, connect};
use super::super::state::State;
use super::super::{Ddl, PostgresConfig};
use super::locks::{PATIENCE, in_use, lock_timeout};
use super::names::spare_name;
use super::statement::{explain, refuse_needed};
use super::{Statement, list, run};
use crate::error::{Error, Result};
use crate::postgres::Connection;
use crate::source::definitions::{TypeDefinition, TypeKind, Types};

type Labels = [(u32, String)];
type Fields = [(i16, String, String)];

fn sql_name(definition: &TypeDefinition) -> String {
    format!("{}.{}", quoted(&definition.schema), quoted(&definition.name))
}

fn literal(text: &str) -> String {
    escape_literal(text).trim_start().into()
}

/// Lists some types with all that they are made of, each after its parts.
pub fn with_parts(types: &Types, oids: impl IntoIterator<Item = u32>) -> Vec<&TypeDefinition> {
    let (mut seen, mut ordered) = (BTreeSet::new(), Vec::new());
    let mut stack: Vec<_> = oids.into_iter().map(|oid| (oid, false)).collect();
    while let Some((oid, has_parts)) = stack.pop() {
        let Some(definition) = types.get(&oid) else { continue };
        if has_parts {
            ordered.push(definition);
        } else if seen.insert(oid) {
            stack.push((oid, true));
            stack.extend(definition.parts.iter().map(|part| (*part, false)));
        }
    }
    ordered
}

/// Whether stored values may have another text than before. New labels leave them alone.
pub fn changes_values(old: &TypeDefinition, new: &TypeDefinition) -> bool {
    match (&old.kind, &new.kind) {
        (TypeKind::Enum(old), TypeKind::Enum(new)) => {
            let new: BTreeSet<_> = new.iter().collect();
            !old.iter().all(|label| new.contains(label))
        }
        (TypeKind::Composite { fields: old, .. }, TypeKind::Composite { fields: new, .. }) => old != new,
        _ => false,
    }
}

/// Whether the stream can go on while the copy gets these types: they are new, or have new labels, and no more.
pub fn only_adds(known: &Types, wanted: &Types) -> bool {
    wanted.values().all(|new| match known.get(&new.oid) {
        Some(old) => !changes_values(old, new) && sql_name(old) == sql_name(new),
        None => known.values().all(|old| (&old.schema, &old.name) != (&new.schema, &new.name)),
    })
}

/// Gives the statements that add labels to an enum of the copy, and those that rename some.
///
/// A label whose old or new text is still in use is added instead. The rows are compared afterwards in any case.
fn follow_labels(name: &str, present: &[String], old: &Labels, new: &Labels) -> [Vec<Statement>; 2] {
    let (present_set, wanted): (BTreeSet<_>, BTreeSet<_>) =
        (present.iter().collect(), new.iter().map(|it| &it.1).collect());
    let (mut added, mut renamed, mut previous) = (Vec::new(), Vec::new(), None);
    for (oid, label) in new {
        let former = || old.iter().find(|it| it.0 == *oid).map(|it| &it.1);
        let mut called = label;
        if !present_set.contains(label) {
            match former().filter(|former| present_set.contains(former) && !wanted.contains(former)) {
                Some(former) => {
                    renamed.push(format!(
                        "ALTER TYPE {name} RENAME VALUE {} TO {}",
                        literal(former),
                        literal(label)
                    ));
                    called = former;
                }
                None => {
                    let after = previous.map(|previous| format!(" AFTER {}", literal(previous)));
                    let place = after.or_else(|| Some(format!(" BEFORE {}", literal(present.first()?))));
                    added.push(format!(
                        "ALTER TYPE {name} ADD VALUE {}{}",
                        literal(label),
                        place.unwrap_or_default()
                    ));
                }
            }
        }
        previous = Some(called);
    }
    [added, renamed].map(|statements| statements.into_iter().map(Statement::needed).collect())
}

/// Gives the statements that alter a composite, which has the fields `present` in the copy.
///
/// Values go by position, so other names would pass unnoticed. Only a type that the user has named otherwise may keep them.
fn follow_fields(name: &str, present: &[String], old: &Fields, new: &Fields) -> Vec<Statement> {
    let has = |fields: &Fields| fields.iter().map(|field| &field.1).eq(present);
    if has(new) && !has(old) {
        return Vec::new();
    }
    let find = |fields: &Fields, number| fields.iter().find(|it| it.0 == number).map(|it| quoted(&it.1));
    let dropped = old.iter().filter(|it| find(new, it.0).is_none());
    let mut actions: Vec<_> = dropped.map(|it| format!("DROP ATTRIBUTE {}", quoted(&it.1))).collect();
    let mut last = Vec::new();
    for (number, field, type_name) in new {
        match (find(old, *number), quoted(field)) {
            (None, field) => last.push(format!("ADD ATTRIBUTE {field} {type_name}")),
            (Some(former), field) if former == field => {}
            // The name may be another field's until that is renamed too.
            (Some(former), to) if old.iter().any(|it| it.1 == *field) => {
                let spare = quoted(&spare_name(field, &format!("_{number}")));
                actions.push(format!("RENAME ATTRIBUTE {former} TO {spare}"));
                last.push(format!("RENAME ATTRIBUTE {spare} TO {to}"));
            }
            (Some(former), to) => actions.push(format!("RENAME ATTRIBUTE {former} TO {to}")),
        }
    }
    let statement = if has(old) && !has(new) { Statement::needed } else { Statement::optional };
    actions.into_iter().chain(last).map(|action| statement(format!("ALTER TYPE {name} {action}"))).collect()
}

/// A domain gets none of its constraints: the source has checked them.
fn create(definition: &TypeDefinition) -> Option<String> {
    let name = sql_name(definition);
    Some(match &definition.kind {
        TypeKind::Enum(labels) => {
            format!("CREATE TYPE {name} AS ENUM ({})", list(labels.iter().map(|it| literal(&it.1))))
        }
        TypeKind::Domain(base) => format!("CREATE DOMAIN {name} AS {base}"),
        TypeKind::Composite { fields, .. } => {
            format!(
                "CREATE TYPE {name} AS ({})",
                list(fields.iter().map(|it| format!("{} {}", quoted(&it.1), it.2)))
            )
        }
        TypeKind::Range { subtype, multirange } => {
            format!("CREATE TYPE {name} AS RANGE (subtype = {subtype}, multirange_type_name = {multirange})")
        }
        TypeKind::Extension { name, schema } => {
            format!("CREATE EXTENSION {} SCHEMA {} CASCADE", quoted(name), quoted(schema))
        }
        TypeKind::Other => return None,
    })
}

fn exists(connection: &mut Connection, name: &str) -> Result<bool> {
    connection.query_with("SELECT to_regtype($1) IS NOT NULL", &[Some(name)])?[0].get(0)
}

fn labels_of(connection: &mut Connection, name: &str) -> Result<Option<Vec<String>>> {
    let sql =
        "SELECT to_json(ARRAY(SELECT enumlabel FROM pg_enum WHERE enumtypid = t.oid ORDER BY enumsortorder))
               FROM pg_type t WHERE oid = to_regtype($1) AND typtype = 'e'";
    connection.query_with(sql, &[Some(name)])?.first().map(|row| row.json(0)).transpose()
}

fn fields_of(connection: &mut Connection, name: &str) -> Result<Vec<String>> {
    let sql = "SELECT attname FROM pg_attribute JOIN pg_type t ON typrelid = attrelid
               WHERE t.oid = to_regtype($1) AND attnum > 0 AND NOT attisdropped ORDER BY attnum";
    connection.query_with(sql, &[Some(name)])?.iter().map(|row| row.get(0)).collect()
}

fn old_labels(old: Option<&TypeDefinition>) -> &Labels {
    if let Some(TypeKind::Enum(labels)) = old.map(|old| &old.kind) { labels } else { &[] }
}

/// Adds new labels on a connection of their own, since the transaction that adds a label cannot use it.
///
/// If the session's open transaction is in the way, it is given up.
pub fn add_labels(
    config: &PostgresConfig,
    session: &mut CopySession,
    known: &Types,
    wanted: &Types,
) -> Result<()> {
    for new in wanted.values() {
        let (TypeKind::Enum(labels), old) = (&new.kind, known.get(&new.oid)) else { continue };
        let name = sql_name(old.unwrap_or(new));
        let is_displacing = old.is_none() && known.values().any(|other| sql_name(other) == name);
        if old == Some(new) || is_displacing {
            continue;
        }
        let Some(present) = labels_of(session.transaction()?, &name)? else { continue };
        let ([added, _], subject) =
            (follow_labels(&name, &present, old_labels(old), labels), format!("type {name}"));
        if added.is_empty() || config.ddl == Ddl::None {
            refuse_needed(&subject, &added)?;
            continue;
        }
        let mut side = connect(config)?;
        side.execute(&format!("SET {}", lock_timeout(PATIENCE)))?;
        for sql in added.iter().map(|statement| &statement.ways[0]) {
            match side.execute(sql) {
                Ok(()) => info!("the copy: {sql}"),
                // A lock, a type, schema or label that is not committed yet, or a label that another relay has added.
                Err(error)
                    if ["55P03", "42704", "3F000", "22023", "42710"]
                        .iter()
                        .any(|code| error.has_sqlstate(code)) =>
                {
                    session.abandon();
                    return Err(Error::transient(format!(
                        "starting the copy's transaction again, to add a label to {subject}"
                    )));
                }
                Err(error) => return Err(explain(&subject, sql, error)),
            }
        }
    }
    Ok(())
}

/// Gives a spare name to each type whose own `is_wanted` by a table.
pub fn make_way(
    connection: &mut Connection,
    state: &mut State,
    ddl: Ddl,
    is_wanted: impl Fn(&TypeDefinition) -> bool,
) -> Result<()> {
    let has_no_table = |it: &&TypeDefinition| !matches!(it.kind, TypeKind::Composite { table: Some(_), .. });
    let in_the_way: Vec<_> =
        state.types.values().filter(has_no_table).filter(|it| is_wanted(it)).cloned().collect();
    for old in in_the_way.into_iter().filter(|_| ddl != Ddl::None) {
        move_aside(connection, state, ddl, old)?;
    }
    Ok(())
}

fn move_aside(
    connection: &mut Connection,
    state: &mut State,
    ddl: Ddl,
    mut old: TypeDefinition,
) -> Result<()> {
    let (name, schema) = (spare_name(&old.name, &format!("_{}", old.oid)), old.schema.clone());
    rename(connection, ddl, &mut old, (&schema, &name))?;
    state.put_type(connection, old)
}

/// Keeps other relays from a type until the commit. Their tables may use it too, and they would do the same to it.
fn claim(connection: &mut Connection, definition: &TypeDefinition) -> Result<()> {
    let (sql, name) = ("SELECT pg_try_advisory_xact_lock(2003921459, hashtext($1))", sql_name(definition));
    match connection.query_with(sql, &[Some(&name)])?[0].get(0)? {
        true => Ok(()),
        false => Err(in_use(&format!("type {name}"))),
    }
}

/// Does all but add labels. The row types of the tables that `is_copied` are those tables' own.
pub fn follow(
    connection: &mut Connection,
    state: &mut State,
    ddl: Ddl,
    wanted: &Types,
    is_copied: impl Fn(u32) -> bool,
) -> Result<()> {
    let is_made_here = |definition: &TypeDefinition| match definition.kind {
        TypeKind::Composite { table: Some(table), .. } => !is_copied(table),
        TypeKind::Extension { .. } | TypeKind::Other => false,
        _ => true,
    };
    let mut changed = with_parts(wanted, wanted.keys().copied());
    changed.retain(|new| state.types.get(&new.oid) != Some(new));
    changed.iter().try_for_each(|new| claim(connection, new))?;
    // Each that must leave its name gets a spare one first.
    let taken: BTreeSet<_> = changed.iter().map(|new| sql_name(new)).collect();
    let must_move = |old: &&TypeDefinition| match wanted.get(&old.oid) {
        Some(new) => sql_name(new) != sql_name(old),
        None => taken.contains(&sql_name(old)),
    };
    for old in state.types.values().filter(must_move).cloned().collect::<Vec<_>>() {
        if ddl != Ddl::None && is_made_here(&old) {
            move_aside(connection, state, ddl, old)?;
        } else if !wanted.contains_key(&old.oid) {
            state.remove_type(connection, old.oid)?;
        }
    }
    for new in changed {
        let (name, mut statements) = (sql_name(new), Vec::new());
        let mut old = state.types.get(&new.oid).cloned().filter(|_| is_made_here(new));
        if let Some(old) = old.as_mut().filter(|old| ddl != Ddl::None && sql_name(old) != name) {
            rename(connection, ddl, old, (&new.schema, &new.name))?;
        }
        if !exists(connection, &name)? {
            let is_extension = matches!(new.kind, TypeKind::Extension { .. });
            if let Some(sql) = create(new).filter(|_| is_made_here(new) || is_extension) {
                statements.extend(Statement::for_schema(connection, &new.schema)?);
                statements.push(Statement::needed(sql));
            }
        } else if let TypeKind::Enum(labels) = &new.kind {
            let present = labels_of(connection, &name)?.unwrap_or_default();
            statements = follow_labels(&name, &present, old_labels(old.as_ref()), labels).concat();
        } else if let (Some(TypeKind::Composite { fields: was, .. }), TypeKind::Composite { fields, .. }) =
            (old.as_ref().map(|old| &old.kind), &new.kind)
        {
            statements = follow_fields(&name, &fields_of(connection, &name)?, was, fields);
        }
        run(connection, ddl, &format!("type {name}"), &statements)?;
        state.put_type(connection, new.clone())?;
    }
    Ok(())
}

fn rename(
    connection: &mut Connection,
    ddl: Ddl,
    old: &mut TypeDefinition,
    (schema, name): (&str, &str),
) -> Result<()> {
    let (subject, is_there, mut statements) =
        (format!("type {}", sql_name(old)), exists(connection, &sql_name(old))?, Vec::new());
    if old.schema != schema {
        statements.extend(Statement::for_schema(connection, schema)?);
        statements.push(Statement::needed(format!(
            "ALTER TYPE {} SET SCHEMA {}",
            sql_name(old),
            quoted(schema)
        )));
        old.schema = schema.into();
    }
    statements.push(Statement::needed(format!("ALTER TYPE {} RENAME TO {}", sql_name(old), quoted(name))));
    old.name = name.into();
    if is_there { run(connection, ddl, &subject, &statements) } else { Ok(()) }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn follow(old: &[(u32, &str)], new: &[(u32, &str)]) -> Vec<String> {
        let [old, new] =
            [old, new].map(|labels| labels.iter().map(|it| (it.0, it.1.to_owned())).collect::<Vec<_>>());
        let present: Vec<_> = old.iter().map(|it| it.1.clone()).collect();
        let statements = follow_labels("t", &present, &old, &new).concat();
        statements.iter().map(|it| it.ways[0].replace("ALTER TYPE t ", "")).collect()
    }

    #[test]
    fn new_labels_keep_their_places_beside_a_renamed_one() {
        let expected = ["ADD VALUE 'x' BEFORE 'a'", "ADD VALUE 'y' AFTER 'a'", "RENAME VALUE 'a' TO 'b'"];
        assert_eq!(follow(&[(1, "a")], &[(2, "x"), (1, "b"), (3, "y")]), expected);
    }

    #[test]
    fn a_label_whose_old_text_is_in_use_again_is_added() {
        assert_eq!(follow(&[(1, "a")], &[(1, "b"), (2, "a")]), ["ADD VALUE 'b' BEFORE 'a'"]);
    }
}
