-- The first load, through the slot. See src/api/backfill.

-- Not dumped, like the positions.
CREATE TABLE wal2cdc._backfills (
    feed text REFERENCES wal2cdc._feeds ON DELETE CASCADE,
    relation oid,
    -- The index that orders the rows, and the datums of the last key sent.
    key_index oid,
    last_key bytea NOT NULL DEFAULT '',
    rows_sent bigint NOT NULL DEFAULT 0,
    -- The same for all tables of one run.
    started_at timestamptz NOT NULL DEFAULT now(),
    finished_at timestamptz,
    -- The table whose name the events carry; 0 in a row from release 0.1.0.
    root oid NOT NULL DEFAULT 0,
    -- Empty for all of that table's rows. Else a hash of the partition or the condition.
    request text NOT NULL DEFAULT '',
    -- The table that a call must name to resume, if any.
    named oid,
    -- Only to be shown: it is never run.
    condition text,
    -- Set from the BEGIN marker until the END.
    marker_id text,
    -- If this changes, the table starts over. See src/core/backfill/progress.rs.
    table_version text,
    -- The feed's options and the root's columns at the start. A later call resumes only under the same.
    feed_revision bigint,
    column_count int2,
    PRIMARY KEY (feed, root, request, relation)
);
-- last_key is trusted to be well formed, so not even pg_write_all_data may set it.
ALTER TABLE wal2cdc._backfills ENABLE ROW LEVEL SECURITY;

CREATE VIEW wal2cdc.backfills AS
SELECT DISTINCT ON (b.feed, b.relation) b.feed, b.relation::regclass AS table_name, b.rows_sent,
       nullif(c.reltuples, -1)::bigint AS rows_estimated, b.started_at, b.finished_at, b.condition
FROM wal2cdc._backfills b JOIN pg_class c ON c.oid = b.relation
ORDER BY b.feed, b.relation, b.started_at DESC, b.request DESC;
COMMENT ON VIEW wal2cdc.backfills IS 'The progress of each table''s latest backfill';

CREATE PROCEDURE wal2cdc.backfill(
    feed text, "table" regclass DEFAULT NULL, chunk_rows int DEFAULT 2000, restart boolean DEFAULT false,
    condition text DEFAULT NULL, max_lag text DEFAULT '256MB', skip_keyless boolean DEFAULT false)
LANGUAGE c AS 'MODULE_PATHNAME', 'backfill_wrapper';
COMMENT ON PROCEDURE wal2cdc.backfill IS 'Sends r events through a feed''s slot, in order with live changes';

-- These two do nothing. Scripts and dumps from release 0.1.0 grant them together with backfill.
CREATE FUNCTION wal2cdc._begin_backfill(feed text, only_table regclass, restart boolean) RETURNS oid[]
LANGUAGE sql AS 'SELECT NULL::pg_catalog.oid[]';

CREATE FUNCTION wal2cdc._continue_backfill(feed text, relation oid, chunk_rows int) RETURNS boolean
LANGUAGE sql AS 'SELECT true';

REVOKE ALL ON ROUTINE wal2cdc.backfill, wal2cdc._begin_backfill, wal2cdc._continue_backfill FROM PUBLIC;
