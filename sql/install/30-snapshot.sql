-- The first load, as a query. It runs with the caller's privileges, and so is open to everyone.

CREATE FUNCTION wal2cdc._snapshot_events(options jsonb) RETURNS SETOF json
STABLE STRICT LANGUAGE c AS 'MODULE_PATHNAME', 'snapshot_wrapper';

-- A function in FROM is run to its end and spooled to disk before its first row is used. The planner inlines this
-- one, which moves the call to a select list, where rows flow one by one. STRICT, VOLATILE or SET would prevent that.
CREATE FUNCTION wal2cdc.snapshot(options jsonb DEFAULT '{}') RETURNS TABLE (data json)
STABLE LANGUAGE sql AS $$
    SELECT wal2cdc._snapshot_events(coalesce(options, '{}'))
$$;
COMMENT ON FUNCTION wal2cdc.snapshot IS 'An r event for each row of the captured tables, under the caller''s snapshot';

-- For the relay, which reads a first load or a backfill part by part: see src/api/snapshot_part.rs.
CREATE FUNCTION wal2cdc._snapshot_tables(options jsonb, for_snapshot boolean) RETURNS jsonb
STABLE STRICT LANGUAGE c AS 'MODULE_PATHNAME', 'snapshot_tables_wrapper';

CREATE FUNCTION wal2cdc._snapshot_part(options jsonb, part json, places bytea, read_at timestamptz) RETURNS SETOF json
STABLE LANGUAGE c AS 'MODULE_PATHNAME', 'snapshot_part_wrapper';

-- For check(): see src/api/survey.rs.
CREATE FUNCTION wal2cdc._survey_tables(stored jsonb, given jsonb) RETURNS jsonb
STABLE STRICT LANGUAGE c AS 'MODULE_PATHNAME', 'survey_tables_wrapper';

CREATE TYPE wal2cdc._captured_table AS (
    relation oid,
    sends_old_rows boolean,
    needs_whole_old_row boolean,
    stops_without_old_row boolean,
    key_columns int2[],
    sent_columns int2[]
);

-- The tables that hold captured rows, partitions in place of their root, in snapshot order.
CREATE FUNCTION wal2cdc._captured_tables(stored jsonb, given jsonb) RETURNS SETOF wal2cdc._captured_table
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT * FROM jsonb_populate_recordset(NULL::wal2cdc._captured_table, wal2cdc._survey_tables(stored, given))
$$;

REVOKE ALL ON FUNCTION wal2cdc._survey_tables, wal2cdc._captured_tables FROM PUBLIC;
