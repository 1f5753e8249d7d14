//! Finds the ranges of keys whose rows differ, from a count and a checksum that each server works out for each range.
//!
//! A range is one of the key's hash, since two servers need not sort text alike. If they even hash or print a row
//! differently, its range is compared row by row, and no harm is done.

use std::collections::{BTreeMap, BTreeSet};

use super::load::{Size, check_unchanged};
use super::{Pair, Reading};
use crate::error::{Error, INSUFFICIENT_PRIVILEGE, Result};
use crate::postgres::{Connection, Row};
use crate::source::tables::sql_name;

const RANGE_BYTES: u64 = 64 << 10;
const MAX_RANGES: u64 = 4096;
/// The pages that are summed up under one lock. Each part gives a row for each range.
const PART_PAGES: u64 = 32_768;

pub enum Ranges {
    None,
    /// The filter for their rows.
    Some(String),
    All,
}

/// The number of rows and the sum of their hashes, by range.
#[derive(Default)]
struct Sums(BTreeMap<u32, (u64, i128)>);

impl Sums {
    fn add(&mut self, rows: Vec<Row>) -> Result<()> {
        for row in rows {
            let sum: i128 = row
                .get::<String>(2)?
                .parse()
                .map_err(|_| Error::fatal("PostgreSQL sent a checksum that is no number"))?;
            let range = self.0.entry(row.get(0)?).or_default();
            *range = (range.0 + row.get::<u64>(1)?, range.1 + sum);
        }
        Ok(())
    }
}

impl Pair<'_> {
    /// Compares the SQL expression `text` over the rows, in ranges of `key`. `None` if the source cannot work it out:
    /// only the encoder knows the rows of a table with a row filter.
    pub(super) fn differing_ranges(
        &self,
        source: &mut Reading,
        copy: &mut Connection,
        [key, text]: [&str; 2],
    ) -> Result<Option<Ranges>> {
        if !self.definition.row_filters.is_empty() {
            return Ok(None);
        }
        let sizes = self
            .members
            .iter()
            .map(|member| Size::of(source.connection, member))
            .collect::<Result<Vec<_>>>()?;
        let count = (sizes.iter().map(|size| size.bytes).sum::<u64>() / RANGE_BYTES)
            .next_power_of_two()
            .min(MAX_RANGES);
        let range = format!("hashtext({key}) & {}", count - 1);
        let sum_up = |rows: &str| {
            format!(
                "SAVEPOINT sums; SET LOCAL enable_sort = off;
                 SELECT range, count(*), sum(hash) FROM (
                     SELECT {range}, hashtextextended({text}, 0) FROM {rows} OFFSET 0) hashed (range, hash) GROUP BY 1"
            )
        };
        const END: &str = "ROLLBACK TO sums; RELEASE sums";

        // The copy works meanwhile.
        copy.start_query(&format!("{}; {END}", sum_up(&self.layout.table.rows())))?;
        let (mut wanted, mut found, mut done) = (Sums::default(), Sums::default(), 0);
        let all_pages: u64 = sizes.iter().map(|size| size.pages).sum();
        let mut read_source = || {
            for (member, size) in self.members.iter().zip(&sizes) {
                for (pages, places) in size.parts(PART_PAGES) {
                    (source.progress)(format!("{}% compared", 100 * done / all_pages.max(1)));
                    let rows = format!(
                        "ONLY {} WHERE {}",
                        sql_name(&member.name),
                        places.as_deref().unwrap_or("true")
                    );
                    wanted.add(source.connection.query(&sum_up(&rows))?)?;
                    check_unchanged(source.connection, member, self.definition.members[&member.oid])?;
                    source.connection.execute(END)?;
                    done += pages;
                }
            }
            Ok(())
        };
        let read: Result<()> = read_source();
        found.add(copy.all_rows().map_err(|error| self.explain(error, None))?)?;
        match read {
            // The role may read the partitions only through their root, as the encoder can.
            Err(error) if error.has_sqlstate(INSUFFICIENT_PRIVILEGE) => {
                return source.connection.execute(END).map(|()| None);
            }
            read => read?,
        }

        let ranges =
            wanted.0.keys().chain(found.0.keys()).filter(|range| wanted.0.get(range) != found.0.get(range));
        let differing: Vec<_> = ranges.collect::<BTreeSet<_>>().into_iter().map(u32::to_string).collect();
        Ok(Some(match differing.len() as u64 {
            0 => Ranges::None,
            all if all == count => Ranges::All,
            _ => Ranges::Some(format!("{range} = ANY ('{{{}}}'::int4[])", differing.join(","))),
        }))
    }
}
