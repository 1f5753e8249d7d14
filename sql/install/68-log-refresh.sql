-- Bringing all logs of a database up to date. See src/logs/refresh.rs.

CREATE FUNCTION wal2cdc._require_log_slot() RETURNS void
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    gap text := wal2cdc._gap(wal2cdc._log_slot());
BEGIN
    IF gap IS NOT NULL THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = 'the change logs have missed changes', DETAIL = gap,
            HINT = 'To go on logging from now, run SELECT wal2cdc.restart_logs().';
    END IF;
END $$;

-- A log whose table was dropped stays listed, so that check() can report it.
CREATE FUNCTION wal2cdc._forget_dropped_log_tables() RETURNS void
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    WITH dropped AS (
        UPDATE wal2cdc._logs SET log = NULL
        WHERE log IS NOT NULL AND NOT EXISTS (SELECT FROM pg_class WHERE oid = log) RETURNING source
    ), backlog AS (
        DELETE FROM wal2cdc._log_backlog WHERE source IN (TABLE dropped)
    )
    DELETE FROM wal2cdc._log_faults WHERE source IN (TABLE dropped)
$$;

-- When the database's first transaction committed that the logs have not read; null if there is none.
CREATE FUNCTION wal2cdc._first_unlogged_commit() RETURNS timestamptz
LANGUAGE c AS 'MODULE_PATHNAME', 'first_unlogged_commit_wrapper';

CREATE PROCEDURE wal2cdc.refresh_logs()
LANGUAGE c AS 'MODULE_PATHNAME', 'refresh_logs_wrapper';
COMMENT ON PROCEDURE wal2cdc.refresh_logs IS 'Brings the change logs up to date and removes what has expired';

REVOKE ALL ON ROUTINE
    wal2cdc._require_log_slot, wal2cdc._forget_dropped_log_tables, wal2cdc._first_unlogged_commit, wal2cdc.refresh_logs
FROM PUBLIC;
