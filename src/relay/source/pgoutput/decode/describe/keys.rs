//! A table's keys. pgoutput shows the primary key's columns only under the default replica identity.

use std::collections::BTreeSet;

use wal2cdc_core::capture::{Keys, UniqueIndex};
use wal2cdc_core::model::{Identity, Table};

use super::super::memory::{Description, KeyNames};
use super::Sources;

fn is_same_set<T: Ord>(one: impl IntoIterator<Item = T>, other: impl IntoIterator<Item = T>) -> bool {
    BTreeSet::from_iter(one) == BTreeSet::from_iter(other)
}

impl Sources<'_> {
    /// Today's keys as positions. One with a column that the change lacks is left empty.
    fn present_keys(&self) -> Keys {
        let indexes = self.facts.iter().flat_map(|facts| &facts.indexes).map(|index| UniqueIndex {
            name: index.name.clone(),
            is_primary: index.is_primary,
            is_replica_identity: index.is_identity,
            is_deferrable: index.is_deferrable,
            columns: index.columns.clone(),
            key_count: index.key_count,
        });
        let keys = Keys::of(indexes.collect(), false);
        let position = |at: &usize| {
            self.columns.iter().position(|it| it.attribute().is_some_and(|it| it.number as usize == at + 1))
        };
        let positions = |key: &[usize]| key.iter().map(position).collect::<Option<_>>().unwrap_or_default();
        Keys {
            primary_key: positions(&keys.primary_key),
            unique_key: positions(&keys.unique_key),
            has_deferrable_key: keys.has_deferrable_key,
            identity: match &keys.identity {
                Identity::Columns(logged) => Identity::Columns(positions(logged)),
                other => other.clone(),
            },
        }
    }

    /// Whether today's primary key has a column that the publications leave out.
    fn lacks_key_column(&self) -> bool {
        let Some(facts) = self.facts else { return false };
        let primary = facts.indexes.iter().filter(|index| index.is_primary);
        let key: Vec<_> = primary.flat_map(|index| index.columns.iter().take(index.key_count)).collect();
        facts.live().any(|it| {
            key.contains(&&it.number) && self.position(&it.name).is_none() && !facts.publishes(0, &it.name)
        })
    }

    /// The keys at the change. `None` if pgoutput's own message gives them.
    pub(super) fn keys_to_remember(&self) -> Option<KeyNames> {
        let present = self.present_keys();
        let names = |key: &[usize]| key.iter().map(|&at| self.columns[at].column.name.clone()).collect();
        let unique = if present.primary_key.is_empty() { names(&present.unique_key) } else { Vec::new() };
        let today = KeyNames { primary: names(&present.primary_key), unique };
        let remembered = self.remembered.and_then(|it| it.keys.as_ref());
        let remembered =
            remembered.filter(|it| it.primary.iter().chain(&it.unique).all(|it| self.position(it).is_some()));

        let logged = self.relation.logged();
        if self.relation.identity != b'd' || self.lacks_key_column() {
            return Some(self.choose(today, remembered));
        }
        let is_sent = |name: &&String| self.relation.position(name).is_some();
        let fits = |keys: &&KeyNames| is_same_set(keys.primary.iter().filter(is_sent), &logged);
        if !logged.is_empty() {
            return [Some(&today), remembered]
                .into_iter()
                .flatten()
                .find(fits)
                .filter(|it| it.primary != logged)
                .cloned();
        }
        // Only a deferrable key is no replica identity. Any other has been added since.
        let is_added =
            self.facts.is_some_and(|facts| facts.indexes.iter().any(|it| it.is_primary && it.is_identity));
        Some(match is_added && !fits(&&today) {
            true => remembered.cloned().unwrap_or_default(),
            false => self.choose(today, remembered),
        })
    }

    /// Chooses between today's keys and the remembered ones, where pgoutput shows neither.
    fn choose(&self, today: KeyNames, remembered: Option<&KeyNames>) -> KeyNames {
        let Some(moment) = self.moment.filter(|_| remembered != Some(&today)) else { return today };
        let name = &self.relation.name;
        let doubt = |problem: String| {
            let hint =
                "Its records may have another key than they had then. message.key.columns fixes the key.";
            self.context.host.doubt(problem, hint);
        };
        let Some(facts) = self.facts else {
            if remembered.is_none() && self.relation.logs_whole_row() {
                doubt(format!("table {name} has been dropped, so its key is not known"));
            }
            return remembered.cloned().unwrap_or_default();
        };
        let mut deciding = facts.indexes.iter().filter(|index| index.is_primary || today.primary.is_empty());
        let is_newer = deciding.any(|index| self.is_later(index.writer));
        match remembered {
            Some(remembered) if is_newer => remembered.clone(),
            // A dropped key leaves no row in the catalog that could tell when.
            Some(remembered) if today.primary.is_empty() && !moment.is_altered => {
                self.expire_at(moment.snapshot.xmax);
                remembered.clone()
            }
            None if is_newer => {
                doubt(format!("the key of table {name} is newer than some of its changes"));
                today
            }
            _ => today,
        }
    }

    /// Whether the key is beyond doubt: pgoutput shows its only column, or it has not changed since.
    pub(super) fn is_key_certain(&self, description: &Description) -> bool {
        let is_shown = self.relation.identity == b'd' && self.relation.logged().len() == 1;
        if is_shown && self.context.settings.key_columns.is_empty() {
            return true;
        }
        let Some(facts) = self.facts else { return false };
        let today = self.present_keys().primary_key;
        let mut deciding = facts.indexes.iter().filter(|index| index.is_primary || today.is_empty());
        !deciding.any(|index| self.is_later(index.writer))
            && self.primary_key(description).iter().filter_map(|name| self.position(name)).eq(today)
    }

    /// Names the primary key's columns.
    pub fn primary_key(&self, description: &Description) -> Vec<String> {
        description.keys.as_ref().map_or_else(|| self.relation.logged(), |keys| keys.primary.clone())
    }

    pub(super) fn add_keys(&self, table: &mut Table, description: &Description) {
        let positions =
            |names: &[String]| names.iter().filter_map(|name| self.position(name)).collect::<Vec<_>>();
        table.primary_key = positions(&self.primary_key(description));
        table.has_deferrable_key = self.present_keys().has_deferrable_key;
        table.unique_key = description.keys.as_ref().map(|keys| positions(&keys.unique)).unwrap_or_default();
        table.identity =
            self.identity((!self.relation.logs_whole_row()).then(|| self.relation.logged()).as_deref());
    }

    /// Gives the identity of these columns, or with `None` of the whole row.
    pub fn identity(&self, logged: Option<&[String]>) -> Identity {
        let Some(logged) = logged else { return Identity::Full };
        let logged: Vec<_> = logged.iter().filter_map(|name| self.position(name)).collect();
        match self.present_keys().identity {
            _ if logged.is_empty() => Identity::Nothing,
            Identity::Columns(in_order) if is_same_set(&in_order, &logged) => Identity::Columns(in_order),
            _ => Identity::Columns(logged),
        }
    }
}
