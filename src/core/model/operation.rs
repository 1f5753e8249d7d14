//! The kinds of change, and sets of them.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    Create,
    Update,
    Delete,
    Truncate,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Operations {
    pub create: bool,
    pub update: bool,
    pub delete: bool,
    pub truncate: bool,
}

impl Operations {
    #[inline]
    pub fn has(self, operation: Operation) -> bool {
        match operation {
            Operation::Create => self.create,
            Operation::Update => self.update,
            Operation::Delete => self.delete,
            Operation::Truncate => self.truncate,
        }
    }

    fn those(has: impl Fn(Operation) -> bool) -> Self {
        let [create, update, delete, truncate] =
            [Operation::Create, Operation::Update, Operation::Delete, Operation::Truncate].map(has);
        Self { create, update, delete, truncate }
    }

    pub fn with(self, others: Self) -> Self {
        Self::those(|operation| self.has(operation) || others.has(operation))
    }

    pub fn without(self, others: Self) -> Self {
        Self::those(|operation| self.has(operation) && !others.has(operation))
    }
}
