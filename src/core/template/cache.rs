//! Templates, made on first use and kept.
//!
//! Most kinds of record have one small template for each table, which its prepared plan keeps. Others depend a little
//! on the row, as when a column gives the topic or a schema must describe a null. Those have one template for each
//! [`Variant`], and all tables share one [`TemplateCache`] for them.

use std::cell::{Cell, OnceCell};
use std::rc::Rc;
use std::sync::atomic::{AtomicU64, Ordering};

use super::compile::compile;
use super::{PreparedPlan, Template};
use crate::cache::Cache;
use crate::error::{Code, Error, Result};
use crate::host::Host;
use crate::options::Settings;
use crate::record::{Needs, Record, RecordBuilder, RecordKind, Variant};

/// For the templates of rows that need nothing special: a few for each table.
const USUAL_BYTES: usize = 24 << 20;
/// For all other variants. Rows can ask for any number of them, so they must not crowd the usual ones out.
const UNUSUAL_BYTES: usize = 8 << 20;
/// A round that finds no template has learnt of a need, and [`Needs`] has eleven.
const MAX_ROUNDS: usize = 12;

#[derive(Default)]
struct OfKind {
    needs: Cell<Needs>,
    /// The template, if it has no needs.
    fixed: OnceCell<Option<Rc<Template>>>,
}

/// What is known of the records of one plan, or of those that belong to no table.
pub struct Templates {
    /// Tells these from all others in a [`TemplateCache`].
    id: u64,
    kinds: [OnceCell<Box<OfKind>>; RecordKind::COUNT],
}

/// A record that its sender lays out itself, with its templates. It serves one encoder.
pub struct CustomRecord {
    build: fn(&RecordBuilder) -> Record,
    templates: Templates,
}

impl CustomRecord {
    pub fn new(build: fn(&RecordBuilder) -> Record) -> Self {
        Self { build, templates: Templates::default() }
    }
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct TemplateKey {
    templates: u64,
    kind: RecordKind,
    variant: Variant,
}

/// Makes templates, and keeps those that depend on the row or belong to no table.
pub struct TemplateCache {
    settings: Rc<Settings>,
    database: String,
    tableless: Templates,
    usual: Cache<TemplateKey, Option<Rc<Template>>>,
    unusual: Cache<TemplateKey, Option<Rc<Template>>>,
    /// The row at hand's. It is kept for its buffers.
    key: TemplateKey,
}

impl Default for Templates {
    fn default() -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        Self { id: NEXT_ID.fetch_add(1, Ordering::Relaxed), kinds: Default::default() }
    }
}

impl Templates {
    /// The usual template of a record that does not depend on the row's values, once it has been made.
    #[inline]
    pub fn fixed(&self, kind: RecordKind) -> Option<Option<&Template>> {
        self.kinds[kind as usize].get()?.fixed.get().map(Option::as_deref)
    }
}

impl TemplateCache {
    pub fn new(settings: Rc<Settings>, database: &str) -> Self {
        Self {
            settings,
            database: database.to_owned(),
            tableless: Templates::default(),
            usual: Cache::new(USUAL_BYTES),
            unusual: Cache::new(UNUSUAL_BYTES),
            key: TemplateKey { templates: 0, kind: RecordKind::Create, variant: Variant::default() },
        }
    }

    /// Finds or makes a record's template; `None` if the record is not sent. `answer` fills a variant in for the row
    /// at hand.
    pub fn find(
        &mut self,
        prepared: Option<&PreparedPlan>,
        custom: Option<&CustomRecord>,
        kind: RecordKind,
        host: &dyn Host,
        mut answer: impl FnMut(Needs, &mut Variant) -> Result<()>,
    ) -> Result<Option<Rc<Template>>> {
        let (settings, database, plan) = (&*self.settings, &*self.database, prepared.map(|plan| &**plan));
        let tableless = custom.map_or(&self.tableless, |custom| &custom.templates);
        let templates = prepared.map_or(tableless, |plan| &plan.templates);
        let of_kind = templates.kinds[kind as usize].get_or_init(Box::default);
        let key = &mut self.key;
        (key.templates, key.kind) = (templates.id, kind);
        for _ in 0..MAX_ROUNDS {
            let needs = of_kind.needs.get();
            key.variant.clear();
            answer(needs, &mut key.variant)?;
            let variant = &key.variant;
            let is_fixed = variant.is_usual() && needs == Needs::default();
            let cache = if variant.is_usual() { &mut self.usual } else { &mut self.unusual };
            if let Some(template) = if is_fixed { of_kind.fixed.get() } else { cache.get(key) } {
                return Ok(template.clone());
            }
            host.allow_cancel();
            let builder =
                RecordBuilder { settings, database, host, plan, kind, variant, needs: Cell::new(needs) };
            let record = custom.map_or_else(|| builder.record(), |custom| (custom.build)(&builder));
            let template = compile(&builder, record)?.map(Rc::new);
            // A record that asked something new got a blank answer.
            if of_kind.needs.replace(builder.needs.get()) != builder.needs.get() {
                continue;
            }
            if is_fixed {
                return Ok(of_kind.fixed.get_or_init(|| template).clone());
            }
            let bytes = variant.heap_bytes() + template.as_deref().map_or(0, Template::bytes);
            cache.insert(key.clone(), template.clone(), bytes);
            return Ok(template);
        }
        Err(Error::new(
            Code::NotSupported,
            "the transforms do not agree on which columns shape a record",
            "Give each transform a predicate, so that only one of them routes a record by a column.",
        ))
    }
}
