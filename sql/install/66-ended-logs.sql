-- What an ended log leaves beside its table, for the enable_log that takes that table up again.

CREATE TABLE wal2cdc._ended_logs (
    log regclass PRIMARY KEY,
    before_image text NOT NULL,
    after_image text NOT NULL,
    ttl interval,
    excluded_names text[] NOT NULL,
    breaks jsonb NOT NULL,              -- its rows of _log_breaks
    source oid,                         -- the table in which the numbers hold
    excluded_numbers smallint[]
);

CREATE FUNCTION wal2cdc._keep_ended_log() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    DELETE FROM wal2cdc._ended_logs WHERE log = OLD.log OR NOT wal2cdc._relation_exists(log);
    INSERT INTO wal2cdc._ended_logs
    SELECT OLD.log, OLD.before_image, OLD.after_image, OLD.ttl, coalesce(t.excluded_names, '{}'),
           (SELECT coalesce(jsonb_agg(to_jsonb(b) - 'source'), '[]') FROM wal2cdc._log_breaks b WHERE b.source = OLD.source),
           OLD.source, t.excluded_numbers
    FROM pg_class c LEFT JOIN wal2cdc._log_tracking t ON t.source = OLD.source WHERE c.oid = OLD.log;
    RETURN OLD;
END $$;

CREATE TRIGGER keep_ended_log BEFORE DELETE ON wal2cdc._logs FOR EACH ROW EXECUTE FUNCTION wal2cdc._keep_ended_log();
ALTER TABLE wal2cdc._logs ENABLE ALWAYS TRIGGER keep_ended_log;

-- The ended logs, with the names that their excluded columns have by now in place of the numbers.
CREATE FUNCTION wal2cdc._named_ended_logs() RETURNS SETOF wal2cdc._ended_logs
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT e.log, e.before_image, e.after_image, e.ttl,
           ARRAY(SELECT unnest(e.excluded_names)
                 UNION SELECT attname::text FROM pg_attribute
                 WHERE attrelid = e.source AND attnum = ANY (e.excluded_numbers) AND NOT attisdropped ORDER BY 1),
           e.breaks, NULL::oid, NULL::smallint[]
    FROM wal2cdc._ended_logs e JOIN pg_class c ON c.oid = e.log
$$;

-- As for _log_tracking, the table's own columns and rows are hidden.
SELECT pg_catalog.pg_extension_config_dump('wal2cdc._ended_logs',
    'hidden (a, b, c, d, e, f, g, h) RIGHT JOIN wal2cdc._named_ended_logs() ON false');
GRANT SELECT ON wal2cdc._ended_logs TO PUBLIC;

-- Gives a new log the exclusions and breaks of the one that had its table, and marks the time between them.
CREATE FUNCTION wal2cdc._resume_log(logged regclass, ended wal2cdc._ended_logs) RETURNS void
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    INSERT INTO wal2cdc._log_breaks
    SELECT logged, committed_at, commit_lsn, ordinal, op, alteration
    FROM jsonb_populate_recordset(NULL::wal2cdc._log_breaks, ended.breaks)
    UNION ALL
    SELECT logged, complete_since - interval '1 microsecond', start_lsn, 0, 's', NULL FROM wal2cdc._logs WHERE source = logged;
    UPDATE wal2cdc._log_tracking
    SET excluded_names = ended.excluded_names,
        excluded_numbers = ARRAY(SELECT attnum FROM pg_attribute WHERE attrelid = logged AND attname = ANY (ended.excluded_names))
    WHERE source = logged AND ended.log IS NOT NULL;
    DELETE FROM wal2cdc._ended_logs WHERE log = ended.log;
$$;

REVOKE ALL ON FUNCTION wal2cdc._keep_ended_log, wal2cdc._resume_log FROM PUBLIC;
