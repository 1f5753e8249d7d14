//! The functions that only release 0.1.0's SQL names, which a database has until its extension is updated,
//! and those of that update.

use wal2cdc_core::error::Code;
use wal2cdc_core::{Error, Result};

use super::feeds::decide;
use crate::pg::decoding::slots::Fate;
use crate::pg::fmgr::call::{Call, sql_function};
use crate::pg::fmgr::spi;
use crate::pg::workarounds::extension_script::outside_script;

sql_function!(drop_slot_on_abort);
fn drop_slot_on_abort(call: &Call) -> Result<()> {
    decide(call, Fate::DropOnAbort)
}

// The update renames each routine that gains arguments to `_former_…`, and makes it anew.
sql_function!(carry_over_grants);
fn carry_over_grants(_: &Call) -> Result<()> {
    let grants = "SELECT format('GRANT EXECUTE ON ROUTINE %s TO %s%s', made.oid::regprocedure,
                         CASE acl.grantee WHEN 0 THEN 'PUBLIC' ELSE acl.grantee::regrole::text END,
                         CASE WHEN acl.is_grantable THEN ' WITH GRANT OPTION' END)
        FROM pg_proc former JOIN pg_proc made USING (pronamespace), aclexplode(former.proacl) acl
        WHERE pronamespace = 'wal2cdc'::regnamespace AND former.proname = '_former_' || made.proname
          AND acl.grantee <> former.proowner";
    for grant in spi::query(grants, &[], |row| row.value::<Vec<u8>>(0)) {
        outside_script(|| spi::execute(grant, &[]));
    }
    Ok(())
}

macro_rules! needs_update {
    ($($name:ident),*) => {$(
        sql_function!($name);
        fn $name(_: &Call) -> Result<()> {
            Err(Error::new(
                Code::NotInRequiredState,
                "this database's wal2cdc is older than the installed library: run ALTER EXTENSION wal2cdc UPDATE",
                "Slots, feeds and the background worker of the change logs go on meanwhile.",
            ))
        }
    )*};
}

needs_update!(read_slot, can_commit, send_chunk, group_by_topic, log_rows, run_as_log_owner);
