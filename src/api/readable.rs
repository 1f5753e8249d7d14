//! Whether the current user may read all that a snapshot would send of a table.

use wal2cdc_core::error::Code;
use wal2cdc_core::plan::Plan;
use wal2cdc_core::{Error, Result};

use super::captured;
use crate::pg::catalog::inheritance::first_parents;
use crate::pg::catalog::privileges::{has_row_security, may_select, may_select_columns, may_use_schema_of};
use crate::pg::catalog::relation::Relation;
use crate::pg::fmgr::role;

/// Why the user may not. The first is the closest to being allowed.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Denial {
    Select,
    SchemaUsage,
    RowSecurity,
}

/// Refuses a table unless the user may read each column that the plan uses, in every row.
pub fn check(relation: &Relation, plan: &Plan) -> Result<()> {
    let used: Vec<_> = captured::positions(plan, &plan.sent)
        .chain(captured::positions(plan, &plan.key))
        .chain(plan.filtered_positions())
        .collect();
    let name = &plan.name;
    let (message, hint) = match denial(relation, &used, plan.partition.is_some()) {
        None => return Ok(()),
        Some(Denial::SchemaUsage) => {
            (format!("permission denied for schema {}", name.schema), "Grant USAGE on it")
        }
        Some(Denial::Select) => (format!("permission denied for table {name}"), "Grant SELECT on it"),
        Some(Denial::RowSecurity) => {
            (format!("row-level security would hide rows of table {name}"), "Use a role with BYPASSRLS")
        }
    };
    Err(Error::new(
        Code::InsufficientPrivilege,
        message,
        format!("{hint}, or leave the table out of the options."),
    ))
}

/// Why the user may not read these columns. As in a query, a partition may be read through any table above it. So may
/// a child that is sent `under_root`.
fn denial(relation: &Relation, positions: &[usize], under_root: bool) -> Option<Denial> {
    let above = if under_root { first_parents(relation.oid()) } else { relation.ancestors() };
    let (tables, user) = ([vec![relation.oid()], above].concat(), role::current_user());
    let may_read = |table| {
        may_select(table, user)
            || (!positions.is_empty() && may_select_columns(table, relation, positions, user))
    };
    let through = |&table: &u32| match may_use_schema_of(table, user) {
        false => Some(Denial::SchemaUsage),
        true => (!may_read(table)).then_some(Denial::Select),
    };
    let hides_rows = || tables.iter().any(|&table| has_row_security(table, user));
    tables.iter().map(through).min()?.or_else(|| hides_rows().then_some(Denial::RowSecurity))
}
