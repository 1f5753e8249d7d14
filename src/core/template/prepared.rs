//! A plan together with the templates of its records.

use std::ops::Deref;

use super::cache::Templates;
use super::{ReselectPlan, Template};
use crate::error::Result;
use crate::host::Host;
use crate::model::Table;
use crate::options::Settings;
use crate::plan::Plan;
use crate::record::RecordKind;

/// An estimate of the memory for a plan's own templates.
const TEMPLATE_BYTES: usize = 2 << 10;

/// What the encoder needs of a table: its plan, and the templates, which are made on first use and freed with it.
pub struct PreparedPlan {
    plan: Plan,
    pub(super) templates: Templates,
    pub(crate) reselect: Option<Box<ReselectPlan>>,
    shard_key: Vec<usize>,
    /// Has a reader send all rows, whatever its shard.
    pub is_in_every_shard: bool,
}

impl PreparedPlan {
    pub fn compile(table: &Table, settings: &Settings, host: &dyn Host) -> Result<Self> {
        let plan = Plan::compile(table, settings, host)?;
        let compile = |reselect| ReselectPlan::compile(table, &plan, reselect, host).map(Box::new);
        let reselect = settings.reselect.as_ref().map(compile).transpose()?;
        Ok(Self { reselect, ..Self::new(plan, settings, host) })
    }

    pub(crate) fn new(plan: Plan, settings: &Settings, host: &dyn Host) -> Self {
        let shard_key = settings.shard.map(|_| plan.choose_shard_key(settings, host)).unwrap_or_default();
        Self { shard_key, ..Self::from(plan) }
    }

    /// The columns that choose a row's shard.
    pub fn shard_key(&self) -> &[usize] {
        &self.shard_key
    }

    /// Lists the attributes by which the relay looks a row up again. None without `record.reselect`.
    pub fn lookup_key(&self) -> impl Iterator<Item = usize> {
        let key = self.reselect.iter().flat_map(|reselect| &reselect.key);
        key.map(|(index, _)| self.plan.columns[*index].position)
    }

    /// Estimates the memory that it takes.
    pub fn bytes(&self) -> usize {
        self.plan.bytes() + size_of::<Templates>() + TEMPLATE_BYTES
    }

    /// Finds a template that does not depend on the row, once it has been made. The inner `None` is a record that
    /// is not sent.
    #[inline]
    pub(crate) fn fixed_template(&self, kind: RecordKind) -> Option<Option<&Template>> {
        self.templates.fixed(kind)
    }
}

impl From<Plan> for PreparedPlan {
    fn from(plan: Plan) -> Self {
        Self {
            plan,
            templates: Templates::default(),
            reselect: None,
            shard_key: Vec::new(),
            is_in_every_shard: false,
        }
    }
}

impl Deref for PreparedPlan {
    type Target = Plan;

    #[inline(always)]
    fn deref(&self) -> &Plan {
        &self.plan
    }
}
