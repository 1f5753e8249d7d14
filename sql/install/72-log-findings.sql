-- What check() says about change logs.

CREATE FUNCTION wal2cdc._log_findings() RETURNS SETOF wal2cdc.finding
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    slot text := wal2cdc._log_slot();
    gap text := wal2cdc._gap(slot);
    refreshed_at timestamptz := (SELECT min(s.refreshed_at) FROM wal2cdc._log_state s);
    preloaded text := current_setting('shared_preload_libraries');
    launcher boolean := EXISTS (SELECT FROM pg_stat_activity WHERE backend_type = 'wal2cdc launcher');
    is_stalled boolean;
BEGIN
    -- The logs of a standby are its primary's to write.
    IF pg_is_in_recovery() THEN
        RETURN;
    END IF;
    -- A log table that is older than its table was made for another of that name.
    RETURN QUERY
    SELECT 'warning', t.oid::regclass::text,
           format('it has taken the name of a table that had the log %s, but its own changes are not logged',
                  kept.oid::regclass),
           format('SELECT wal2cdc.enable_log(%L); -- goes on with that log; for a new one, rename it first',
                  t.oid::regclass)
    FROM pg_constraint mark JOIN pg_class kept ON kept.oid = mark.conrelid
    JOIN pg_class t ON t.relnamespace = kept.relnamespace AND t.relname = left(kept.relname, -length('_cdc_log'))::name
    WHERE mark.conname = 'wal2cdc_log_v1' AND kept.relname LIKE '%\_cdc\_log' AND t.relkind IN ('r', 'p') AND t.oid > kept.oid
        AND NOT EXISTS (SELECT FROM wal2cdc._logs l WHERE l.log = kept.oid OR l.source = t.oid);

    IF NOT EXISTS (SELECT FROM wal2cdc._logs) THEN
        RETURN QUERY
        SELECT 'warning', slot, 'the slot of the change logs retains WAL, and there are no logs',
               'CALL wal2cdc.refresh_logs();'
        FROM pg_replication_slots WHERE slot_name = slot;
        RETURN;
    END IF;

    RETURN QUERY
    SELECT 'error', l.log::text, format('the log of %s has stopped: %s', l.source, gap),
           'SELECT wal2cdc.restart_logs();'
    FROM wal2cdc._logs l WHERE gap IS NOT NULL AND wal2cdc._relation_exists(l.log);

    RETURN QUERY
    SELECT CASE WHEN refreshed_at > clock_timestamp() - interval '10 minutes' THEN 'info' ELSE 'warning' END,
           l.log::text,
           format('no background worker refreshes the log of %s, so it falls behind and retains WAL between calls of '
                  'wal2cdc.refresh_logs()', l.source),
           format('ALTER SYSTEM SET shared_preload_libraries = %s; -- then restart', (
               SELECT string_agg(quote_literal(library), ', ')
               FROM unnest(array_remove(regexp_split_to_array(translate(preloaded, '"', ''), '\s*,\s*'), 'wal2cdc')
                           || 'wal2cdc'::text) library
               WHERE library <> ''))
    FROM wal2cdc._logs l WHERE NOT launcher AND wal2cdc._relation_exists(l.log);

    -- An idle worker writes nothing, so only a commit that waits for it tells that it is gone.
    is_stalled := CASE WHEN launcher AND gap IS NULL
        AND NOT EXISTS (SELECT FROM wal2cdc._own_slots WHERE slot_name = slot AND active_pid IS NOT NULL)
        THEN greatest(coalesce(wal2cdc._first_unlogged_commit(), clock_timestamp()),
                      (SELECT max(complete_since) FROM wal2cdc._logs),
                      (SELECT p.read_at FROM wal2cdc._positions p WHERE p.slot = wal2cdc._log_slot()))
             < clock_timestamp() - interval '30 seconds' END;
    RETURN QUERY
    SELECT 'warning', l.log::text,
           format('nothing refreshes the log of %s: its worker cannot start, keeps failing (see the server log), or '
                  'waits for an open transaction that has called one of the log functions', l.source),
           'CALL wal2cdc.refresh_logs(); -- shows the error, if there is one'
    FROM wal2cdc._logs l WHERE is_stalled AND wal2cdc._relation_exists(l.log);

    RETURN QUERY
    SELECT 'error', l.source::text, 'its log table was dropped, so its changes are not logged',
           format('SELECT wal2cdc.enable_log(%L, %L, %L, %L); -- or wal2cdc.disable_log',
                  l.source, l.before_image, l.after_image, l.ttl)
    FROM wal2cdc._logs l WHERE wal2cdc._relation_exists(l.source) AND NOT wal2cdc._relation_exists(l.log);

    RETURN QUERY
    SELECT 'error', l.log::text,
           format('the log of %s cannot be written, and its changes wait until it is mended: %s', l.source, f.problem),
           'CALL wal2cdc.refresh_logs(); -- after mending the log table'
    FROM wal2cdc._logs l JOIN wal2cdc._log_faults f USING (source) WHERE wal2cdc._relation_exists(l.log);

    RETURN QUERY
    SELECT 'error', l.log::text, format('it is unlogged, so a crash or a failover empties the log of %s', l.source),
           format('ALTER TABLE %s SET LOGGED;', l.log)
    FROM wal2cdc._logs l JOIN pg_class c ON c.oid = l.log WHERE c.relpersistence = 'u';

    RETURN QUERY
    SELECT 'warning', w.relation::text, format('its replica identity is too weak for the log of %s', l.source),
           format('ALTER TABLE %s REPLICA IDENTITY %s;', w.relation, w.needed)
    FROM wal2cdc._logs l, jsonb_to_recordset(wal2cdc._weak_log_identities(l.source, l.before_image, l.after_image))
        AS w (relation regclass, needed text);

    RETURN QUERY
    SELECT 'error', member::text, format('it is unlogged, so the log of %s misses its changes', l.source),
           format('ALTER TABLE %s SET LOGGED;', member)
    FROM wal2cdc._logs l, wal2cdc._with_children(l.source) member JOIN pg_class c ON c.oid = member
    WHERE c.relpersistence = 'u' AND c.relkind = 'r';

    RETURN QUERY
    SELECT 'warning', member::text, format('it has a log of its own, so the log of %s misses its changes', l.source),
           format('SELECT wal2cdc.disable_log(%L);', member)
    FROM wal2cdc._logs l, wal2cdc._with_children(l.source) member
    WHERE member <> l.source AND member IN (SELECT source FROM wal2cdc._logs);

    RETURN QUERY
    SELECT 'warning', member::text, format('it is a foreign table, so the log of %s misses its changes', l.source),
           '-- Log them on the server that has its rows.'
    FROM wal2cdc._logs l, wal2cdc._with_children(l.source) member JOIN pg_class c ON c.oid = member
    WHERE c.relkind = 'f';

    RETURN QUERY
    SELECT 'warning', member::text,
           format('the log of %s misses the columns that only this child has: %s', l.source,
                  string_agg(quote_ident(a.attname), ', ' ORDER BY a.attnum)),
           format('-- Add them to %s to have them logged.', l.source)
    FROM wal2cdc._logs l JOIN pg_class c ON c.oid = l.source AND c.relkind = 'r' AND c.relhassubclass,
         wal2cdc._with_children(l.source) member JOIN pg_attribute a ON a.attrelid = member
    WHERE a.attnum > 0 AND NOT a.attisdropped AND member NOT IN (SELECT source FROM wal2cdc._logs)
        AND NOT EXISTS (SELECT FROM pg_attribute WHERE attrelid = l.source AND attname = a.attname)
    GROUP BY l.source, member;

    RETURN QUERY
    SELECT 'error', e.source::text,
           format('its log excludes column %I, which is in its key now, so new entries have no key', e.name),
           '-- Give the table another primary key.'
    FROM wal2cdc._excluded_columns e JOIN wal2cdc._logs USING (source)
    JOIN pg_constraint k ON k.conrelid = e.source AND k.contype = 'p' AND e.number = ANY (k.conkey);

    RETURN QUERY
    SELECT CASE WHEN is_alive THEN 'warning' ELSE 'error' END, r.namesake::text,
           format('it has taken the name of a logged table, but its changes are not logged: %s',
                  CASE WHEN is_alive THEN format('the log %s goes on with %s', l.log_name, r.source)
                       ELSE format('the table of the log %s was dropped', l.log_name) END),
           CASE WHEN is_alive THEN format('SELECT wal2cdc.disable_log(%L); ', r.source) ELSE '' END
           || format('SELECT wal2cdc.enable_log(%L, %L, %L, %L, %L);', r.namesake, l.before_image, l.after_image, l.ttl,
                     ARRAY(SELECT attname FROM pg_attribute WHERE attrelid = r.namesake AND attname = ANY (t.excluded_names)))
    FROM wal2cdc._replaced_logs r JOIN wal2cdc.logs l ON l.table_name = r.source JOIN wal2cdc._log_tracking t USING (source),
         wal2cdc._relation_exists(r.source) is_alive;

    RETURN QUERY
    SELECT 'info', l.log::text, format('its owner %s is not the owner of %s', log.relowner::regrole, l.source),
           format('ALTER TABLE %s OWNER TO %s;', l.log, source.relowner::regrole)
    FROM wal2cdc._logs l JOIN pg_class source ON source.oid = l.source JOIN pg_class log ON log.oid = l.log
    WHERE source.relowner <> log.relowner;
END $$;

REVOKE ALL ON FUNCTION wal2cdc._log_findings FROM PUBLIC;
