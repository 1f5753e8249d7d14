-- One row's entries, and the erasing of its values. See src/logs/history.rs and src/logs/erase.rs.

-- Each entry as [[microseconds since 2000, commit_lsn, ordinal, xid, op, partition], key, old_key, before, after, ...].
CREATE FUNCTION wal2cdc._history("table" regclass, key jsonb) RETURNS SETOF json
LANGUAGE c SET search_path = pg_catalog, pg_temp SET row_security = off SET jit = off
AS 'MODULE_PATHNAME', 'history_wrapper';

CREATE FUNCTION wal2cdc.history("table" regclass, key jsonb) RETURNS TABLE (
    commit_lsn pg_lsn, ordinal bigint, committed_at timestamptz, xid bigint, op text, key jsonb, before jsonb,
    after jsonb, context jsonb, old_key jsonb, unavailable jsonb, partition text
) LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT '0/0'::pg_lsn + (e #>> '{0,1}')::numeric, (e #>> '{0,2}')::bigint,
           timestamptz '2000-01-01 00:00Z' + (e #>> '{0,0}')::int8 * interval '1 microsecond',
           (e #>> '{0,3}')::bigint, e #>> '{0,4}', nullif(e -> 1, 'null'), nullif(e -> 3, 'null'), nullif(e -> 4, 'null'),
           nullif(e -> 5, 'null'), nullif(e -> 2, 'null'), nullif(e -> 6, 'null'), e #>> '{0,5}'
    FROM (SELECT entry::jsonb FROM wal2cdc._history($1, $2) entry OFFSET 0) entries (e)
$$;
COMMENT ON FUNCTION wal2cdc.history IS 'One row''s entries in order, through its changes of key';

CREATE FUNCTION wal2cdc.log_entry(committed_at timestamptz, commit_lsn pg_lsn, ordinal bigint) RETURNS jsonb
LANGUAGE sql STABLE STRICT PARALLEL SAFE SET search_path = pg_catalog, pg_temp AS $$
    SELECT jsonb_build_object('wal2cdc.entry', jsonb_build_array(
        (extract(epoch FROM committed_at - timestamptz '2000-01-01 00:00Z') * 1000000)::bigint, commit_lsn - '0/0', ordinal))
$$;
COMMENT ON FUNCTION wal2cdc.log_entry IS 'Names the row of one entry, in place of a key for history and erase';

-- The receipts. They go by the log table, and so outlast disable_log and the ttl.
CREATE TABLE wal2cdc._log_erasures (
    id uuid PRIMARY KEY DEFAULT gen_random_uuid(),
    log regclass NOT NULL,
    key jsonb COMPRESSION pglz NOT NULL,
    columns text[],
    entries bigint NOT NULL,
    erased_at timestamptz NOT NULL,
    erased_by text NOT NULL
);
CREATE INDEX _log_erasures_key ON wal2cdc._log_erasures (log, key);

-- The erasures that must be done again once their own transactions' changes are logged.
CREATE TABLE wal2cdc._log_pending_erasures (
    id uuid PRIMARY KEY REFERENCES wal2cdc._log_erasures ON DELETE CASCADE,
    key jsonb NOT NULL,                 -- never a digest
    xid xid8 NOT NULL,
    lsn pg_lsn NOT NULL,
    committed_at timestamptz NOT NULL,  -- with the next two, the last entry that it is known to cover
    commit_lsn pg_lsn NOT NULL DEFAULT '0/0',
    ordinal bigint NOT NULL DEFAULT 0
);

CREATE VIEW wal2cdc.erasures WITH (security_barrier) AS
SELECT e.id, l.source AS table_name, e.log AS log_name, e.key, e.columns, e.entries, e.erased_at, e.erased_by
FROM wal2cdc._log_erasures e LEFT JOIN wal2cdc._logs l USING (log)
WHERE has_table_privilege(e.log, 'SELECT') AND NOT row_security_active(e.log);
GRANT SELECT ON wal2cdc.erasures TO PUBLIC;
COMMENT ON VIEW wal2cdc.erasures IS 'The receipts of wal2cdc.erase, for the logs that you may read';

-- A dump has the receipts that its session's role may read.
CREATE FUNCTION wal2cdc._dumped_log_erasures() RETURNS SETOF wal2cdc._log_erasures
LANGUAGE sql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT e.* FROM wal2cdc._log_erasures e JOIN pg_class c ON c.oid = e.log
    JOIN pg_roles r ON r.rolname = coalesce(nullif(current_setting('role'), 'none'), session_user)
    WHERE has_table_privilege(r.oid, c.oid, 'SELECT') AND (NOT c.relrowsecurity OR r.rolsuper OR r.rolbypassrls
        OR pg_has_role(r.oid, c.relowner, 'USAGE') AND NOT c.relforcerowsecurity)
$$;

-- As for _log_tracking, the table's own columns and rows are hidden.
SELECT pg_catalog.pg_extension_config_dump('wal2cdc._log_erasures',
    'hidden (a, b, c, d, e, f, g) RIGHT JOIN wal2cdc._dumped_log_erasures() ON false');
GRANT SELECT (id) ON wal2cdc._log_erasures TO PUBLIC;

-- `members` are the table and its partitions or children.
CREATE FUNCTION wal2cdc._record_erasure(
    logged regclass, stored_key jsonb, whole_key jsonb, erased text[], entry_count bigint, caller oid, members oid[]
) RETURNS void LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    WITH receipt AS (
        INSERT INTO wal2cdc._log_erasures (log, key, columns, entries, erased_at, erased_by)
        SELECT log, stored_key, erased, entry_count, clock_timestamp(), pg_get_userbyid(caller)
        FROM wal2cdc._logs WHERE source = logged RETURNING id, erased_at
    )
    INSERT INTO wal2cdc._log_pending_erasures
    SELECT id, whole_key, pg_current_xact_id(), pg_current_wal_insert_lsn(), erased_at FROM receipt
    WHERE EXISTS (SELECT FROM pg_locks WHERE pid = pg_backend_pid() AND relation = ANY (members)
                                         AND mode IN ('RowExclusiveLock', 'AccessExclusiveLock'))
$$;

CREATE FUNCTION wal2cdc.erase("table" regclass, key jsonb, columns text[] DEFAULT NULL) RETURNS bigint
LANGUAGE c SET search_path = pg_catalog, pg_temp SET row_security = off SET jit = off
AS 'MODULE_PATHNAME', 'erase_wrapper';
COMMENT ON FUNCTION wal2cdc.erase IS 'Removes one row''s values from its history, and leaves a receipt';

REVOKE ALL ON FUNCTION wal2cdc._record_erasure, wal2cdc.erase FROM PUBLIC;
