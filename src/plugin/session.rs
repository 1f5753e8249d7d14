//! One read of a slot, from its options to its last message.

use std::rc::Rc;

use rustc_hash::FxHashSet;
use wal2cdc_core::encode::{Control, Encoder, Io, Message, Position, Row, Transaction};
use wal2cdc_core::host::Host;
use wal2cdc_core::model::Operation;
use wal2cdc_core::options::{Given, Settings};
use wal2cdc_core::{Result, chunk};

use super::capture::Capture;
use super::chunks::{self, Chunks};
use super::feed::FeedWatch;
use super::feed_table::find_feed;
use super::log_watch::LogWatch;
use super::plans::Plans;
use super::schema_changes::{self, SchemaChanges};
use crate::pg::catalog::databases;
use crate::pg::catalog::historic::Replayed;
use crate::pg::catalog::relation::Relation;
use crate::pg::decoding::output::Output;
use crate::pg::decoding::plugin::RowChange;
use crate::pg::error;
use crate::pg::server::Server;

fn operation(change: RowChange) -> Operation {
    match change {
        RowChange::Insert { .. } => Operation::Create,
        RowChange::Update { .. } => Operation::Update,
        RowChange::Delete { .. } => Operation::Delete,
    }
}

pub struct Session {
    settings: Rc<Settings>,
    server: Server,
    plans: Plans,
    chunks: Chunks,
    feed: Option<FeedWatch>,
    database: String,
    encoder: Encoder,
    schema_changes: Option<SchemaChanges>,
    log_watch: LogWatch,
}

impl Session {
    /// Starts a read, inside a transaction. A bad option is refused here, before anything is consumed.
    pub fn start(slot: &str, options: &[(String, Option<String>)], over_replication: bool) -> Result<Self> {
        let given = Given::from_pairs(
            options.iter().map(|(name, value)| (name.as_str(), value.as_deref())),
            over_replication,
        )?;
        let feed = find_feed(slot)?;
        let slot = &feed.as_ref().map_or(slot, |feed| &feed.name).to_owned();
        let watch = feed.as_ref().map(|feed| FeedWatch::new(feed, given.clone()));
        let (stored, seal) = feed.map(|feed| ((feed.options, feed.former_names), feed.seal)).unzip();
        let (stored, former_names) = stored.unwrap_or_default();
        let settings = Settings::resolve(&given.over(stored.clone()), slot)?;
        warn_of_own_options(&settings, &stored, slot);
        let settings = Rc::new(Settings { former_names, ..settings });
        let (server, database) = (Server::new(), databases::current_name());
        let encoder = Encoder::new(Rc::clone(&settings), &database, server.encoding());
        let schema_changes =
            (settings.schema_changes && settings.logged_tables.is_none()).then(SchemaChanges::default);
        Ok(Self {
            settings,
            server,
            plans: Plans::new(),
            chunks: Chunks::new(slot, seal),
            feed: watch,
            database,
            encoder,
            schema_changes,
            log_watch: LogWatch::default(),
        })
    }

    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    /// Frees the values that the last change has needed.
    #[inline]
    pub fn free_memory(&mut self) {
        self.server.free_memory();
    }

    pub fn begin(&mut self, transaction: Transaction) {
        self.server.forget_settings();
        if let Some(changes) = &mut self.schema_changes {
            changes.enter(transaction.xid.unwrap_or_default());
        }
        self.encoder.begin(transaction);
    }

    #[inline]
    fn before_row(&mut self, relation: &Relation, at: Position, output: &mut Output) -> Result<()> {
        if self.settings.logged_tables.is_some() {
            if self.log_watch.before_row(relation.oid(), at, &self.settings, &self.server)? {
                self.plans = Plans::new();
            }
            return self.log_watch.send(at, &mut self.encoder, &mut Io { host: &self.server, sink: output });
        }
        self.settings.former_names.reach(at.lsn);
        let Some(changes) = &mut self.schema_changes else { return Ok(()) };
        let notices = changes.before_row(relation.oid(), &self.settings, &self.server)?;
        let io = &mut Io { host: &self.server, sink: output };
        schema_changes::send(&notices, at, &self.server, &mut self.encoder, io)
    }

    /// Announces the schema changes that no row has followed.
    pub fn after_changes(&mut self, replayed: &Replayed, output: &mut Output) -> Result<()> {
        if self.settings.logged_tables.is_some()
            && self.log_watch.after_changes(replayed, &self.settings, &self.server)?
        {
            self.plans = Plans::new();
        }
        let Some(changes) = &mut self.schema_changes else { return Ok(()) };
        self.settings.former_names.reach(if replayed.in_progress() {
            u64::MAX
        } else {
            replayed.position().lsn
        });
        let notices = changes.after_changes(replayed, &self.settings, &self.server)?;
        let io = &mut Io { host: &self.server, sink: output };
        schema_changes::send(&notices, replayed.position(), &self.server, &mut self.encoder, io)
    }

    #[inline]
    pub fn change(
        &mut self,
        relation: &Relation,
        change: RowChange,
        at: Position,
        output: &mut Output,
    ) -> Result<()> {
        self.before_row(relation, at, output)?;
        let io = &mut Io { host: &self.server, sink: output };
        let capture = self.plans.get(relation, &self.settings, &self.server)?;
        if let (Some(logs), Capture::Planned(plan)) = (&self.settings.logged_tables, capture) {
            self.log_watch.note_row(plan, matches!(change, RowChange::Insert { .. }), logs);
            self.log_watch.send(at, &mut self.encoder, io)?;
        }
        match (capture, change) {
            (Capture::Planned(plan), RowChange::Insert { new }) => {
                self.encoder.insert(plan, Row::Heap(new), at, io)
            }
            (Capture::Planned(plan), RowChange::Update { old, new }) => {
                self.encoder.update(plan, old.map(Row::Heap), Row::Heap(new), at, io)
            }
            (Capture::Planned(plan), RowChange::Delete { old }) => {
                self.encoder.delete(plan, old.map(Row::Heap), at, io)
            }
            (Capture::Filtered, _) => self.encoder.skip(operation(change), at, io),
            (Capture::Positions, _) => {
                self.encoder.note_read();
                Ok(())
            }
            (Capture::Feeds, RowChange::Update { new, .. }) if let Some(feed) = &mut self.feed => {
                feed.note_options(relation, new, self.encoder.xid().unwrap_or_default(), at, &self.server)
            }
            (Capture::FormerNames, RowChange::Insert { new }) if let Some(feed) = &self.feed => {
                feed.note_name(relation, new, &self.settings, &self.server)
            }
            (Capture::Ignored | Capture::Feeds | Capture::FormerNames, _) => Ok(()),
        }
    }

    /// Takes up the options that a transaction has stored, once it has committed.
    #[inline]
    fn after_commit(&mut self, xid: Option<u32>) -> Result<()> {
        let Some((feed, xid)) = self.feed.as_mut().zip(xid) else { return Ok(()) };
        let Some(settings) = feed.commit(xid, &self.settings)? else { return Ok(()) };
        self.settings = Rc::new(settings);
        self.plans = Plans::new();
        self.encoder.reconfigure(Rc::clone(&self.settings), &self.database, self.server.encoding());
        let watched = self.schema_changes.take();
        self.schema_changes = self.settings.schema_changes.then(|| watched.unwrap_or_default());
        Ok(())
    }

    /// The server lists a partitioned table before its partitions, and its event stands for theirs.
    pub fn truncate(&mut self, relations: &[Relation], at: Position, output: &mut Output) -> Result<()> {
        relations.iter().try_for_each(|relation| self.before_row(relation, at, output))?;
        let io = &mut Io { host: &self.server, sink: output };
        let by_inheritance = self.settings.via_inheritance_root || self.settings.logged_tables.is_some();
        let truncated: FxHashSet<_> = relations.iter().map(Relation::oid).collect();
        let mut sent = FxHashSet::default();
        for relation in relations {
            let above = match &self.settings.logged_tables {
                Some(logs) if logs.contains_key(&relation.oid()) => Vec::new(),
                _ if by_inheritance => relation.all_ancestors(),
                _ => relation.ancestors(),
            };
            match self.plans.get(relation, &self.settings, &self.server)? {
                Capture::Planned(_) if above.iter().any(|ancestor| sent.contains(ancestor)) => {}
                Capture::Planned(plan)
                    if by_inheritance
                        && plan.partition.is_none()
                        && relation.has_children_beyond(&truncated) =>
                {
                    if let Capture::Planned(plan) =
                        Capture::without_children(relation, &self.settings, &self.server)?
                    {
                        self.encoder.truncate(&plan, at, io)?;
                    }
                }
                Capture::Planned(plan) => {
                    // A child in the middle stands only for itself: its children's rows were sent under their own names.
                    sent.extend(
                        (plan.partition.is_none() || relation.is_partitioned()).then_some(relation.oid()),
                    );
                    self.encoder.truncate(plan, at, io)?;
                }
                Capture::Filtered => self.encoder.skip(Operation::Truncate, at, io)?,
                _ => {}
            }
        }
        Ok(())
    }

    pub fn message(&mut self, message: Message, at: Position, output: &mut Output) -> Result<()> {
        self.settings.former_names.reach(at.lsn);
        if message.prefix == chunk::PREFIX
            && let Some(xid) = self.encoder.xid()
            && let Some(chunk) = self.chunks.open(message.content, xid, &self.server)
        {
            let io = &mut Io { host: &self.server, sink: output };
            return chunks::send(&chunk, at, &mut self.plans, &self.server, &mut self.encoder, io);
        }
        self.encoder.message(message, at, &mut Io { host: &self.server, sink: output })
    }

    /// A message outside any transaction is sent as one of its own. The WAL has no time for it.
    pub fn loose_message(
        &mut self,
        message: Message,
        start_lsn: u64,
        end_lsn: u64,
        output: &mut Output,
    ) -> Result<()> {
        self.begin(Transaction {
            commit_lsn: Some(start_lsn),
            commit_time: Some(self.server.now()),
            ..Transaction::default()
        });
        self.message(message, Position { lsn: end_lsn, xid: None }, output)?;
        self.encoder.commit(end_lsn, &mut Io { host: &self.server, sink: output }).map(drop)
    }

    pub fn commit(&mut self, end_lsn: u64, output: &mut Output) -> Result<()> {
        if let Some(changes) = &mut self.schema_changes {
            changes.forget();
        }
        if self.settings.logged_tables.is_some() {
            let at = Position { lsn: end_lsn, xid: self.encoder.xid() };
            self.log_watch.end();
            self.log_watch.send(at, &mut self.encoder, &mut Io { host: &self.server, sink: output })?;
        }
        let xid = self.encoder.xid();
        let sent = self.encoder.commit(end_lsn, &mut Io { host: &self.server, sink: output })?;
        output.report_progress(!sent);
        self.after_commit(xid)
    }

    /// `end_lsn` is 0 for a step that does not end the transaction.
    pub fn control(
        &mut self,
        control: Control,
        transaction: Transaction,
        end_lsn: u64,
        output: &mut Output,
    ) -> Result<()> {
        self.server.forget_settings();
        if let Some(changes) = &mut self.schema_changes {
            changes.enter(transaction.xid.unwrap_or_default());
            if end_lsn != 0 || matches!(control, Control::StreamAbort { .. }) {
                changes.forget();
            }
        }
        let committed =
            transaction.xid.filter(|_| matches!(control, Control::StreamCommit | Control::CommitPrepared(_)));
        if let Some((feed, xid)) = self.feed.as_mut().zip(transaction.xid) {
            match control {
                Control::StreamAbort { from_lsn, .. } => feed.undo(xid, from_lsn),
                Control::RollbackPrepared(_) => feed.undo(xid, 0),
                _ => {}
            }
        }
        let sent = self.encoder.control(
            control,
            transaction,
            end_lsn,
            &mut Io { host: &self.server, sink: output },
        )?;
        if end_lsn != 0 {
            output.report_progress(!sent);
        }
        self.after_commit(committed)
    }
}

/// Gives the notices of the reader's own options. A feed has had those of its stored ones, and may be read many times a
/// second.
fn warn_of_own_options(settings: &Settings, stored: &Given, slot: &str) {
    if settings.notices.is_empty() {
        return;
    }
    let known = Settings::resolve(stored, slot).map(|stored| stored.notices).unwrap_or_default();
    settings.warnings().filter(|warning| !known.contains(&warning.message)).for_each(|it| error::warn(&it));
}
