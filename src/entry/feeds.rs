//! The SQL functions of feeds and their slots.

use wal2cdc_core::error::Code;
use wal2cdc_core::{Error, Result};

use super::arguments::layered_options;
use crate::api;
use crate::api::handover::{self, HandedOverSlot};
use crate::logs;
use crate::pg::deadlocks::{self, watching};
use crate::pg::decoding::slots::{self, Fate};
use crate::pg::fmgr::call::{Call, sql_function};
use crate::pg::fmgr::procedure::TransactionControl;
use crate::pg::fmgr::role;
use crate::pg::jsonb::Jsonb;
use crate::pg::wal;

sql_function!(define_feed);
fn define_feed(call: &Call) -> Result<serde_json::Value> {
    api::feeds::define(&layered_options(call)?)
}

sql_function!(pull);
fn pull(call: &Call) -> Result<()> {
    watching(|| api::pull::pull(call.text(0).as_deref(), call.value(1), call.spool()))
}

sql_function!(peek);
fn peek(call: &Call) -> Result<()> {
    watching(|| api::pull::peek(call.text(0).as_deref(), call.value(1), call.spool()))
}

sql_function!(give_way);
fn give_way(_: &Call) -> Result<()> {
    role::require_superuser();
    deadlocks::watch_function();
    Ok(())
}

sql_function!(lock_feed);
fn lock_feed(call: &Call) -> Result<()> {
    api::reading::lock_feed(&call.text(0).unwrap_or_default())
}

sql_function!(lock_feed_row);
fn lock_feed_row(call: &Call) -> Result<()> {
    role::require_superuser();
    api::feeds::lock_row(&call.text(0).unwrap_or_default(), call.value(1) == Some(true))
}

sql_function!(dumped_feeds);
fn dumped_feeds(_: &Call) -> Result<Jsonb> {
    let caller = role::current_user();
    Ok(Jsonb::from_utf8(&role::as_superuser(|| api::dump::dumped_feeds(caller))?))
}

sql_function!(mark_restart_point);
fn mark_restart_point(_: &Call) -> Result<()> {
    wal::log_running_transactions();
    Ok(())
}

sql_function!(new_slot);
fn new_slot(call: &Call) -> Result<()> {
    role::require_superuser();
    let slot = call.text(0).unwrap_or_default();
    watching(|| slots::create(&slot, call.value(1) == Some(true), call.value(2) == Some(true)));
    Ok(())
}

sql_function!(drop_slot_on_commit);
fn drop_slot_on_commit(call: &Call) -> Result<()> {
    decide(call, Fate::DropOnCommit)
}

sql_function!(keep_slot);
fn keep_slot(call: &Call) -> Result<()> {
    decide(call, Fate::Keep)
}

pub(super) fn decide(call: &Call, fate: Fate) -> Result<()> {
    role::require_superuser();
    slots::decide(&call.text(0).unwrap_or_default(), fate);
    Ok(())
}

sql_function!(prepare_upgrade);
fn prepare_upgrade(call: &Call) -> Result<()> {
    role::require_superuser();
    call.procedure(|transactions| {
        hand_over_slots(transactions.ok_or_else(|| {
            let message = "wal2cdc.prepare_upgrade() cannot run inside a transaction block";
            Error::new(Code::ActiveTransaction, message, "Send the CALL alone, with autocommit on.")
        })?)
    })
}

fn hand_over_slots(transactions: &TransactionControl) -> Result<()> {
    logs::refresh::refresh_logs(Some(transactions))?;
    for step in [HandedOverSlot::hand_over, HandedOverSlot::confirm_all] {
        transactions.next();
        watching(|| {
            role::as_superuser(|| {
                logs::locks::lock_logs()?;
                logs::locks::lock_slot()?;
                let mut readers = handover::pulled_feeds();
                if logs::catalog::has_logs() {
                    let options = logs::catalog::slot_options(&logs::catalog::logs()?);
                    readers.push(HandedOverSlot { slot: logs::slot::name(), options });
                }
                readers.iter().try_for_each(step)
            })
        })?;
    }
    Ok(())
}
