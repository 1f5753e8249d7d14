//! Finds composite values that are older than a change of their type.
//!
//! `ALTER TYPE … ALTER ATTRIBUTE` is refused while a column has the type, but a value that a variable held meanwhile
//! can be stored afterwards. Its bytes are then those of the former attribute. Minor releases that know this stamp
//! each value with its type's version, and refuse to read one whose stamp does not match.

use super::array::Array;
use super::range::Ranges;
use super::tuple::Tuple;
use super::{Form, Span, u16_at, u32_at};
use crate::error::Fault;
use crate::host::Host;
use crate::model::{CompositeField, NestedType, Nesting, TextOutput};

// Places in the header of a composite value, after its varlena header.
const VERSION_LOW_AT: usize = 0;
const VERSION_HIGH_AT: usize = 8;
const ITEM_NUMBER_AT: usize = 12;
const INFOMASK_AT: usize = 16;
/// `HEAP_IS_DATUM`, which values from before the stamps lack.
const IS_DATUM: u16 = 0x0c00;
/// `VersionedDatumOffsetNumber`
const IS_STAMPED: u16 = 0xfffc;

impl TextOutput {
    /// Whether [`TextOutput::is_outdated`] can be true of any value.
    pub fn is_versioned(&self) -> bool {
        self.nesting.as_ref().is_some_and(|nesting| nesting.is_versioned)
    }

    /// Whether the value is, or has in it, a composite that the server would refuse. Damage is left for the codec to
    /// report.
    pub fn is_outdated(&self, value: &[u8], host: &dyn Host) -> bool {
        self.is_versioned() && has_outdated(self, value, host) == Ok(true)
    }
}

impl Nesting {
    /// Whether a composite is outdated itself, whatever its fields are.
    pub fn is_outdated_row(&self, value: &[u8]) -> bool {
        let (NestedType::Composite(members), Ok(tuple), Ok(Some(stamp))) =
            (&self.container, Tuple::composite(value), stamp(value))
        else {
            return false;
        };
        self.is_versioned && !fits(stamp, tuple.stored(), members)
    }
}

fn has_outdated(output: &TextOutput, value: &[u8], host: &dyn Host) -> Result<bool, Fault> {
    let Some(nesting) = &output.nesting else { return Ok(false) };
    let inside = |output: &TextOutput, span: Span, data: &[u8]| match span.form {
        _ if output.nesting.is_none() => Ok(false),
        Form::Plain => has_outdated(output, span.of(data), host),
        Form::Packed => {
            host.allow_cancel();
            has_outdated(output, host.unpack(span.of(data)), host)
        }
        _ => Ok(false),
    };
    let (mut ranges, bound) = match &nesting.container {
        NestedType::Composite(members) => {
            if nesting.is_outdated_row(value) {
                return Ok(true);
            }
            let mut tuple = Tuple::composite(value)?;
            for member in members {
                let span = tuple.next(member.attribute.storage)?;
                let Some(output) = &member.output else { continue };
                let is_outdated = match (span.form, &member.attribute.missing) {
                    (Form::Missing, Some(missing)) => has_outdated(output, missing, host)?,
                    _ => inside(output, span, tuple.data)?,
                };
                if is_outdated {
                    return Ok(true);
                }
            }
            return Ok(false);
        }
        NestedType::Array(element) => {
            let mut array = Array::read(value)?;
            for _ in 0..array.count()? {
                if inside(&element.output, array.next(element.storage)?, array.data)? {
                    return Ok(true);
                }
            }
            return Ok(false);
        }
        NestedType::Range(bound) => (Ranges::of_range(value, bound.storage)?, bound),
        NestedType::Multirange(bound) => (Ranges::of_multirange(value, bound.storage)?, bound),
    };
    while let Some(range) = ranges.next()? {
        for span in range.bounds {
            if inside(&bound.output, span, ranges.data)? {
                return Ok(true);
            }
        }
    }
    Ok(false)
}

/// The version that a value was made under: 0 if it is older than the stamps, `None` if the server does not check it.
fn stamp(value: &[u8]) -> Result<Option<u64>, Fault> {
    if u16_at(value, INFOMASK_AT)? & IS_DATUM != IS_DATUM {
        return Ok(Some(0));
    }
    // The upper half lies where a block number would, as two 16-bit words with the higher first.
    let high = u32_at(value, VERSION_HIGH_AT)?.rotate_left(16);
    let version = u64::from(high) << 32 | u64::from(u32_at(value, VERSION_LOW_AT)?);
    Ok((u16_at(value, ITEM_NUMBER_AT)? == IS_STAMPED).then_some(version))
}

/// A change to an attribute renews its version and those after it. So a value fits if its last attribute has the
/// version that it had then; attributes that were added since do not matter.
fn fits(stamp: u64, stored: usize, members: &[CompositeField]) -> bool {
    stored == 0 || members.get(stored - 1).or(members.last()).map_or(0, |member| member.version) == stamp
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Attribute, Storage};

    #[test]
    fn a_stamp_is_read_from_its_two_places() {
        let mut header = [0; 20];
        assert_eq!(stamp(&header), Ok(Some(0)));
        header[..4].copy_from_slice(&[8, 7, 6, 5]);
        header[8..12].copy_from_slice(&[2, 1, 4, 3]);
        header[17] = 0x0c;
        assert_eq!(stamp(&header), Ok(None));
        header[12..14].copy_from_slice(&[0xfc, 0xff]);
        assert_eq!(stamp(&header), Ok(Some(0x0102_0304_0506_0708)));
    }

    #[test]
    fn only_the_stored_attributes_count() {
        let attribute = Attribute { storage: Storage { length: Some(4), align: 4 }, missing: None };
        let members =
            [0, 7, 9].map(|version| CompositeField { attribute: attribute.clone(), output: None, version });
        assert!(fits(5, 0, &members) && fits(0, 1, &members) && fits(7, 2, &members) && fits(9, 3, &members));
        assert!(!fits(0, 2, &members) && !fits(7, 3, &members));
    }
}
