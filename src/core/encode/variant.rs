//! Finds which variant of its record a row needs.

use super::change::{Change, ImageColumns};
use super::row::ColumnValue;
use super::values::{ColumnFault, Values};
use crate::codec::{Codec, Mask, SchemaMismatch};
use crate::host::Host;
use crate::options::{BinaryMode, Settings, UnavailableMode};
use crate::record::{Needs, Side, Variant};

/// Fills `variant` in with the row's answers to `needs`.
pub fn answer(
    change: &Change,
    needs: Needs,
    variant: &mut Variant,
    values: &mut Values,
    settings: &Settings,
    host: &dyn Host,
) -> Result<(), ColumnFault> {
    if let Some((side, index)) = needs.route {
        values.text(change, side, index, |text| variant.route.extend(text))?;
    }
    if let Some(index) = needs.empty_payload {
        let can_be_blank = !matches!(change.plan.columns[index].codec, Codec::Bytes(BinaryMode::Bytes));
        let is_empty = |text: Option<&str>| text.is_none_or(|text| can_be_blank && text.trim().is_empty());
        variant.empty_payload = values.text(change, Side::After, index, is_empty)?;
    }
    if let Some((index, expansion)) = needs.payload_schema {
        variant.payload_schema =
            values.text(change, Side::After, index, |text| expansion.schema_of(text?))?;
    }
    if let Some(index) = needs.schema_version {
        variant.schema_version = values.text(change, Side::After, index, |text| text?.parse().ok())?;
    }
    if needs.withheld {
        variant.withheld.extend(change.plan.sent.iter().filter(|&&index| {
            let column = &change.plan.columns[index];
            matches!(change.value(Side::After, column), ColumnValue::Toasted | ColumnValue::Withheld)
                && !matches!(column.mask.as_deref(), Some(Mask::Fixed(_)))
        }));
    }
    if needs.image_columns != [false; 2] {
        add_absent_columns(change, needs, variant, settings, host);
    }
    if needs.mismatches {
        for side in [Side::Before, Side::After] {
            for index in change.columns(side, host) {
                variant.mismatches.extend(
                    mismatch(change, side, index, settings, host).map(|mismatch| (side, index, mismatch)),
                );
            }
        }
        add_mismatches_outside_images(change, needs, variant, settings, host);
    }
    Ok(())
}

#[inline(never)]
fn add_absent_columns(
    change: &Change,
    needs: Needs,
    variant: &mut Variant,
    settings: &Settings,
    host: &dyn Host,
) {
    let omits = settings.unavailable == UnavailableMode::Omit;
    for side in [Side::Before, Side::After].into_iter().filter(|&side| needs.image_columns[side as usize]) {
        variant.lacks_before |= side == Side::Before && matches!(change.before, ImageColumns::Null);
        // Both lists are in table order.
        let mut present = change.columns(side, host).peekable();
        for &index in &change.plan.sent {
            let value = || change.value(side, &change.plan.columns[index]);
            if present.next_if_eq(&index).is_none() {
                variant.absent.push((side, index, false));
            } else if omits && matches!(value(), ColumnValue::Toasted | ColumnValue::Withheld) {
                variant.absent.push((side, index, true));
            }
        }
    }
}

/// Adds the mismatches of a key's columns and of those that transforms take, whether or not an image has them.
#[inline]
fn add_mismatches_outside_images(
    change: &Change,
    needs: Needs,
    variant: &mut Variant,
    settings: &Settings,
    host: &dyn Host,
) {
    let (plan, in_images) = (change.plan, variant.mismatches.len());
    let mut add = |side: Side, columns: &[usize]| {
        for &index in columns {
            if let Some(mismatch) = mismatch(change, side, index, settings, host)
                && !matches!(change.value(side, &plan.columns[index]), ColumnValue::Unlogged)
            {
                variant.mismatches.push((side, index, mismatch));
            }
        }
    };
    if let Some(side) = needs.key_mismatches {
        add(side, if side == Side::Before { &plan.delete_key } else { &plan.key });
    }
    for side in [Side::Before, Side::After].into_iter().filter(|&side| needs.column_mismatches[side as usize])
    {
        if !matches!(change.image(side), ImageColumns::Columns(columns) if columns.len() == plan.sent.len()) {
            add(side, &plan.sent);
        }
    }
    if variant.mismatches.len() > in_images {
        variant.mismatches.sort_unstable_by_key(|&(side, index, _)| (side, index));
        variant.mismatches.dedup();
    }
}

#[inline]
fn mismatch(
    change: &Change,
    side: Side,
    index: usize,
    settings: &Settings,
    host: &dyn Host,
) -> Option<SchemaMismatch> {
    let column = &change.plan.columns[index];
    if settings.fixed_schemas {
        // Only a row from before a migration has such a null, where the catalog is read as it is today.
        let is_older = column.required && matches!(change.value(side, column), ColumnValue::Null);
        return is_older.then_some(SchemaMismatch::Null);
    }
    // With replace.null.with.default=false the reader is told to keep nulls, too.
    let null_fits = !column.required && (column.default.is_none() || !settings.null_as_default);
    match change.value(side, column) {
        ColumnValue::Null => (!null_fits).then_some(SchemaMismatch::Null),
        ColumnValue::Unlogged => (!null_fits && column.fill.is_none()).then_some(SchemaMismatch::Null),
        ColumnValue::Toasted | ColumnValue::Withheld => {
            (!column.placeholder(settings).typed).then_some(SchemaMismatch::Placeholder)
        }
        value if column.codec.can_mismatch(null_fits) => column.codec.mismatch(value.bytes(host)?),
        _ => None,
    }
}
