//! Reads the source's rows through the encoder, and sends them by `COPY`.

use std::sync::Arc;
use std::thread;

use crossbeam_channel::{Sender, bounded};
use postgres_protocol::escape::escape_literal;

use super::super::stream::event::{Event, unreadable};
use super::super::stream::mapping::Mapping;
use super::super::stream::values::{Value, write_line};
use super::{Pair, Reading};
use crate::error::{Error, Result};
use crate::lsn::Lsn;
use crate::postgres::Connection;
use crate::record::Record;
use crate::source::tables::{CapturedTable, Marks, Part, TableReader, sql_name};

/// The pages that are read under one lock, and into memory, so that a slow copy keeps no table locked.
const PART_PAGES: u64 = 256;
/// The same if few of their rows are wanted.
const SPARSE_PART_PAGES: u64 = 4096;
/// A part whose rows take more than this is passed on while it is read.
const CHUNK_BYTES: usize = 8 << 20;

/// How large a member is now, which covers all that an earlier snapshot sees.
pub struct Size {
    pub pages: u64,
    /// With its TOAST values.
    pub bytes: u64,
    /// Whether the role may select rows by their place.
    has_places: bool,
}

impl Size {
    pub fn of(connection: &mut Connection, member: &CapturedTable) -> Result<Self> {
        let row = connection.query_one(&format!(
            "SELECT coalesce(pg_relation_size(id) / current_setting('block_size')::int8, 0), coalesce(pg_table_size(id), 0),
                    has_column_privilege(id, 'ctid', 'SELECT') IS TRUE FROM (VALUES ({}::oid)) given (id)",
            member.oid
        ))?;
        Ok(Self { pages: row.get(0)?, bytes: row.get(1)?, has_places: row.get(2)? })
    }

    /// Cuts it into parts. Each has its number of pages and its filter.
    pub fn parts(&self, pages: u64) -> Vec<(u64, Option<String>)> {
        if !self.has_places || self.pages <= pages {
            return vec![(self.pages, None)];
        }
        let part = |first: u64| {
            let end = self.pages.min(first + pages);
            (end - first, Some(format!("ctid >= '({first},0)' AND ctid < '({end},0)'")))
        };
        (0..self.pages).step_by(pages as usize).map(part).collect()
    }
}

/// Fails, as a transient error, unless a member has the name and the file that the snapshot shows.
pub fn check_unchanged(connection: &mut Connection, member: &CapturedTable, file: u32) -> Result<()> {
    let (oid, name) = (member.oid, sql_name(&member.name));
    let sql = format!(
        "SELECT (to_regclass({})::oid, pg_relation_filenode({oid}::oid)) = ({oid}::oid, {file}::oid) IS TRUE",
        escape_literal(&name)
    );
    if connection.query_one(&sql)?.get(0)? {
        return Ok(());
    }
    Err(Error::transient(format!(
        "table {name} was truncated, rewritten or renamed after the snapshot was taken"
    )))
}

/// Rows in the text format of `COPY`, and the pages that they finish.
#[derive(Default)]
struct Chunk {
    lines: Vec<u8>,
    rows: u64,
    pages: u64,
}

impl Pair<'_> {
    /// Sends the rows that meet a filter to `target`, while a thread reads the next ones. Gives their number.
    pub(super) fn load(
        &self,
        source: &mut Reading,
        copy: &mut Connection,
        target: &str,
        filter: Option<&str>,
    ) -> Result<u64> {
        let sizes = self
            .members
            .iter()
            .map(|member| Size::of(source.connection, member))
            .collect::<Result<Vec<_>>>()?;
        let (sql, all_pages) = (
            format!("COPY {} FROM STDIN", self.layout.target(target)),
            sizes.iter().map(|it| it.pages).sum::<u64>(),
        );
        let (Reading { connection, reader, progress }, (sender, chunks)) = (source, bounded(1));
        thread::scope(|scope| {
            let (sizes, reader) = (&sizes, *reader);
            let reading = scope.spawn(move || {
                self.members.iter().zip(sizes).try_for_each(|(member, size)| {
                    self.read(connection, reader, (member, size), filter, &sender)
                })
            });
            let (mut rows, mut pages) = (0, 0);
            for chunk in chunks {
                if chunk.rows > 0 {
                    let refused = |error| self.explain(error, Some((target, &chunk.lines)));
                    copy.copy_in(&sql, &chunk.lines).map_err(refused)?;
                }
                (rows, pages) = (rows + chunk.rows, pages + chunk.pages);
                progress(format!("{}% read, {rows} rows sent", 100 * pages / all_pages.max(1)));
            }
            reading
                .join()
                .map_err(|_| Error::fatal("the thread that reads the source has failed"))?
                .map(|()| rows)
        })
    }

    fn read(
        &self,
        connection: &mut Connection,
        reader: &dyn TableReader,
        (member, size): (&CapturedTable, &Size),
        filter: Option<&str>,
        sender: &Sender<Chunk>,
    ) -> Result<()> {
        let relation = member.relation.as_deref().ok_or_else(unreadable)?;
        let mapping = Mapping::new(Arc::clone(&self.layout.table), self.definition, relation)?;
        let send = |chunk: &mut Chunk| {
            sender.send(std::mem::take(chunk)).map_err(|_| Error::transient("the load was given up"))
        };
        for (pages, places) in size.parts(if filter.is_some() { SPARSE_PART_PAGES } else { PART_PAGES }) {
            let part = Part {
                table: member.clone(),
                filter: places
                    .into_iter()
                    .chain(filter.map(Into::into))
                    .reduce(|places, filter| format!("{places} AND {filter}")),
                marks: Marks::Incremental,
                commit_lsn: Lsn::default(),
                ordinal: 0,
                checks_fingerprint: true,
            };
            let mut chunk = Chunk::default();
            connection.execute("SAVEPOINT part")?;
            reader.read(connection, &part, &mut |lines| {
                self.convert(&mapping, &lines, &mut chunk)?;
                if chunk.lines.len() > CHUNK_BYTES { send(&mut chunk) } else { Ok(()) }
            })?;
            check_unchanged(connection, member, self.definition.members[&member.oid])?;
            connection.execute("ROLLBACK TO part; RELEASE part")?;
            chunk.pages = pages;
            send(&mut chunk)?;
        }
        Ok(())
    }

    fn convert(&self, mapping: &Mapping, lines: &[u8], chunk: &mut Chunk) -> Result<()> {
        let mut records = Vec::new();
        Record::parse_lines(lines, &mut records)?;
        for record in records {
            let event = Event::read(record.value.unwrap_or_default())?.ok_or_else(unreadable)?;
            let row = mapping.read(event.after)?.ok_or_else(unreadable)?;
            if let Some((_, column)) =
                self.layout.written().find(|(index, _)| row[*index] == Value::Unchanged)
            {
                let (name, table) = (&column.name, &self.layout.table.name);
                return Err(Error::fatal(format!(
                    "the source cannot read a value of column \"{name}\" of table {table}"
                ))
                .hint("A composite may be older than its type. Update its row, or leave the column out."));
            }
            write_line(self.layout.pick(row.into_iter()), &mut chunk.lines);
            chunk.rows += 1;
        }
        Ok(())
    }
}
