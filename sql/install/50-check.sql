-- What will lose data or fill the disk. Each fix is one statement.

CREATE TYPE wal2cdc.finding AS (severity text, object text, problem text, fix text);

CREATE FUNCTION wal2cdc._server_findings() RETURNS SETOF wal2cdc.finding
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT 'error', name, format('wal_level is %s, and decoding needs logical. The change needs a restart.', setting),
           'ALTER SYSTEM SET wal_level = logical;'
    FROM pg_settings WHERE name = 'wal_level' AND setting <> 'logical'
    UNION ALL
    SELECT 'error', name, 'output_plugin_libraries does not list wal2cdc. The change needs a reload.',
           format('ALTER SYSTEM SET output_plugin_libraries = %s;',
                  (SELECT string_agg(quote_literal(library), ', ') FROM unnest(libraries || '{wal2cdc}') library))
    FROM pg_settings,
         LATERAL (SELECT ARRAY(SELECT btrim(item, E' \t"') FROM unnest(string_to_array(setting, ',')) item))
             listed (libraries)
    WHERE name = 'output_plugin_libraries' AND 'wal2cdc' <> ALL (libraries)
    UNION ALL
    SELECT 'warning', name,
           format('No %s is free: %s is %s. The change needs a restart.', resource, name, setting),
           format('ALTER SYSTEM SET %s = %s;', name, setting::int + 10)
    FROM (VALUES ('max_replication_slots', 'replication slot', (SELECT count(*) FROM pg_replication_slots)),
                 ('max_wal_senders', 'WAL sender', (SELECT count(*) FROM pg_stat_replication)))
         usage (name, resource, used)
    JOIN pg_settings USING (name)
    WHERE used >= setting::int
    UNION ALL
    SELECT 'warning', name,
           'max_slot_wal_keep_size is unlimited, so a slot that nobody reads fills the disk. '
           'Choose a size that the disk has room for. The change needs a reload.',
           $fix$ALTER SYSTEM SET max_slot_wal_keep_size = '50GB';$fix$
    FROM pg_settings WHERE name = 'max_slot_wal_keep_size' AND setting = '-1'
    UNION ALL
    SELECT 'warning', name,
           format('synchronous_standby_names is %L, so a reader of a slot, such as the relay, can be elected as a '
                  'synchronous standby. Every commit then waits for it, and it stands in for a real one.', setting),
           '-- List the real standbys by their application_name in synchronous_standby_names, then reload.'
    FROM pg_settings WHERE name = 'synchronous_standby_names' AND setting ~* '\*|wal2cdc-relay'
$$;

-- What can make pull fail, for one feed or for all if it is null.
CREATE FUNCTION wal2cdc._pull_findings(feed text) RETURNS SETOF wal2cdc.finding
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    WITH limits AS (
        SELECT current_setting('temp_file_limit') AS setting, 'this session' AS whom,
               format('ROLE %I', session_user) AS target
        UNION
        SELECT split_part(item, '=', 2), 'role ' || setrole::regrole,
               'ROLE ' || setrole::regrole || CASE WHEN setdatabase <> 0 THEN format(' IN DATABASE %I', datname) ELSE '' END
        FROM pg_db_role_setting JOIN pg_database d ON datname = current_database() AND setdatabase IN (0, d.oid),
             unnest(setconfig) item
        WHERE starts_with(item, 'temp_file_limit=') AND CASE WHEN setrole <> 0
            THEN has_function_privilege(setrole, 'wal2cdc.pull(text, int)', 'EXECUTE') END
    )
    -- Events can be many times the size of their WAL.
    SELECT CASE WHEN 32 * max(lag_bytes) > pg_size_bytes(regexp_replace(setting, '(\d)$', '\1kB'))
                THEN 'warning' ELSE 'info' END,
           'temp_file_limit',
           format('temp_file_limit is %s for %s. A pull fails if its events, or those of one transaction, are larger.',
                  setting, whom),
           format('ALTER %s SET temp_file_limit = -1; -- for the role that pulls, which must then reconnect', target)
    FROM limits, wal2cdc.slots
    WHERE setting !~ '^-' AND is_feed AND NOT active AND slot_name = coalesce(feed, slot_name)
    GROUP BY setting, whom, target
    UNION ALL
    SELECT 'warning', name,
           format('No background worker is free: %s is %s. pull and the change logs need one for each read. '
                  'The change needs a restart.', name, setting),
           format('ALTER SYSTEM SET %s = %s;', name, setting::int + 4)
    FROM pg_settings
    WHERE name = 'max_worker_processes' AND EXISTS (SELECT FROM wal2cdc._positions WHERE slot = coalesce(feed, slot))
      AND setting::int <= (
          SELECT count(*) FROM pg_stat_activity
          WHERE backend_type !~ '^(client|standalone) backend|^autovacuum |^wal(sender|receiver|writer|summarizer)'
            AND backend_type !~ '^(background writer|checkpointer|startup|archiver|(io|slotsync|parallel) worker)$'
            AND backend_type <> 'wal2cdc decoder')
$$;

-- For one slot, or for all if it is null.
CREATE FUNCTION wal2cdc._slot_findings(slot text) RETURNS SETOF wal2cdc.finding
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT CASE status WHEN 'lost' THEN 'error' ELSE 'warning' END, slot_name,
           format('Slot %s is %s. %s', slot_name, status, advice),
           CASE WHEN status = 'about to be lost' THEN
                    format($fix$ALTER SYSTEM SET max_slot_wal_keep_size = '%sMB';$fix$,
                           2 * (retained_bytes + greatest(room_bytes, 0)) / 1024 / 1024 + 1)
                WHEN status = 'lagging' THEN '-- Have the transaction in held_by of wal2cdc.slots finished.'
                WHEN status = 'stalled' THEN '-- Start or mend its reader. The slot keeps the changes for it.'
                WHEN is_feed THEN format('CALL wal2cdc.backfill(%L);', slot_name)
                WHEN slot_name = wal2cdc._log_slot() THEN 'SELECT wal2cdc.restart_logs();'
                WHEN plugin = 'wal2cdc' AND database <> current_database() THEN
                    '-- Run wal2cdc.check() in the database of the slot.'
                ELSE format('SELECT pg_drop_replication_slot(%L);', slot_name) END
    FROM wal2cdc.slots
    WHERE slot_name = coalesce(slot, slot_name) AND CASE status
        WHEN 'lost' THEN true
        WHEN 'about to be lost' THEN retained_bytes IS NOT NULL
        -- The logs have findings of their own.
        WHEN 'stalled' THEN slot_name <> wal2cdc._log_slot()
        WHEN 'lagging' THEN strpos(advice, held_by) > 0 END
$$;

CREATE FUNCTION wal2cdc._try_read(feed text, as_pull boolean, milliseconds int) RETURNS jsonb
STRICT LANGUAGE c AS 'MODULE_PATHNAME', 'try_read_wrapper';

-- Tries the next read of one feed, or of all if it is null. The reader's warnings are other findings.
CREATE FUNCTION wal2cdc._read_findings(feed text) RETURNS SETOF wal2cdc.finding
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET client_min_messages = error AS $$
DECLARE
    tried record;
    hint text;
BEGIN
    FOR tried IN
        SELECT name, NOT is_streamed AND read_at IS NOT NULL OR read_has_failed AS is_pulled,
               least(5000, greatest(500, 20000 / count(*) OVER ()))::int AS milliseconds
        FROM wal2cdc._feeds JOIN wal2cdc._slot_readers ON slot_name = name
        WHERE name = coalesce(feed, name) AND database = current_database() AND plugin = 'wal2cdc'
          AND position IS NOT NULL AND NOT is_lost AND (is_streamed OR NOT has_gap) AND NOT is_copy
    LOOP
        BEGIN
            RETURN QUERY
            SELECT 'info', tried.name,
                   format('The next read of feed %s was tried for %s ms and had not ended, so it may still fail.',
                          tried.name, tried.milliseconds),
                   format('SELECT count(*) FROM wal2cdc.peek(%L, 100000);', tried.name)
            WHERE wal2cdc._try_read(tried.name, tried.is_pulled, tried.milliseconds) = 'false';
        EXCEPTION
            WHEN deadlock_detected THEN
                RAISE;
            WHEN configuration_limit_exceeded OR lock_not_available THEN
                RETURN NEXT ('info'::text, tried.name,
                             format('The next read of feed %s could not be tried: %s', tried.name, SQLERRM),
                             '-- A trial takes a free replication slot and a background worker. Check again.'::text);
            WHEN OTHERS THEN
                GET STACKED DIAGNOSTICS hint = PG_EXCEPTION_HINT;
                RETURN NEXT wal2cdc._failed_read(tried.name, SQLERRM, hint);
        END;
    END LOOP;
END $$;

CREATE FUNCTION wal2cdc._failed_read(feed text, message text, hint text) RETURNS wal2cdc.finding
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT 'error', feed, format('A read of feed %s fails: %s', feed, message),
           wal2cdc._comment(coalesce(nullif(hint, ''), 'See the cause in problem. The slot keeps its changes.'))
$$;

-- A fix that only a person can carry out. A name with a line break in it must not end the comment.
CREATE FUNCTION wal2cdc._comment(advice text) RETURNS text
LANGUAGE sql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT '-- ' || translate(advice, E'\n\r', '  ')
$$;

-- The fix that sets options: of a feed, unless the caller has laid others over them.
CREATE FUNCTION wal2cdc._option_fix(feed text, given jsonb, options jsonb) RETURNS text
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT CASE WHEN feed IS NULL OR given <> '{}' THEN format('-- Give the option %s.', options)
                ELSE format('SELECT wal2cdc.alter_feed(%L, %L);', feed, options) END
$$;

CREATE FUNCTION wal2cdc._unmatched_patterns(stored jsonb, given jsonb, names jsonb) RETURNS jsonb
STRICT LANGUAGE c AS 'MODULE_PATHNAME', 'unmatched_patterns_wrapper';

CREATE FUNCTION wal2cdc._pattern_findings(feed text, stored jsonb, given jsonb) RETURNS SETOF wal2cdc.finding
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    WITH schemas AS (
        SELECT oid, nspname::text AS name FROM pg_namespace WHERE nspname !~ '^(pg_|information_schema$|wal2cdc$)'
    ), tables AS (
        SELECT c.oid, s.name || '.' || c.relname AS name FROM pg_class c JOIN schemas s ON s.oid = c.relnamespace
        WHERE c.relkind IN ('r', 'p', 'm')
    ), columns AS (
        SELECT oid, attnum, name || '.' || attname AS name FROM tables JOIN pg_attribute ON attrelid = oid
        WHERE attnum > 0 AND NOT attisdropped
    ), former AS (
        SELECT * FROM wal2cdc._former_names f WHERE f.feed = _pattern_findings.feed
    )
    SELECT 'warning', option,
           format('"%s" in %s matches nothing.%s', pattern, option, coalesce(
               ' Did you mean ' || meant || '?',
               CASE WHEN mended IS NOT NULL AND feed IS NOT NULL
                    THEN ' If it once did, let the feed read those changes before you remove it.' END)),
           CASE WHEN mended IS NOT NULL THEN wal2cdc._option_fix(feed, given, mended)
                WHEN hides THEN format('-- If what it hid has another name, add that to %s. Keep the pattern: unread '
                                       'changes may need it.', to_json(option))
                ELSE format('-- Create what the pattern names, or correct %s.', to_json(option)) END
    FROM jsonb_to_recordset(wal2cdc._unmatched_patterns(stored, given, jsonb_build_object(
        'schemas', ARRAY(SELECT name FROM schemas),
        'publications', ARRAY(SELECT pubname FROM pg_publication),
        'tables', ARRAY(SELECT name FROM tables),
        'columns', ARRAY(SELECT name FROM columns),
        'former_tables', ARRAY(SELECT name FROM former WHERE column_number = 0 AND relation IN (SELECT oid FROM tables)),
        'former_columns', ARRAY(
            SELECT DISTINCT name FROM former
            WHERE (relation, column_number) IN (SELECT oid, attnum FROM columns)
               OR later_name IN (SELECT name COLLATE "default" FROM columns))
    ))) AS (option text, pattern text, meant text, hides boolean, mended jsonb)
$$;

CREATE FUNCTION wal2cdc._survey_feed(stored jsonb, given jsonb, feed text) RETURNS jsonb
STABLE STRICT LANGUAGE c AS 'MODULE_PATHNAME', 'survey_feed_wrapper';

CREATE FUNCTION wal2cdc._table_findings(feed text, stored jsonb, given jsonb) RETURNS SETOF wal2cdc.finding
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    WITH survey AS MATERIALIZED (
        SELECT wal2cdc._survey_feed(stored, given, coalesce(feed, '')) AS tables
    ), captured AS (
        SELECT t.*, c.oid::regclass::text AS name, c.relpersistence, c.relreplident, c.reltoastrelid,
               primary_key.indimmediate AS key_is_immediate,
               identity_index.indkey[0:identity_index.indnkeyatts - 1] AS identity_columns
        FROM jsonb_to_recordset((SELECT tables FROM survey)) AS t (
            relation oid, sends_old_rows boolean, needs_whole_old_row boolean, stops_without_old_row boolean,
            key_columns int2[], sent_columns int2[], covers_children boolean, shared_topic text, sharing_tables text[],
            better_naming text, excluded_children oid[], sent_as text, unmasked_columns text[], withheld_columns text[])
        JOIN pg_class c ON c.oid = t.relation
        LEFT JOIN pg_index primary_key ON primary_key.indrelid = c.oid AND primary_key.indisprimary
        LEFT JOIN pg_index identity_index ON identity_index.indrelid = c.oid
            AND identity_index.indimmediate AND identity_index.indisvalid
            AND CASE c.relreplident WHEN 'd' THEN identity_index.indisprimary
                                    WHEN 'i' THEN identity_index.indisreplident END
    ), judged AS (
        SELECT *, CASE
            WHEN identity_columns IS NULL THEN
                CASE WHEN relreplident = 'n' THEN 'It has REPLICA IDENTITY NOTHING'
                     WHEN relreplident = 'i' THEN 'The index that was its replica identity is gone'
                     WHEN NOT key_is_immediate THEN 'Its primary key is deferrable and so is no replica identity'
                     ELSE 'It has no primary key' END || ': updates and deletes do not say which row they changed.'
            WHEN needs_whole_old_row THEN
                'Its replica identity is too weak for the images asked for, which need the whole old row.'
            WHEN NOT key_columns <@ identity_columns THEN
                'Its key is not within its replica identity: deletes and key changes lack the key.'
            END AS weakness
        FROM captured WHERE relpersistence = 'p' AND relreplident <> 'f' AND sends_old_rows
    )
    SELECT 'warning', name, 'It is unlogged: its changes are not in the WAL and give no events.',
           format('ALTER TABLE %s SET LOGGED;', name)
    FROM captured WHERE relpersistence = 'u'
    UNION ALL
    SELECT CASE WHEN stops_without_old_row THEN 'error' ELSE 'warning' END, name, weakness,
           format('ALTER TABLE %s REPLICA IDENTITY FULL;', name)
    FROM judged WHERE weakness IS NOT NULL
    UNION ALL
    SELECT 'warning', name,
           format('Rows in its children by inheritance give no events, since %s of them, such as %s, %s not captured.',
                  count(*), min(child.oid::regclass::text), CASE count(*) WHEN 1 THEN 'is' ELSE 'are' END),
           wal2cdc._option_fix(feed, given, '{"publish.via.inheritance.root": true}')
    FROM captured JOIN pg_inherits ON inhparent = relation JOIN pg_class child ON child.oid = inhrelid
    WHERE NOT covers_children AND NOT child.relispartition AND child.relkind = 'r' AND child.relpersistence <> 't'
      AND NOT EXISTS (SELECT FROM captured c WHERE c.relation = child.oid) AND child.oid <> ALL (excluded_children)
    GROUP BY name
    UNION ALL
    SELECT 'warning', unsent_parent,
           'It is listed, but its rows are in partitions that are not, so no first load and no stream has them. It needs '
           'publish.via.partition.root, or publish_via_partition_root on a publication that has it.',
           wal2cdc._option_fix(feed, given, '{"publish.via.partition.root": true}')
    FROM jsonb_to_recordset((SELECT tables FROM survey)) AS t (unsent_parent text) WHERE unsent_parent IS NOT NULL
    UNION ALL
    SELECT DISTINCT 'warning', sent_as,
           format('Column %I is %s: its type cannot be masked, hashed or truncated.', attname,
                  CASE WHEN attname = ANY (withheld_columns) THEN 'left out' ELSE 'sent in full' END),
           '-- Leave it out with column.exclude.list or column.include.list, or give it a character type.'
    FROM captured, unnest(unmasked_columns || withheld_columns) attname
    UNION ALL
    SELECT 'warning', name,
           format('Tables %s and %s share the topic "%s", so a record or tombstone of one can replace a row of the other.%s',
                  sharing_tables[1], sharing_tables[2], shared_topic,
                  CASE WHEN better_naming IS NOT NULL THEN ' The fix can rename other topics too.' END),
           CASE WHEN better_naming IS NULL THEN '-- Rename one of the tables, or give it a feed of its own.'
                ELSE wal2cdc._option_fix(feed, given, jsonb_build_object('topic.naming.strategy', better_naming)) END
    FROM captured WHERE shared_topic IS NOT NULL
    UNION ALL
    -- Any text column could be moved out of line; it matters once some value has been.
    SELECT CASE WHEN pg_relation_size(reltoastrelid) > 0 THEN 'warning' ELSE 'info' END, name,
           format('A large value in %s arrives unavailable when an update leaves it unchanged (TOAST).',
                  string_agg(quote_ident(a.attname), ', ' ORDER BY a.attnum)),
           format('ALTER TABLE %s REPLICA IDENTITY FULL;', name)
    FROM judged JOIN pg_attribute a ON a.attrelid = relation AND a.attnum = ANY (sent_columns)
    WHERE reltoastrelid <> 0 AND a.attnum <> ALL (coalesce(identity_columns, '{}'))
      AND (a.attstorage IN ('x', 'e') OR a.attstorage = 'm' AND a.atttypmod < 0 AND pg_relation_size(reltoastrelid) > 0)
    GROUP BY name, reltoastrelid
$$;

CREATE FUNCTION wal2cdc._option_findings(slot text, options jsonb) RETURNS SETOF wal2cdc.finding
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    feed text := (SELECT name FROM wal2cdc._feeds WHERE name = slot);
    stored jsonb := coalesce((SELECT f.options FROM wal2cdc._feeds f WHERE name = slot), '{}');
    given jsonb := coalesce(options, '{}');
    hint text;
BEGIN
    stored := jsonb_strip_nulls(jsonb_build_object('topic.prefix', slot)) || stored;
    RETURN QUERY SELECT * FROM wal2cdc._pattern_findings(feed, stored, given);
    RETURN QUERY SELECT * FROM wal2cdc._table_findings(feed, stored, given);
-- One feed whose options no longer fit its tables must not hide all other findings.
EXCEPTION WHEN data_exception OR feature_not_supported OR object_not_in_prerequisite_state OR program_limit_exceeded THEN
    IF feed IS NULL OR options IS NOT NULL THEN
        RAISE;
    END IF;
    GET STACKED DIAGNOSTICS hint = PG_EXCEPTION_HINT;
    RETURN NEXT wal2cdc._failed_read(feed, SQLERRM, hint);
END $$;

CREATE FUNCTION wal2cdc._findings(feed text, options jsonb) RETURNS SETOF wal2cdc.finding
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY SELECT * FROM wal2cdc._server_findings();
    IF feed IS NOT NULL OR options IS NOT NULL THEN
        IF options IS NULL AND NOT EXISTS (SELECT FROM wal2cdc._own_slots WHERE slot_name = feed) THEN
            PERFORM wal2cdc._feed(feed);
        END IF;
        RETURN QUERY SELECT * FROM wal2cdc._slot_findings(feed) WHERE feed IS NOT NULL;
        RETURN QUERY SELECT * FROM wal2cdc._backfill_findings(feed) WHERE feed IS NOT NULL;
        RETURN QUERY SELECT * FROM wal2cdc._pull_findings(feed) WHERE feed IS NOT NULL;
        RETURN QUERY SELECT * FROM wal2cdc._rename_findings(feed) WHERE feed IS NOT NULL;
        RETURN QUERY SELECT * FROM wal2cdc._read_findings(feed) WHERE feed IS NOT NULL AND options IS NULL;
        RETURN QUERY SELECT * FROM wal2cdc._option_findings(feed, options);
        RETURN;
    END IF;

    RETURN QUERY SELECT * FROM wal2cdc._slot_findings(NULL);
    RETURN QUERY SELECT * FROM wal2cdc._backfill_findings(NULL);
    RETURN QUERY SELECT * FROM wal2cdc._pull_findings(NULL);
    RETURN QUERY SELECT * FROM wal2cdc._rename_findings(NULL);
    RETURN QUERY SELECT * FROM wal2cdc._read_findings(NULL);
    RETURN QUERY SELECT * FROM wal2cdc._log_findings();
    RETURN QUERY SELECT * FROM wal2cdc._subscriber_findings();
    RETURN QUERY SELECT finding.* FROM wal2cdc._feeds f, wal2cdc._option_findings(f.name, NULL) finding;
    -- The default options stand in for clients whose own are unknown, and for the first one to come.
    IF NOT EXISTS (SELECT FROM wal2cdc._feeds) OR EXISTS (
        SELECT slot_name FROM wal2cdc._own_slots
        EXCEPT SELECT slot FROM wal2cdc._positions EXCEPT SELECT name FROM wal2cdc._feeds
    ) THEN
        RETURN QUERY SELECT * FROM wal2cdc._option_findings(NULL, NULL);
    END IF;
END $$;

CREATE FUNCTION wal2cdc.check(feed text DEFAULT NULL, options jsonb DEFAULT NULL) RETURNS SETOF wal2cdc.finding
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET jit = off AS $$
    SELECT wal2cdc._give_way();
    WITH found AS (
        SELECT DISTINCT *, severity = 'info' AND problem LIKE '%(TOAST).' AS is_table_note
        FROM wal2cdc._findings(feed, options)
    ), noted AS (
        -- Most tables get this note, which would bury the rest.
        SELECT array_agg(DISTINCT object) AS tables FROM found WHERE is_table_note HAVING count(DISTINCT object) > 3
    )
    SELECT * FROM (
        SELECT severity, object, problem, fix FROM found WHERE NOT (is_table_note AND EXISTS (TABLE noted))
        UNION ALL
        SELECT 'info', cardinality(tables) || ' tables',
               format('In %s tables, such as %s, a large value would arrive unavailable when an update leaves it '
                      'unchanged (TOAST). None has one yet; a table that gets one gets a warning.',
                      cardinality(tables), array_to_string(tables[:3], ', ')),
               '-- For a table that will hold large values: ALTER TABLE ... REPLICA IDENTITY FULL.'
        FROM noted
    ) listed
    ORDER BY array_position('{error,warning,info}', severity), object, problem
$$;
COMMENT ON FUNCTION wal2cdc.check IS 'What will lose data or fill the disk, and the statement that mends it';

REVOKE ALL ON FUNCTION
    wal2cdc._server_findings, wal2cdc._slot_findings, wal2cdc._unmatched_patterns, wal2cdc._pattern_findings,
    wal2cdc._pull_findings, wal2cdc._table_findings, wal2cdc._option_findings, wal2cdc._findings, wal2cdc.check,
    wal2cdc._try_read, wal2cdc._read_findings, wal2cdc._failed_read, wal2cdc._comment, wal2cdc._option_fix,
    wal2cdc._survey_feed
FROM PUBLIC;
