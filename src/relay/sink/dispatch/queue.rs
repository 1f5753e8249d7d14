//! The records that wait for the destination, and the choice of those for the next request.

use std::collections::{HashSet, VecDeque};
use std::hash::{BuildHasher, RandomState};

use super::Limits;
use crate::error::{Error, Refused, Result};
use crate::record::{Operation, OwnedRecord, Record};

/// What a record must stay behind.
#[derive(Clone, Copy, PartialEq)]
enum Order {
    /// Nothing: it has no key.
    Free,
    /// The earlier records with this hash of the topic and key.
    Key(u64),
    /// All earlier records, and all later ones stay behind it. This is a truncate.
    Barrier,
}

struct Entry<T> {
    item: T,
    /// The item's size in a request.
    bytes: usize,
    order: Order,
    /// For a dead letter.
    record: OwnedRecord,
}

impl<T> Entry<T> {
    fn weight(&self) -> usize {
        self.bytes.max(self.record.bytes())
    }
}

pub struct Queue<T> {
    entries: VecDeque<Entry<T>>,
    weight: usize,
    hasher: RandomState,
}

/// What has come of a request.
#[derive(Default)]
pub struct DispatchReport {
    pub delivered: usize,
    pub refused: Vec<(OwnedRecord, Error)>,
    /// The first reason to try again.
    pub transient: Option<Error>,
    /// Whether the request holds a record that will never be taken, and it is not known which.
    pub hides_refusal: bool,
}

impl<T> Queue<T> {
    pub fn new() -> Self {
        Self { entries: VecDeque::new(), weight: 0, hasher: RandomState::new() }
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// Whether it has enough for a whole request.
    pub fn fills(&self, limits: Limits) -> bool {
        self.entries.len() >= limits.items || self.weight >= limits.bytes
    }

    pub fn push(&mut self, record: &Record, item: T, bytes: usize) {
        let order = match record.key {
            Some(key) => Order::Key(self.hasher.hash_one((&record.topic, key))),
            None if record.operation() == Some(&Operation::Truncate) => Order::Barrier,
            None => Order::Free,
        };
        let entry = Entry { item, bytes, order, record: record.into() };
        self.weight += entry.weight();
        self.entries.push_back(entry);
    }

    /// Chooses the next request, which has at least the first record, as places in the queue.
    pub fn choose(&self, limits: Limits) -> Vec<usize> {
        let (mut chosen, mut bytes, mut keys) = (Vec::new(), 0, HashSet::new());
        for (place, entry) in self.entries.iter().enumerate() {
            match entry.order {
                Order::Barrier if place == 0 => return vec![0],
                Order::Barrier => break,
                Order::Key(key) if limits.one_of_each_key && !keys.insert(key) => continue,
                _ => bytes += entry.bytes,
            }
            if place > 0 && (chosen.len() == limits.items || bytes > limits.bytes) {
                break;
            }
            chosen.push(place);
        }
        chosen
    }

    pub fn items(&self, chosen: &[usize]) -> Vec<&T> {
        chosen.iter().map(|place| &self.entries[*place].item).collect()
    }

    /// Takes out the chosen records that are done with. It fails for an error that must stop the relay.
    pub fn settle(&mut self, chosen: &[usize], outcomes: Vec<Result<()>>) -> Result<DispatchReport> {
        let (mut report, mut held_keys, mut kept) = (DispatchReport::default(), HashSet::new(), Vec::new());
        let mut outcomes = chosen.iter().zip(outcomes).peekable();
        let end = chosen.last().map_or(0, |last| last + 1);
        for (place, entry) in self.entries.drain(..end).enumerate() {
            let key = if let Order::Key(key) = entry.order { Some(key) } else { None };
            let outcome = outcomes.next_if(|(chosen, _)| **chosen == place).map(|(_, outcome)| outcome);
            let outcome = outcome.filter(|_| key.is_none_or(|key| !held_keys.contains(&key)));
            match outcome {
                Some(Ok(())) => {
                    self.weight -= entry.weight();
                    report.delivered += 1;
                    continue;
                }
                Some(Err(error)) if error.transient => report.transient = report.transient.or(Some(error)),
                Some(Err(error)) => match error.refused {
                    Some(Refused::Unknown) if chosen.len() > 1 => report.hides_refusal = true,
                    Some(Refused::Unknown | Refused::Record(_)) => {
                        self.weight -= entry.weight();
                        report.refused.push((entry.record, error));
                        continue;
                    }
                    _ => return Err(Error { refused: None, ..error }),
                },
                None => {}
            }
            held_keys.extend(key);
            kept.push(entry);
        }
        kept.into_iter().rev().for_each(|entry| self.entries.push_front(entry));
        Ok(report)
    }
}
