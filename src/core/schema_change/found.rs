//! The events that a set of tables gives between two commands.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;

use super::catalog::CatalogReader;
use super::describe::NewValues;
use super::notice::{ChangeType, Notice, PartitionChange, PartitionEvent, Reason};
use super::state::TableState;
use super::types::Types;
use crate::error::Result;

pub(super) struct FoundChanges<'a> {
    reader: CatalogReader<'a>,
    now: u32,
    types: Types<'a>,
    notices: BTreeMap<u32, Notice>,
    /// By the table whose name the rows carry.
    effects: BTreeMap<u32, Effects>,
}

/// What happened to the rows that are sent under one table's name: its own, and those of its partitions.
#[derive(Default)]
struct Effects {
    reasons: BTreeSet<Reason>,
    partitions: Vec<PartitionChange>,
    values: NewValues,
}

impl<'a> FoundChanges<'a> {
    pub fn new(reader: CatalogReader<'a>, now: u32) -> Self {
        let types = Types::new(reader.catalog, now);
        Self { reader, now, types, notices: BTreeMap::new(), effects: BTreeMap::new() }
    }

    pub fn compare(&mut self, table: u32, since: u32) -> Result<()> {
        let (before, after) = (self.reader.state(table, since)?, self.reader.state(table, self.now)?);
        if before.iter().chain(&after).all(|state| state.own.unlogged || state.root.is_none()) {
            return Ok(());
        }
        match (before, after) {
            (None, Some(new)) => self.created(&new, since),
            (Some(old), None) => self.dropped(&old),
            (Some(old), Some(new)) => self.altered(&old, &new),
            (None, None) => {}
        }
        Ok(())
    }

    fn created(&mut self, new: &TableState, since: u32) {
        let reasons = self.reader.filled(new, since);
        if new.has_own_events() {
            let notice = Notice {
                reasons,
                details: self.reader.details(None, new, &mut self.types),
                partitions: self.reader.partition_change(PartitionEvent::Create, new).into_iter().collect(),
                ..new.notice(ChangeType::Create)
            };
            self.notices.insert(new.own.oid, notice);
        } else {
            self.carry(new, reasons);
            self.carry_partition(PartitionEvent::Create, new);
        }
    }

    fn dropped(&mut self, old: &TableState) {
        if old.has_own_events() {
            let partitions = self.reader.partition_change(PartitionEvent::Drop, old).into_iter().collect();
            self.notices.insert(old.own.oid, Notice { partitions, ..old.notice(ChangeType::Drop) });
        }
        self.carry_partition(PartitionEvent::Drop, old);
    }

    fn altered(&mut self, old: &TableState, new: &TableState) {
        let reader = self.reader;
        let mut reasons = reader.refilled(old, new);
        self.carry(new, reasons.iter().copied());
        self.note_values(new, reader.new_values(old, new));
        let moves = if old.parent_oid() == new.parent_oid() {
            // The filters may name a partition that is sent under its root.
            self.carry(new, (old.root.is_none() && old.own.name != new.own.name).then_some(Reason::Captured));
            Vec::new()
        } else {
            vec![(PartitionEvent::Detach, old), (PartitionEvent::Attach, new)]
        };
        for &(event, state) in &moves {
            self.carry_partition(event, state);
        }
        if !old.has_own_events() && !new.has_own_events() {
            return;
        }
        let partitions: Vec<_> =
            moves.into_iter().filter_map(|(event, state)| reader.partition_change(event, state)).collect();
        reasons.extend(partitions.iter().map(|partition| partition.event.reason()));
        reasons.extend(reader.redefined(old, new));
        for column in &new.own.columns {
            if old.own.column(column.number).is_some_and(|before| before.type_oid == column.type_oid) {
                reasons.extend(self.types.reasons(column.type_oid, old.command));
            }
        }
        if !reasons.is_empty() {
            let notice = Notice {
                previous_name: Some(old.own.name.clone()).filter(|name| *name != new.own.name),
                details: reader.details(Some(old), new, &mut self.types),
                partitions,
                reasons,
                rekeyed: reader.is_rekeyed(old, new),
                ..new.notice(ChangeType::Alter)
            };
            self.notices.insert(new.own.oid, notice);
        }
    }

    /// Those of the table that carries a partition's rows, if that is another one.
    fn effects_above(&mut self, partition: &TableState) -> Option<&mut Effects> {
        let root = partition.root.filter(|_| !partition.has_own_events())?;
        Some(self.effects.entry(root).or_default())
    }

    fn carry(&mut self, partition: &TableState, reasons: impl IntoIterator<Item = Reason>) {
        if let Some(effects) = self.effects_above(partition) {
            effects.reasons.extend(reasons);
        }
    }

    fn carry_partition(&mut self, event: PartitionEvent, partition: &TableState) {
        let reader = self.reader;
        if let Some(effects) = self.effects_above(partition) {
            effects.reasons.insert(event.reason());
            effects.partitions.extend(reader.partition_change(event, partition));
        }
    }

    fn note_values(&mut self, table: &TableState, values: NewValues) {
        let Some(root) = table.root else { return };
        let known = &mut self.effects.entry(root).or_default().values;
        for (column, value) in values {
            let agreed = known.get(&column).is_none_or(|other| *other == value);
            known.insert(column, value.filter(|_| agreed));
        }
    }

    pub fn into_notices(mut self) -> Result<Vec<Notice>> {
        for (root, mut effects) in self.effects {
            if !effects.reasons.is_empty()
                && !self.notices.contains_key(&root)
                && let Some(state) = self.reader.state(root, self.now)?
            {
                let details = self.reader.details(None, &state, &mut self.types);
                self.notices
                    .insert(root, Notice { details, captured: true, ..state.notice(ChangeType::Alter) });
            }
            let Some(notice) = self.notices.get_mut(&root).filter(|notice| notice.change != ChangeType::Drop)
            else {
                continue;
            };
            if notice.change == ChangeType::Create {
                effects.reasons.remove(&Reason::Partition);
            }
            notice.reasons.append(&mut effects.reasons);
            notice.partitions.append(&mut effects.partitions);
            // One partition may take the bound that another has given up.
            notice.partitions.sort_by_key(|partition| partition.event.reason() != Reason::Detach);
            for column in &notice.table.columns {
                notice.details.entry(column.number).or_default().default_value =
                    effects.values.remove(&column.name).flatten();
            }
        }
        let mut notices = in_order(self.notices.into_values().collect());
        self.reader.withhold_unmatched(&mut notices, self.now)?;
        Ok(notices)
    }
}

/// Sorts the notices for sending. Each name is given up before another table takes it, unless tables have exchanged
/// theirs.
fn in_order(mut notices: Vec<Notice>) -> Vec<Notice> {
    notices.sort_by_key(|notice| notice.change);
    let givers: FxHashMap<_, _> = notices
        .iter()
        .enumerate()
        .filter_map(|(at, notice)| Some((notice.previous_name.as_ref()?.quoted(), at)))
        .collect();
    let mut waiting: Vec<_> = notices.into_iter().map(Some).collect();
    let mut ordered = Vec::with_capacity(waiting.len());
    for first in 0..waiting.len() {
        let (start, mut next) = (ordered.len(), Some(first));
        while let Some(notice) = next.and_then(|at| waiting[at].take()) {
            next = givers
                .get(&notice.table.name.quoted())
                .copied()
                .filter(|_| notice.change != ChangeType::Drop);
            ordered.push(notice);
        }
        ordered[start..].reverse();
    }
    ordered
}
