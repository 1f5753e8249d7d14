//! What a table's publications take of it: operations, columns and rows.

use std::collections::BTreeSet;
use std::fmt::Debug;
use std::rc::Rc;

use super::{Operation, Operations};

/// A publication's `WHERE`, which only the server can evaluate.
pub trait RowFilter: Debug {
    /// Whether a row passes. `old` supplies the unchanged TOAST values that `tuple` lacks.
    fn admits(&self, tuple: &[u8], old: Option<&[u8]>) -> bool;

    /// The attributes that it reads.
    fn positions(&self) -> &[usize];

    /// Whether a row of a first load passes. Its TOAST pointers still hold.
    fn admits_existing(&self, tuple: &[u8]) -> bool;

    /// The expression, as the catalog stores it.
    fn definition(&self) -> &str;
}

#[derive(Clone, Debug)]
pub struct Rule {
    pub operations: Operations,
    pub filter: Option<Rc<dyn RowFilter>>,
}

#[derive(Clone, Debug, Default)]
pub struct Published {
    /// A change is sent if any rule takes it.
    pub rules: Vec<Rule>,
    /// `None` without a column list.
    pub columns: Option<BTreeSet<String>>,
}

impl Rule {
    fn admits(&self, tuple: Option<&[u8]>, old: Option<&[u8]>) -> bool {
        self.filter.as_ref().zip(tuple).is_none_or(|(filter, tuple)| filter.admits(tuple, old))
    }
}

impl Published {
    fn takes_beside(&self, operation: Operation, tuple: Option<&[u8]>, old: Option<&[u8]>) -> bool {
        self.rules.iter().any(|rule| rule.operations.has(operation) && rule.admits(tuple, old))
    }

    /// Whether a change is sent. Without a tuple only the operation counts.
    pub fn takes(&self, operation: Operation, tuple: Option<&[u8]>) -> bool {
        self.takes_beside(operation, tuple, None)
    }

    /// A first load ignores `publish`, as a subscription's does.
    pub fn takes_existing(&self, tuple: &[u8]) -> bool {
        self.rules.iter().any(|rule| rule.filter.as_ref().is_none_or(|filter| filter.admits_existing(tuple)))
    }

    /// The definitions of the filters that decide which rows a first load takes. None if it takes all.
    pub(crate) fn filters_of_existing(&self) -> Vec<&str> {
        let filters = self.rules.iter().map(|rule| rule.filter.as_ref().map(|filter| filter.definition()));
        filters.collect::<Option<_>>().unwrap_or_default()
    }

    /// A row that enters the filter is created, and one that leaves it is deleted.
    pub fn update_becomes(&self, old: Option<&[u8]>, new: Option<&[u8]>) -> Option<Operation> {
        let is_in = self.takes_beside(Operation::Update, new, old);
        let was_in = if old.is_some() { self.takes(Operation::Update, old) } else { is_in };
        match (was_in, is_in) {
            (true, true) => Some(Operation::Update),
            (false, true) => Some(Operation::Create),
            (true, false) => Some(Operation::Delete),
            (false, false) => None,
        }
    }

    pub fn has_row_filter(&self) -> bool {
        self.rules.iter().any(|rule| rule.filter.is_some())
    }

    pub fn has_column(&self, name: &str) -> bool {
        self.columns.as_ref().is_none_or(|columns| columns.contains(name))
    }
}
