//! The output plugin. Each callback goes to a [`Session`].

use wal2cdc_core::encode::{Control, Message, Position, Transaction};
use wal2cdc_core::error::Code;
use wal2cdc_core::options::Origin;
use wal2cdc_core::{Error, Result};

use crate::pg::catalog::historic::Replayed;
use crate::pg::catalog::relation::Relation;
use crate::pg::decoding::callbacks::output_plugin;
use crate::pg::decoding::output::Output;
use crate::pg::decoding::plugin::{OutputPlugin, RowChange, Startup};
use crate::plugin::Session;

output_plugin!(Plugin);

struct Plugin(Session);

impl OutputPlugin for Plugin {
    fn start(startup: &Startup) -> Result<Self> {
        Session::start(&startup.slot_name(), &startup.options(), startup.is_over_replication()).map(Self)
    }

    fn configure(&self, startup: &mut Startup) -> Result<()> {
        let settings = self.0.settings();
        if settings.streaming {
            startup.enable_streaming();
        }
        if settings.origin == Origin::None {
            startup.skip_replicated();
        }
        if !settings.two_phase {
            startup.disable_two_phase();
        } else if !startup.enable_two_phase() {
            return Err(Error::new(
                Code::NotInRequiredState,
                "option \"two.phase\" needs a two-phase slot on PostgreSQL 14",
                "Make the slot with pg_create_logical_replication_slot(name, 'wal2cdc', false, true).",
            ));
        }
        Ok(())
    }

    fn begin(&mut self, transaction: Transaction) {
        self.0.begin(transaction)
    }

    #[inline]
    fn change(
        &mut self,
        relation: &Relation,
        change: RowChange,
        at: Position,
        output: &mut Output,
    ) -> Result<()> {
        self.0.change(relation, change, at, output)
    }

    fn truncate(&mut self, relations: &[Relation], at: Position, output: &mut Output) -> Result<()> {
        self.0.truncate(relations, at, output)
    }

    fn message(&mut self, message: Message, at: Position, output: &mut Output) -> Result<()> {
        self.0.message(message, at, output)
    }

    fn loose_message(
        &mut self,
        message: Message,
        start_lsn: u64,
        end_lsn: u64,
        output: &mut Output,
    ) -> Result<()> {
        self.0.loose_message(message, start_lsn, end_lsn, output)
    }

    fn after_changes(&mut self, replayed: &Replayed, output: &mut Output) -> Result<()> {
        self.0.after_changes(replayed, output)
    }

    fn commit(&mut self, end_lsn: u64, output: &mut Output) -> Result<()> {
        self.0.commit(end_lsn, output)
    }

    fn control(
        &mut self,
        control: Control,
        transaction: Transaction,
        end_lsn: u64,
        output: &mut Output,
    ) -> Result<()> {
        self.0.control(control, transaction, end_lsn, output)
    }

    #[inline]
    fn free_memory(&mut self) {
        self.0.free_memory()
    }
}
