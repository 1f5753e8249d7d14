//! A source and a sink in memory, for the pipeline's tests. Both work on one shared [`World`].

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard};

use super::backfill::Backfills;
use super::{Pipeline, position};
use crate::config::Config;
use crate::error::{Error, Result};
use crate::lsn::Lsn;
use crate::metrics::Metrics;
use crate::postgres::ConnectionWatch;
use crate::record::Record;
use crate::sink::{Destination, PositionStore, Sink};
use crate::source::snapshot::{Snapshot, in_memory};
use crate::source::tables::TableReader;
use crate::source::{Finding, ServerInfo, Slot, Source, Stream, StreamStart, WalMessage};
use crate::stop::StopHandle;

/// What happens at a call.
pub enum Fault {
    Fail(Error),
    Stop,
}

/// The server and the destination. An event is written as its `op` and its key, such as `c1`.
#[derive(Default)]
pub struct World {
    pub rows: Vec<&'static str>,
    /// The transaction at index `i` has its commit record at the LSN `10 * i + 5`.
    pub transactions: Vec<Vec<&'static str>>,
    /// The slot's confirmed position.
    pub slot: Option<Lsn>,
    /// What the sink has durably.
    pub delivered: Vec<String>,
    pub position: Option<Vec<u8>>,
    /// Whether the sink commits its records with the position.
    pub is_transactional: bool,
    /// In order: the name of a call, how many such calls go well first, and what happens at the next.
    pub faults: VecDeque<(&'static str, usize, Fault)>,
    unflushed: Vec<String>,
    stop: StopHandle,
}

impl World {
    fn end_of_wal(&self) -> Lsn {
        Lsn(10 * self.transactions.len() as u64)
    }

    fn call(&mut self, name: &str) -> Result<()> {
        match self.faults.front_mut().filter(|(call, ..)| *call == name) {
            Some((_, 0, _)) => match self.faults.pop_front().unwrap().2 {
                Fault::Fail(error) => return Err(error),
                Fault::Stop => self.stop.stop(),
            },
            Some((_, good, _)) => *good -= 1,
            None => {}
        }
        Ok(())
    }
}

#[derive(Clone, Default)]
pub struct Shared(Arc<Mutex<World>>);

impl Shared {
    pub fn world(&self) -> MutexGuard<'_, World> {
        self.0.lock().unwrap()
    }

    /// Runs a pipeline until its stream has nothing more. It commits after each transaction.
    pub fn run(&self, snapshot_mode: &str) -> Result<()> {
        let settings = serde_json::json!({"database.hostname": "unused", "database.user": "cdc",
            "database.dbname": "shop", "snapshot.mode": snapshot_mode, "sink.commit.interval.ms": 0});
        let mut config = Config::without_sink(&settings.to_string())?;
        config.batch.longest = std::time::Duration::MAX;
        let destination = match self.world().is_transactional {
            true => Destination::combined(self.clone()),
            false => Destination::new(self.clone(), self.clone()),
        };
        let mut pipeline = Pipeline::new(config, destination);
        self.world().stop = pipeline.stop_handle();
        let connect = || {
            self.world().call("connect")?;
            let server = ServerInfo { end_of_wal: self.world().end_of_wal(), ..ServerInfo::default() };
            Ok(Box::new(MemorySource { shared: self.clone(), server }) as _)
        };
        let Pipeline { config, destination, stop } = &mut pipeline;
        let (metrics, backfills) = (&Metrics::default(), &Backfills::default());
        let session = super::Session::new(config, metrics, stop, backfills);
        super::run_sessions(&session, destination, connect)
    }
}

impl Sink for Shared {
    fn open(&mut self) -> Result<()> {
        self.world().unflushed.clear();
        Ok(())
    }

    fn send(&mut self, records: &[Record]) -> Result<()> {
        let mut world = self.world();
        world.call("send")?;
        world.unflushed.extend(records.iter().map(|record| record.topic.to_string()));
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        let world = &mut *self.world();
        world.call("flush")?;
        if !world.is_transactional {
            world.delivered.append(&mut world.unflushed);
        }
        Ok(())
    }
}

impl PositionStore for Shared {
    fn load(&mut self, _: &str) -> Result<Option<Vec<u8>>> {
        Ok(self.world().position.clone())
    }

    fn save(&mut self, position: &[u8]) -> Result<()> {
        let world = &mut *self.world();
        world.call("save")?;
        if world.is_transactional {
            world.delivered.append(&mut world.unflushed);
        }
        assert!(world.unflushed.is_empty(), "a position is saved before its records");
        world.position = Some(position.to_vec());
        Ok(())
    }
}

struct MemorySource {
    shared: Shared,
    server: ServerInfo,
}

impl Source for MemorySource {
    fn server(&self) -> &ServerInfo {
        &self.server
    }

    fn plugin(&self) -> &'static str {
        "memory"
    }

    fn take_lead(&mut self) -> Result<()> {
        Ok(())
    }

    fn prepare(&mut self) -> Result<()> {
        Ok(())
    }

    fn end_of_timeline(&mut self, _: u32) -> Result<Option<Lsn>> {
        Ok(None)
    }

    fn slot(&mut self) -> Result<Option<Slot>> {
        let (plugin, database) = (Some("memory".into()), Some("shop".into()));
        Ok(self.shared.world().slot.map(|confirmed| Slot { plugin, database, confirmed, ..Slot::default() }))
    }

    fn create_slot(&mut self, with_snapshot: bool) -> Result<(Lsn, Option<Box<dyn Snapshot>>)> {
        self.shared.world().slot = Some(self.server.end_of_wal);
        Ok((self.server.end_of_wal, with_snapshot.then(|| self.snapshot()).transpose()?))
    }

    fn drop_slot(&mut self) -> Result<()> {
        self.shared.world().slot = None;
        Ok(())
    }

    fn check_snapshot(&self) -> Result<()> {
        Ok(())
    }

    fn snapshot(&mut self) -> Result<Box<dyn Snapshot>> {
        let lines = self.shared.world().rows.iter().map(|row| line(row, 0, 0, false)).collect();
        Ok(in_memory::snapshot(self.server.end_of_wal, lines))
    }

    fn table_reader(&self) -> Option<Arc<dyn TableReader>> {
        None
    }

    fn findings(&mut self) -> Result<Vec<Finding>> {
        Ok(Vec::new())
    }

    fn stream(self: Box<Self>, StreamStart { from, .. }: StreamStart) -> Result<Box<dyn Stream>> {
        let mut messages = Vec::new();
        for (commit_lsn, events) in (5..).step_by(10).zip(&self.shared.world().transactions) {
            for (index, event) in (1..).zip(events).filter(|_| commit_lsn >= from.0) {
                let last = index == events.len();
                let lsn = Lsn(if last { commit_lsn + 5 } else { commit_lsn - 1 });
                messages.push((lsn, line(event, commit_lsn, index, last)));
            }
        }
        Ok(Box::new(MemoryStream { shared: self.shared, messages, next: 0 }))
    }
}

/// Writes an event as the plugin would, with the whole event as its topic.
fn line(event: &str, commit_lsn: u64, index: usize, last: bool) -> String {
    let (op, key) = event.split_at(1);
    let value = format!(r#"{{"source":{{"connector":"postgresql","schema":"s","table":"t"}},"op":"{op}"}}"#);
    let position = format!(r#"{{"commit_lsn":{commit_lsn},"index":{index},"last":{last}}}"#);
    format!(r#"{{"topic":"{event}","key":{key},"value":{value},"headers":{{}},"position":{position}}}"#)
}

struct MemoryStream {
    shared: Shared,
    messages: Vec<(Lsn, String)>,
    next: usize,
}

impl Stream for MemoryStream {
    fn read(&mut self) -> Result<Option<WalMessage>> {
        self.shared.world().call("read")?;
        let Some((lsn, line)) = self.messages.get(self.next) else {
            self.shared.world().stop.stop();
            return Ok(None);
        };
        self.next += 1;
        Ok(Some(WalMessage { lsn: *lsn, data: line.clone().into(), sent_at: 0 }))
    }

    fn watch(&self) -> ConnectionWatch {
        let shared = self.shared.clone();
        Arc::new(move || shared.world().call("lead").err())
    }

    fn confirm(&mut self, lsn: Lsn) {
        let mut world = self.shared.world();
        let stored = position::decode_stored(world.position.clone()).unwrap().unwrap();
        assert!(lsn <= stored.lsn, "the slot is confirmed beyond the stored position");
        world.slot = Some(lsn);
    }
}
