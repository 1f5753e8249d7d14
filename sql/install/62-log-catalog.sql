-- What is known about the change logs, and the helpers that all log functions share.

CREATE TABLE wal2cdc._logs (
    source regclass PRIMARY KEY,
    log regclass UNIQUE,              -- null once the log table has been dropped
    before_image text NOT NULL,
    after_image text NOT NULL,
    ttl interval,
    start_lsn pg_lsn NOT NULL,        -- rows written earlier are not logged
    complete_since timestamptz NOT NULL,
    expired_before timestamptz NOT NULL DEFAULT '-infinity'
);

-- Changes that have no entries. They limit how far a row can be followed, and say what became of its columns.
CREATE TABLE wal2cdc._log_breaks (
    source regclass REFERENCES wal2cdc._logs ON DELETE CASCADE,
    committed_at timestamptz,
    commit_lsn pg_lsn,
    ordinal bigint,
    op text NOT NULL,                 -- "s" changed rows or their key; "a" only altered columns
    alteration jsonb,                 -- see src/core/history/alteration.rs; null if the log cannot know
    PRIMARY KEY (source, committed_at, commit_lsn, ordinal)
);

-- Events that a broken log could not take. They wait here so that the shared slot can move on.
CREATE TABLE wal2cdc._log_backlog (
    source regclass REFERENCES wal2cdc._logs ON DELETE CASCADE,
    id uuid DEFAULT gen_random_uuid(),
    parked_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    start_lsn pg_lsn NOT NULL,
    events json[] NOT NULL,
    PRIMARY KEY (source, id)
);

-- Apart from _logs, which anyone may read, because an error message can quote a row.
CREATE TABLE wal2cdc._log_faults (
    source regclass PRIMARY KEY REFERENCES wal2cdc._logs ON DELETE CASCADE,
    problem text NOT NULL,
    retry_at timestamptz NOT NULL
);

-- One row, from the first refresh on. A lock on this table is the right to change the tables above.
CREATE TABLE wal2cdc._log_state (
    refreshed_at timestamptz NOT NULL  -- every transaction that committed earlier has been read
);
ALTER TABLE wal2cdc._log_state REPLICA IDENTITY FULL;

-- A dropped table would be dumped as a bare OID, which names something else after a restore.
SELECT pg_catalog.pg_extension_config_dump('wal2cdc._logs',
    'WHERE source IN (SELECT oid FROM pg_catalog.pg_class) AND log IN (SELECT oid FROM pg_catalog.pg_class)');
SELECT pg_catalog.pg_extension_config_dump('wal2cdc._log_breaks',
    'WHERE source IN (SELECT oid FROM pg_catalog.pg_class) '
    'AND source IN (SELECT l.source FROM wal2cdc._logs l JOIN pg_catalog.pg_class c ON c.oid = l.log)');
-- pg_dump must be able to read it, whoever runs it.
GRANT SELECT ON wal2cdc._logs, wal2cdc._log_breaks TO PUBLIC;

-- Slot names are shared by the whole cluster. The launcher finds its databases by this pattern.
CREATE FUNCTION wal2cdc._log_slot() RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT 'wal2cdc_logs_' || oid FROM pg_database WHERE datname = current_database()
$$;

CREATE FUNCTION wal2cdc._relation_exists(relation regclass) RETURNS boolean
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT EXISTS (SELECT FROM pg_class WHERE oid = relation)
$$;

-- The mark is a constraint because that survives renames and is restored before the table's rows are.
CREATE FUNCTION wal2cdc._is_log_table(relation regclass) RETURNS boolean
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT EXISTS (SELECT FROM pg_constraint WHERE conrelid = relation AND contype = 'c' AND conname = 'wal2cdc_log_v1')
$$;

-- The table and all its partitions. pg_partition_tree would lock them.
CREATE FUNCTION wal2cdc._with_partitions(root regclass) RETURNS SETOF regclass
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    WITH RECURSIVE tree(member) AS (
        SELECT root::oid
        UNION ALL
        SELECT c.oid FROM tree JOIN pg_inherits i ON i.inhparent = member JOIN pg_class c ON c.oid = i.inhrelid
        WHERE c.relispartition
    )
    SELECT member FROM tree
$$;

-- The same, with children by inheritance.
CREATE FUNCTION wal2cdc._with_children(root regclass) RETURNS SETOF regclass
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    WITH RECURSIVE tree(member) AS (SELECT root::oid UNION SELECT inhrelid FROM tree JOIN pg_inherits ON inhparent = member)
    SELECT member FROM tree
$$;

CREATE FUNCTION wal2cdc.log_key(key jsonb) RETURNS jsonb
LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'log_key_wrapper';
COMMENT ON FUNCTION wal2cdc.log_key IS 'A key as a log stores it: itself, or its digest if it is too long to index';

REVOKE ALL ON FUNCTION
    wal2cdc._log_slot, wal2cdc._relation_exists, wal2cdc._is_log_table, wal2cdc._with_partitions,
    wal2cdc._with_children
FROM PUBLIC;
