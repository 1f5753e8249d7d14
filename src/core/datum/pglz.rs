//! `pglz`, PostgreSQL's default compression. The server copies literals byte by byte, which costs more than all the
//! encoding of a large value.
//!
//! A control byte describes the next eight items, from its lowest bit up: 0 is a literal byte, and 1 a match.

use super::u32_at;

const STEP: usize = 16;
/// The room that [`Compressed::expand`] needs after the contents, since it copies in whole steps.
pub const SLACK: usize = STEP;
/// The varlena header, then the length of the contents with the method in its two highest bits.
const HEADER: usize = 8;
/// A match of this length has a third byte, which is added to it.
const LONG_MATCH: usize = 18;

/// A value that is compressed with pglz.
pub struct Compressed<'a> {
    /// The length of its contents.
    pub len: usize,
    items: &'a [u8],
}

impl<'a> Compressed<'a> {
    /// Reads a varlena with its header. `None` if it is in any other form.
    pub fn read(varlena: &'a [u8]) -> Option<Self> {
        let (header, len) = (u32_at(varlena, 0).ok()? as usize, u32_at(varlena, 4).ok()? as usize);
        (header == varlena.len() << 2 | 2 && len >> 30 == 0).then(|| Self { len, items: &varlena[HEADER..] })
    }

    /// Writes the contents to the start of `out`, and returns them. `None` if the value is damaged.
    pub fn expand<'o>(&self, out: &'o mut [u8]) -> Option<&'o [u8]> {
        let (mut rest, mut at) = (self.items, 0);
        while let [control, items @ ..] = rest {
            // The ninth bit marks the end.
            let mut control = u32::from(*control) | 0x100;
            rest = items;
            loop {
                let place = out.get_mut(at..)?.first_chunk_mut::<8>()?;
                match rest.first_chunk() {
                    Some(bytes) => *place = *bytes,
                    None => place[..rest.len()].copy_from_slice(rest),
                }
                let literals = (control.trailing_zeros() as usize).min(rest.len());
                (rest, at, control) = (&rest[literals..], at + literals, control >> literals);
                if control == 1 || rest.is_empty() {
                    break;
                }
                let ([first, second], after) = rest.split_first_chunk()?;
                let (mut len, distance) =
                    (usize::from(first & 0x0f) + 3, usize::from(first >> 4) << 8 | usize::from(*second));
                (rest, control) = (after, control >> 1);
                if len == LONG_MATCH {
                    len += usize::from(*rest.split_off_first()?);
                }
                at = repeat(out, at, distance, len)?;
            }
        }
        out.get(..at).filter(|_| at == self.len)
    }
}

/// Repeats what lies `distance` before `at`, for `len` bytes. Returns their end.
#[inline(always)]
fn repeat(out: &mut [u8], mut at: usize, mut distance: usize, len: usize) -> Option<usize> {
    let end = at + len;
    if distance == 0 {
        return None;
    }
    while at < end {
        let step: [u8; STEP] = *out.get(at.checked_sub(distance)?..)?.first_chunk()?;
        *out.get_mut(at..)?.first_chunk_mut()? = step;
        // A short pattern is there twice now.
        (at, distance) = if distance < STEP { (at + distance, 2 * distance) } else { (at + STEP, distance) };
    }
    Some(end)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Random items, and what they stand for.
    fn sample(random: &mut fastrand::Rng) -> (Vec<u8>, Vec<u8>) {
        let (mut items, mut contents, mut control_at) = (Vec::new(), Vec::new(), 0);
        for index in 0..random.usize(0..60) {
            if index % 8 == 0 {
                control_at = items.len();
                items.push(0);
            }
            if contents.is_empty() || random.bool() {
                contents.push(random.u8(..));
                items.extend(contents.last());
                continue;
            }
            let [farthest, longest] = [[20, 4095], [19, 273]].map(|both| both[random.usize(..2)]);
            let (distance, len) = (random.usize(1..=farthest.min(contents.len())), random.usize(3..=longest));
            items[control_at] |= 1 << (index % 8);
            items.extend([(distance >> 8 << 4 | (len.min(LONG_MATCH) - 3)) as u8, distance as u8]);
            items.extend(len.checked_sub(LONG_MATCH).map(|more| more as u8));
            (0..len).for_each(|_| contents.push(contents[contents.len() - distance]));
        }
        (items, contents)
    }

    fn expand(items: &[u8], len: usize) -> Option<Vec<u8>> {
        let header = [((HEADER + items.len()) << 2 | 2) as u32, len as u32].map(u32::to_le_bytes).concat();
        Compressed::read(&[&header, items].concat())?.expand(&mut vec![0; len + SLACK]).map(<[u8]>::to_vec)
    }

    #[test]
    fn it_gives_what_copying_byte_by_byte_gives() {
        let mut random = fastrand::Rng::with_seed(5);
        for (items, contents) in (0..3000).map(|_| sample(&mut random)) {
            assert_eq!(expand(&items, contents.len()), Some(contents));
        }
    }

    #[test]
    fn damage_is_refused_or_gives_the_stated_length() {
        let mut random = fastrand::Rng::with_seed(6);
        for _ in 0..3000 {
            let (mut items, contents) = sample(&mut random);
            assert_eq!(expand(&items, contents.len() + 1), None);
            if !items.is_empty() {
                assert_eq!(expand(&items[..items.len() - 1], contents.len()), None);
                assert_eq!(expand(&items, contents.len() - 1), None);
                let at = random.usize(..items.len());
                items[at] = random.u8(..);
                assert!(expand(&items, contents.len()).is_none_or(|other| other.len() == contents.len()));
            }
        }
    }

    #[test]
    fn other_forms_are_not_taken() {
        let (plain, lz4) = ([8 << 2, 0, 0, 0, 0, 0, 0, 0], [8 << 2 | 2, 0, 0, 0, 0, 0, 0, 0x40]);
        assert!([&plain[..], &lz4, &[1, 18]].into_iter().all(|varlena| Compressed::read(varlena).is_none()));
    }
}
