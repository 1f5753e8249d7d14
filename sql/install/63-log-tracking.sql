-- What each log knows of its table's identity: the excluded columns, and the name that the table gave up.
-- See src/core/history/tracking.rs. A row whose log has ended means nothing.

CREATE TABLE wal2cdc._log_tracking (
    source regclass PRIMARY KEY,
    excluded_names text[] NOT NULL DEFAULT '{}',    -- all that they have had, as far as the slot has been read
    excluded_numbers smallint[] NOT NULL DEFAULT '{}',
    former_name text[],                             -- the schema and the table
    retired_at timestamptz,                         -- when it gave that up, if it has had no change since
    is_prepared boolean NOT NULL DEFAULT true,      -- false until a replacement has been given its replica identity
    has_children boolean NOT NULL DEFAULT false
);

-- The columns that each log leaves out now.
CREATE VIEW wal2cdc._excluded_columns AS
SELECT t.source, a.attnum AS number, a.attname::text AS name
FROM wal2cdc._log_tracking t JOIN pg_catalog.pg_attribute a ON a.attrelid = t.source
WHERE a.attnum > 0 AND NOT a.attisdropped AND (a.attnum = ANY (t.excluded_numbers) OR a.attname = ANY (t.excluded_names));

-- Each log's tracking, as the plugin takes it. A renamed table waits for its replacement for an hour.
CREATE VIEW wal2cdc._tracked_logs AS
SELECT l.source, jsonb_strip_nulls(jsonb_build_object(
    'table', l.source::bigint, 'excluded_names', t.excluded_names, 'excluded_numbers', t.excluded_numbers,
    'former_name', t.former_name,
    'is_retired', t.retired_at + interval '1 hour' > (SELECT min(s.refreshed_at) FROM wal2cdc._log_state s))) AS tracking
FROM wal2cdc._logs l LEFT JOIN wal2cdc._log_tracking t USING (source);

-- The logs whose table's former name belongs to a table without a log.
CREATE VIEW wal2cdc._replaced_logs AS
SELECT l.source, c.oid::regclass AS namesake
FROM wal2cdc._logs l JOIN wal2cdc._log_tracking t USING (source)
JOIN pg_catalog.pg_namespace n ON n.nspname = t.former_name[1]
JOIN pg_catalog.pg_class c ON c.relnamespace = n.oid AND c.relname = t.former_name[2]
WHERE l.log IS NOT NULL AND c.relkind IN ('r', 'p') AND c.oid NOT IN (SELECT source FROM wal2cdc._logs);

-- A restore numbers the columns anew, so a dump has only their names, the present ones included.
CREATE FUNCTION wal2cdc._dumped_log_tracking() RETURNS SETOF wal2cdc._log_tracking
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT t.source,
           ARRAY(SELECT unnest(t.excluded_names)
                 UNION SELECT attname::text FROM pg_attribute
                 WHERE attrelid = t.source AND attnum = ANY (t.excluded_numbers) AND NOT attisdropped ORDER BY 1),
           '{}'::smallint[], t.former_name, NULL::timestamptz, t.is_prepared, t.has_children
    FROM wal2cdc._log_tracking t JOIN wal2cdc._logs l USING (source) JOIN pg_class c ON c.oid = t.source
$$;

-- pg_dump appends this to "SELECT <columns> FROM wal2cdc._log_tracking", whose own columns and rows it hides.
-- It may read no view.
SELECT pg_catalog.pg_extension_config_dump('wal2cdc._log_tracking',
    'hidden (a, b, c, d, e, f, g) RIGHT JOIN wal2cdc._dumped_log_tracking() ON false');
GRANT SELECT ON wal2cdc._log_tracking, wal2cdc._tracked_logs TO PUBLIC;

CREATE FUNCTION wal2cdc._number_excluded_columns() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    NEW.excluded_numbers := ARRAY(
        SELECT attnum FROM pg_attribute WHERE attrelid = NEW.source AND attname = ANY (NEW.excluded_names));
    RETURN NEW;
END $$;

CREATE TRIGGER number_columns BEFORE INSERT ON wal2cdc._log_tracking
FOR EACH ROW EXECUTE FUNCTION wal2cdc._number_excluded_columns();
ALTER TABLE wal2cdc._log_tracking ENABLE ALWAYS TRIGGER number_columns;

CREATE VIEW wal2cdc.logs AS
SELECT l.source AS table_name, l.log AS log_name, l.before_image, l.after_image, l.ttl,
       greatest(l.complete_since, statement_timestamp() - l.ttl) AS reaches_back_to,
       (SELECT nullif(min(s.refreshed_at), '-infinity') FROM wal2cdc._log_state s) AS refreshed_at,
       ARRAY(SELECT e.name FROM wal2cdc._excluded_columns e WHERE e.source = l.source ORDER BY e.number) AS exclude_columns
FROM wal2cdc._logs l;
GRANT SELECT ON wal2cdc.logs TO PUBLIC;
COMMENT ON VIEW wal2cdc.logs IS 'The tables that have a change log';

-- Stores what the plugin has learned from a transaction that committed at `moment`.
CREATE FUNCTION wal2cdc._store_tracking(logged regclass, tracking jsonb, moment timestamptz) RETURNS void
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    DELETE FROM wal2cdc._log_tracking WHERE source = (tracking ->> 'table')::oid AND source <> logged;
    UPDATE wal2cdc._log_tracking t
    SET source = new."table", excluded_names = new.excluded_names, excluded_numbers = new.excluded_numbers,
        former_name = new.former_name, retired_at = CASE WHEN new.is_retired THEN coalesce(t.retired_at, moment) END,
        is_prepared = t.is_prepared AND new."table" = logged
    FROM jsonb_to_record(tracking)
        new ("table" oid, excluded_names text[], excluded_numbers smallint[], former_name text[], is_retired boolean)
    WHERE t.source = logged;
$$;

-- `names` is a JSON array, or null for no change.
CREATE FUNCTION wal2cdc._require_excludable(logged regclass, names jsonb) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    name text;
    number smallint;
BEGIN
    FOR name IN SELECT jsonb_array_elements_text(names) LOOP
        SELECT attnum INTO number FROM pg_attribute
        WHERE attrelid = logged AND attname::text = name AND attnum > 0 AND NOT attisdropped;
        IF NOT FOUND THEN
            RAISE invalid_parameter_value USING
                MESSAGE = format('cannot exclude column %s: %s has no such column', quote_nullable(name), logged),
                HINT = 'Give each column''s present name, without quotes.';
        ELSIF EXISTS (SELECT FROM pg_constraint WHERE conrelid = logged AND contype = 'p' AND number = ANY (conkey)) THEN
            RAISE invalid_parameter_value USING
                MESSAGE = format('cannot exclude column %L: it is in the key of %s', name, logged),
                HINT = 'A log tells rows apart by their primary key.';
        END IF;
    END LOOP;
END $$;

-- For the changes that wait in the slot, in which these names may be other columns'.
CREATE FUNCTION wal2cdc._exclude_by_number(logged regclass, names jsonb) RETURNS void
LANGUAGE sql STRICT SET search_path = pg_catalog, pg_temp AS $$
    UPDATE wal2cdc._log_tracking
    SET excluded_numbers = ARRAY(SELECT unnest(excluded_numbers)
                                 UNION SELECT attnum FROM pg_attribute WHERE attrelid = logged AND names ? attname)
    WHERE source = logged
$$;

-- Whether this list lets a column in again. The caller's own changes would be logged with it, so it must have none.
CREATE FUNCTION wal2cdc._ends_exclusion(logged regclass, names jsonb) RETURNS boolean
LANGUAGE plpgsql STRICT SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF NOT EXISTS (SELECT FROM wal2cdc._excluded_columns WHERE source = logged AND NOT names ? name) THEN
        RETURN false;
    ELSIF EXISTS (SELECT FROM pg_locks WHERE pid = pg_backend_pid() AND mode = 'RowExclusiveLock'
                                         AND relation IN (SELECT wal2cdc._with_children(logged))) THEN
        RAISE active_sql_transaction USING
            MESSAGE = format('cannot end an exclusion in a transaction that has written to %s', logged),
            DETAIL = 'Those changes would be logged with the excluded values.',
            HINT = 'Commit first, or call enable_log before the writes.';
    END IF;
    RETURN true;
END $$;

-- Makes these the excluded columns. Unless the list is empty, the names that no column has now stay excluded.
CREATE FUNCTION wal2cdc._store_exclusions(logged regclass, names jsonb) RETURNS void
LANGUAGE sql STRICT SET search_path = pg_catalog, pg_temp AS $$
    -- Earlier entries lack a column that is let in again.
    UPDATE wal2cdc._logs SET complete_since = clock_timestamp()
    WHERE source = logged AND EXISTS (SELECT FROM wal2cdc._excluded_columns WHERE source = logged AND NOT names ? name);
    UPDATE wal2cdc._log_tracking
    SET excluded_numbers = ARRAY(SELECT attnum FROM pg_attribute WHERE attrelid = logged AND names ? attname),
        excluded_names = ARRAY(
            SELECT jsonb_array_elements_text(names)
            UNION SELECT former FROM unnest(excluded_names) former
            WHERE names <> '[]' AND NOT EXISTS (SELECT FROM pg_attribute WHERE attrelid = logged AND attname = former))
    WHERE source = logged;
$$;

-- The table under which this one's log is listed: itself, or one that it may have replaced since the last refresh.
CREATE FUNCTION wal2cdc._log_source(logged regclass) RETURNS regclass
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT coalesce(
        (SELECT source FROM wal2cdc._logs WHERE source = logged),
        (SELECT l.source FROM pg_class t
         JOIN pg_class c ON c.relnamespace = t.relnamespace AND c.relname = (t.relname || '_cdc_log')::name
         JOIN wal2cdc._logs l ON l.log = c.oid WHERE t.oid = logged))
$$;

-- Gives a table the log of the dropped one whose name it has, if it has that log table's owner.
CREATE FUNCTION wal2cdc._take_over_log(logged regclass) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    dropped regclass;
BEGIN
    SELECT r.source INTO dropped FROM wal2cdc._replaced_logs r JOIN wal2cdc._logs l USING (source)
    WHERE r.namesake = logged AND NOT wal2cdc._relation_exists(r.source)
        AND (SELECT count(DISTINCT relowner) = 1 FROM pg_class WHERE oid IN (logged, l.log));
    IF NOT FOUND THEN
        -- A refresh would end such a log, unless it is this transaction that has dropped its table.
        DELETE FROM wal2cdc._logs l
        WHERE source = wal2cdc._log_source(logged) AND NOT wal2cdc._relation_exists(source)
            AND NOT EXISTS (SELECT FROM wal2cdc._log_backlog WHERE source = l.source)
            AND NOT EXISTS (SELECT FROM pg_locks WHERE pid = pg_backend_pid() AND relation = l.source);
        RETURN;
    END IF;
    DELETE FROM wal2cdc._log_tracking WHERE source = logged;
    INSERT INTO wal2cdc._log_tracking (source, excluded_names)
    SELECT logged, excluded_names FROM wal2cdc._log_tracking WHERE source = dropped;
    WITH breaks AS (UPDATE wal2cdc._log_breaks SET source = logged WHERE source = dropped),
         backlog AS (UPDATE wal2cdc._log_backlog SET source = logged WHERE source = dropped),
         faults AS (UPDATE wal2cdc._log_faults SET source = logged WHERE source = dropped)
    UPDATE wal2cdc._logs SET source = logged, start_lsn = pg_current_wal_insert_lsn(), complete_since = clock_timestamp()
    WHERE source = dropped;
END $$;

REVOKE ALL ON FUNCTION
    wal2cdc._number_excluded_columns, wal2cdc._store_tracking, wal2cdc._require_excludable, wal2cdc._exclude_by_number,
    wal2cdc._ends_exclusion, wal2cdc._store_exclusions, wal2cdc._take_over_log
FROM PUBLIC;
