//! Makes one sequence of the threads' records, and notes in the state which parts it has given out.
//!
//! A row's mark depends on what follows it. So the last row of a part waits here, in all its forms, for the next
//! record of any thread or for the end of the load.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::Arc;

use wal2cdc_core::snapshot::{ENDINGS, Neighbour};

use super::state::{LoadState, TableProgress};
use super::table::SnapshotTable;
use super::{SnapshotCut, Step};
use crate::error::{Error, Result};
use crate::source::tables::CapturedTable;

/// What the threads say.
pub enum WorkerMessage {
    Lines(RowOrigin, Vec<u8>),
    /// A part has been read. If it has records, this has a line of the last one for each of [`ENDINGS`].
    End(RowOrigin, PartEnd, Option<Vec<u8>>),
    Failed(Error),
    Finished,
}

#[derive(Clone)]
pub struct RowOrigin {
    pub table: Arc<SnapshotTable>,
    /// The end of the block that the ordinals are from.
    pub reserved: u64,
}

pub struct PartEnd {
    pub number: u64,
    pub is_last: bool,
    pub progress: Option<TableProgress>,
}

/// A part that has been read, with the number of the snapshot that it was read under.
struct Ended {
    table: Arc<SnapshotTable>,
    snapshot: u32,
    end: PartEnd,
}

enum Due {
    Step(Step),
    Reserve(u64),
    Sent(Ended),
}

/// A table's parts that have been sent.
#[derive(Default)]
struct SentParts {
    /// All before this one.
    next: u64,
    later: BTreeMap<u64, PartEnd>,
}

#[derive(Default)]
pub struct Merge {
    is_parallel: bool,
    due: VecDeque<Due>,
    held: Option<(Ended, Vec<u8>)>,
    cut: Option<Arc<SnapshotCut>>,
    /// Whether the stream has yet to reach the cut. It must not pass the held row, so it waits for the next record.
    is_behind: bool,
    snapshot: u32,
    sent: HashMap<(u32, u32), SentParts>,
    /// The tables that have been sent whole under a later snapshot than the first.
    pub read_again: Vec<CapturedTable>,
    is_finished: bool,
}

impl Merge {
    pub fn new(is_parallel: bool) -> Self {
        Self { is_parallel, ..Self::default() }
    }

    pub fn is_finished(&self) -> bool {
        self.is_finished
    }

    pub fn add(&mut self, message: WorkerMessage) -> Result<()> {
        if let WorkerMessage::Lines(origin, _) | WorkerMessage::End(origin, ..) = &message
            && origin.table.cut.as_ref().map(Arc::as_ptr) != self.cut.as_ref().map(Arc::as_ptr)
        {
            (self.cut, self.is_behind, self.snapshot) = (origin.table.cut.clone(), true, self.snapshot + 1);
        }
        match message {
            WorkerMessage::Lines(origin, lines) => {
                self.make_way(Some(&origin));
                self.due.push_back(Due::Step(Step::Send(lines)));
            }
            WorkerMessage::End(origin, end, endings) => {
                let ended = Ended { table: Arc::clone(&origin.table), snapshot: self.snapshot, end };
                match endings {
                    Some(endings) if memchr::memchr_iter(b'\n', &endings).count() != ENDINGS.len() => {
                        return Err(Error::fatal("a part of the snapshot has no proper end"));
                    }
                    Some(endings) => {
                        self.make_way(Some(&origin));
                        self.held = Some((ended, endings));
                    }
                    None => self.due.push_back(Due::Sent(ended)),
                }
            }
            WorkerMessage::Failed(error) => return Err(error),
            WorkerMessage::Finished => {
                self.make_way(None);
                self.is_finished = true;
            }
        }
        Ok(())
    }

    /// Gives the next step, if one is due. The one before it must have been carried out.
    pub fn next(&mut self, state: &mut LoadState) -> Option<Step> {
        loop {
            match self.due.pop_front()? {
                Due::Step(step) => return Some(step),
                Due::Reserve(ordinal) if ordinal <= state.reserved => {}
                Due::Reserve(ordinal) => {
                    state.reserved = ordinal;
                    return Some(Step::Store);
                }
                Due::Sent(ended) => {
                    self.note_sent(ended, state);
                    return Some(Step::Advanced);
                }
            }
        }
    }

    /// Makes due what must come before a record from `next`, or before the end.
    fn make_way(&mut self, next: Option<&RowOrigin>) {
        if let Some((ended, endings)) = self.held.take() {
            let follows = match next {
                None => Neighbour::Nothing,
                Some(next) if next.table.captured.event_name == ended.table.captured.event_name => {
                    Neighbour::SameTable
                }
                Some(_) if self.is_parallel && !ended.end.is_last => Neighbour::SameTable,
                Some(_) => Neighbour::OtherTable,
            };
            let mut lines = endings.split_inclusive(|&byte| byte == b'\n').zip(ENDINGS);
            let line = lines.find(|(_, ending)| *ending == follows).map(|(line, _)| line.to_vec());
            self.due.extend([Due::Step(Step::Send(line.unwrap_or_default())), Due::Sent(ended)]);
        }
        if std::mem::take(&mut self.is_behind) {
            self.due.extend(self.cut.clone().map(|cut| Due::Step(Step::Stream(cut))));
        }
        self.due.extend(next.map(|next| Due::Reserve(next.reserved)));
    }

    fn note_sent(&mut self, Ended { table, snapshot, end }: Ended, state: &mut LoadState) {
        let parts = self.sent.entry((table.oid(), snapshot)).or_default();
        parts.later.insert(end.number, end);
        while let Some(end) = parts.later.remove(&parts.next) {
            parts.next += 1;
            if end.is_last {
                state.note_done(table.oid(), table.version);
                self.read_again.extend(table.cut.as_ref().map(|_| table.captured.clone()));
            } else if let Some(progress) = end.progress {
                state.note_progress(table.oid(), progress);
            }
        }
    }
}
