-- A row as it was. src/logs/row_at.rs replays the entries; the queries here run with the caller's own rights.

-- The table's log, if the caller may read all of it and it reaches back to the moment, if one is given.
CREATE FUNCTION wal2cdc._readable_log(logged regclass, moment timestamptz) RETURNS wal2cdc.logs
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    log wal2cdc.logs;
BEGIN
    SELECT l.* INTO log FROM wal2cdc.logs l JOIN pg_class ON oid = log_name WHERE table_name = wal2cdc._log_source(logged);
    IF NOT FOUND THEN
        RAISE undefined_object USING
            MESSAGE = format('%s has no change log', logged), HINT = 'Start one with wal2cdc.enable_log.';
    END IF;
    IF moment IS NOT NULL AND (SELECT relpersistence = 'u' FROM pg_class WHERE oid = log.log_name) THEN
        RAISE no_data_found USING
            MESSAGE = format('the log of %s cannot tell what a row was: a crash may have emptied its unlogged table', logged),
            HINT = format('Run ALTER TABLE %s SET LOGGED.', log.log_name);
    END IF;
    IF moment < log.reaches_back_to OR moment > clock_timestamp() THEN
        RAISE datetime_field_overflow USING
            MESSAGE = format('%s is outside the reach of the log of %s', moment, logged),
            HINT = format('The log reaches from %s to now.', log.reaches_back_to);
    END IF;
    IF NOT has_table_privilege(log.log_name, 'SELECT') OR row_security_active(log.log_name) THEN
        RAISE insufficient_privilege USING
            MESSAGE = format('permission denied for the log of %s', logged),
            HINT = 'This takes SELECT on the whole log table, without row-level security.';
    END IF;
    RETURN log;
END $$;

-- The table's row with this key; null if there is none. `members` are the table and its partitions or children.
CREATE FUNCTION wal2cdc._present_row(logged regclass, key jsonb, members oid[]) RETURNS jsonb
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    key_sql record := wal2cdc._key_sql(logged);
    missed regclass;
    images jsonb[];
BEGIN
    SELECT oid INTO missed FROM pg_class
    WHERE oid = ANY (members) AND (relpersistence = 'u' AND relkind = 'r' OR relkind = 'f'
                                   OR oid <> logged AND oid IN (SELECT source FROM wal2cdc._logs));
    IF NOT FOUND THEN
        EXECUTE format('SELECT ARRAY(SELECT wal2cdc._row_image(a.*) FROM %s a WHERE %s LIMIT 2)
                        FROM (SELECT %s FROM %s) b', logged, key_sql.equal, key_sql.plain, key_sql.literals)
        INTO images USING jsonb_build_array(key);
    END IF;
    IF missed IS NOT NULL OR cardinality(images) > 1 THEN
        RAISE no_data_found USING
            MESSAGE = format('the log of %s cannot tell what row %s was: %s', logged, key,
                             coalesce('it misses the changes of ' || missed, 'several of its children have that key')),
            HINT = 'See wal2cdc.check(), and query the log table directly.';
    END IF;
    RETURN images[1];
END $$;

-- Without sorts, a key's entries come from the index one by one, however many there are.
CREATE FUNCTION wal2cdc.row_at("table" regclass, key jsonb, at timestamptz) RETURNS jsonb
LANGUAGE c STRICT SET search_path = pg_catalog, pg_temp SET row_security = off SET enable_sort = off SET jit = off
AS 'MODULE_PATHNAME', 'row_at_wrapper';
COMMENT ON FUNCTION wal2cdc.row_at IS
    'A row as it was at a time within the reach of its table''s log; null if there was none';
