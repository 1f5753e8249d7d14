//! What the entries up to the moment say about the row.

use std::collections::BTreeSet;

use serde_json::value::RawValue;

use super::{Alteration, Image, Images, Step};
use crate::options::{AfterImage, BeforeImage};

#[derive(Default)]
pub(super) struct KnownRow {
    pub values: Image,
    /// Whether the row is known to exist, and each of its columns is in `values` or in `lacking`.
    pub is_whole: bool,
    /// The columns whose values are unknown. `values` may have a placeholder for them.
    pub lacking: BTreeSet<String>,
}

impl KnownRow {
    pub fn is_complete(&self) -> bool {
        self.is_whole && self.lacking.is_empty()
    }

    pub fn altered(self, alteration: &Alteration) -> Self {
        // A partition can be heard of after its root's columns were.
        if alteration.is_filled && alteration.added.is_empty() {
            return Self::default();
        }
        let renamed = |name: &String| alteration.later_name(name).map(str::to_owned);
        let lacking = self.lacking.iter().filter_map(renamed).collect();
        let mut known = Self { values: alteration.apply(self.values), is_whole: self.is_whole, lacking };
        let added = alteration.added.iter().cloned();
        if alteration.is_filled {
            known.lacking.extend(added);
        } else {
            known.values.0.extend(added.map(|name| (name, RawValue::NULL.to_owned())));
        }
        known
    }
}

/// Applies an entry to what is known of the row. `None` stands for no row.
pub(super) fn after(earlier: Option<KnownRow>, step: &Step, images: Images) -> Option<KnownRow> {
    match step.op {
        "t" if step.is_partial => return Some(KnownRow::default()),
        "d" | "t" => return None,
        _ if step.moved_out => return None,
        _ => {}
    }
    let Some(new) = step.after.filter(|_| images.after != AfterImage::Key).and_then(Image::parse) else {
        return Some(KnownRow::default());
    };
    let earlier = earlier.filter(|_| step.op != "c" && !step.moved_in).unwrap_or_default();
    let unavailable = step.unavailable();
    let lacks_old_row = unavailable.iter().any(|name| name == "before");
    let mut lacking: BTreeSet<_> =
        unavailable.iter().filter_map(|name| name.strip_prefix("after.")).map(str::to_owned).collect();

    if images.after == AfterImage::Full || step.op == "c" || lacks_old_row {
        let mut values = new;
        // Without the old row, the WAL lacks a large value that an update left alone. An earlier entry may have it.
        if lacks_old_row || !images.keep_old_values() {
            let mut carried = earlier.values.without(&earlier.lacking);
            carried.0.retain(|name, _| lacking.remove(name));
            values = values.overlaid(carried);
        }
        return Some(KnownRow { values, is_whole: true, lacking });
    }
    let old_row = step.before.filter(|_| images.before == BeforeImage::Full && unavailable.is_empty());
    if let Some(row) = old_row.and_then(Image::parse) {
        return Some(KnownRow { values: row.overlaid(new), is_whole: true, lacking });
    }
    lacking.extend(earlier.lacking.into_iter().filter(|name| !new.0.contains_key(name)));
    Some(KnownRow { values: earlier.values.overlaid(new), is_whole: earlier.is_whole, lacking })
}
