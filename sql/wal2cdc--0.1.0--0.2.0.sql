-- From 0.1.0 to 0.2.0. sql/install has the comments on each object.

-- Keeps the worker out until the end.
LOCK wal2cdc._log_state IN EXCLUSIVE MODE;

DROP TRIGGER drop_unused_slot ON wal2cdc._logs;

DROP ROUTINE
    wal2cdc._drop_slot_on_abort, wal2cdc._create_slot, wal2cdc._read_slot, wal2cdc._key_index,
    wal2cdc._require_key_index, wal2cdc._send_chunk, wal2cdc._close_gap, wal2cdc._can_commit, wal2cdc._table_findings,
    wal2cdc._lock_logs, wal2cdc._session_role, wal2cdc._log_rows, wal2cdc._run_as_log_owner,
    wal2cdc._weak_log_identities, wal2cdc._set_log_identity, wal2cdc._record_log_fault, wal2cdc._log_horizon,
    wal2cdc._time_literal, wal2cdc._try_append, wal2cdc._append_or_park, wal2cdc._try_backlog, wal2cdc._try_expire,
    wal2cdc._log_options, wal2cdc._store_log_events, wal2cdc._group_by_topic, wal2cdc._drop_unused_log_slot,
    wal2cdc._after_log_ends, wal2cdc._fill_logs, wal2cdc._tend_logs, wal2cdc._logs_are_due, wal2cdc._refresh_logs_step,
    wal2cdc._require_table_owner, wal2cdc._require_loggable, wal2cdc._image_mode, wal2cdc._restart_logs,
    wal2cdc._drain_logs, wal2cdc._unlogged_entries, wal2cdc._entries, wal2cdc._look_back, wal2cdc._look_ahead,
    wal2cdc._key_sql, wal2cdc._log_reaching;

DROP TYPE wal2cdc._entry;

-- These gain arguments, so they are made anew. Their grants are carried over at the end.
ALTER ROUTINE wal2cdc.backfill RENAME TO _former_backfill;
ALTER ROUTINE wal2cdc.enable_log RENAME TO _former_enable_log;

CREATE FUNCTION wal2cdc._give_way() RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'give_way_wrapper';

CREATE FUNCTION wal2cdc._new_slot(slot text, two_phase boolean, failover boolean) RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'new_slot_wrapper';

CREATE FUNCTION wal2cdc._keep_slot(slot text) RETURNS void
STRICT LANGUAGE c AS 'MODULE_PATHNAME', 'keep_slot_wrapper';

CREATE OR REPLACE FUNCTION wal2cdc._accept_position(slot text) RETURNS void
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    INSERT INTO wal2cdc._positions (slot, lsn)
    SELECT slot_name, confirmed_flush_lsn FROM wal2cdc._own_slots WHERE slot_name = $1
    ON CONFLICT (slot) DO UPDATE SET lsn = excluded.lsn, reader = NULL, committed_lsn = NULL, read_at = NULL;
    SELECT wal2cdc._keep_slot($1);
$$;

CREATE FUNCTION wal2cdc._replace_slot(slot text, two_phase boolean DEFAULT false, failover boolean DEFAULT false)
RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF pg_current_xact_id_if_assigned() IS NOT NULL THEN
        RAISE 'cannot create replication slot "%" in a transaction that has already written', slot USING
            ERRCODE = 'active_sql_transaction',
            HINT = 'Commit first, and make this call the first statement of its transaction.';
    END IF;
    IF failover AND current_setting('server_version_num')::int < 170000 THEN
        RAISE 'option "slot.failover" needs PostgreSQL 17 or later' USING
            ERRCODE = 'feature_not_supported',
            HINT = 'Leave the option out.';
    END IF;
    PERFORM pg_drop_replication_slot(slot_name) FROM wal2cdc._own_slots WHERE slot_name = slot AND wal_status = 'lost';
    PERFORM wal2cdc._new_slot(slot, two_phase, failover);
    DELETE FROM wal2cdc._positions p WHERE p.slot = _replace_slot.slot;
END $$;

CREATE OR REPLACE FUNCTION wal2cdc._gap(slot text) RETURNS text
STABLE LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT CASE
        WHEN s.slot_name IS NULL THEN 'its replication slot is missing'
        WHEN s.wal_status = 'lost' THEN 'its replication slot is lost'
        WHEN p.lsn IS NULL THEN 'its replication slot was recreated'
        WHEN s.confirmed_flush_lsn IS NULL OR s.confirmed_flush_lsn > nullif(p.lsn, '0/0')
            THEN 'its replication slot was recreated, or advanced by another reader'
    END
    FROM (VALUES ($1)) wanted (slot)
    LEFT JOIN wal2cdc._own_slots s ON s.slot_name = wanted.slot
    LEFT JOIN wal2cdc._positions p ON p.slot = wanted.slot
$$;

CREATE OR REPLACE FUNCTION wal2cdc._restart_slot(slot text, two_phase boolean DEFAULT false, failover boolean DEFAULT false)
RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF NOT EXISTS (SELECT FROM wal2cdc._own_slots WHERE slot_name = slot AND wal_status <> 'lost') THEN
        PERFORM wal2cdc._replace_slot(slot, two_phase, failover);
    END IF;
    PERFORM wal2cdc._accept_position(slot);
END $$;

CREATE OR REPLACE FUNCTION wal2cdc._claim_position(slot text, consume boolean) RETURNS wal2cdc._positions
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    gap text;
    client int;
    is_whole boolean;
BEGIN
    IF consume THEN
        -- Each read starts at the slot's restart point, and by itself the server offers a new one only every 15
        -- seconds. One every 2 MB keeps frequent reads short, and lets the next read release what this one saw.
        PERFORM wal2cdc._mark_restart_point() FROM wal2cdc._positions p
        WHERE p.slot = _claim_position.slot AND CASE WHEN NOT pg_is_in_recovery()
            THEN div(pg_current_wal_insert_lsn() - '0/0', 2097152) > div(p.lsn - '0/0', 2097152) END;
        UPDATE wal2cdc._positions p
        SET lsn = coalesce((SELECT confirmed_flush_lsn FROM wal2cdc._own_slots WHERE slot_name = p.slot), p.lsn)
        WHERE p.slot = _claim_position.slot AND p.lsn = '0/0';
        UPDATE wal2cdc._positions p
        SET committed_lsn = CASE WHEN p.reader = pg_current_xact_id() THEN p.committed_lsn ELSE p.lsn END,
            reader = pg_current_xact_id(),
            read_at = clock_timestamp()
        WHERE p.slot = _claim_position.slot;
    END IF;

    gap := wal2cdc._gap(slot);
    SELECT sender.pid, s.wal_status <> 'lost' INTO client, is_whole
    FROM wal2cdc._own_slots s LEFT JOIN pg_stat_get_wal_senders() sender ON sender.pid = s.active_pid
    WHERE gap IS NOT NULL AND s.slot_name = slot;
    IF client IS NOT NULL AND is_whole THEN
        RAISE 'replication slot "%" is active for PID %', slot, client USING
            ERRCODE = 'object_in_use',
            DETAIL = 'A client streams this feed, and a feed has one reader.',
            HINT = format('wal2cdc.peek(%L) shows its events. Give a second consumer a feed of its own.', slot);
    ELSIF is_whole THEN
        RAISE 'feed "%" has missed changes and needs a backfill before it can be pulled: %', slot, gap USING
            ERRCODE = 'object_not_in_prerequisite_state',
            HINT = format('If a client streams this feed, that client has missed nothing: use wal2cdc.peek(%L). If pull '
                          'is its reader, CALL wal2cdc.backfill(%L); rows deleted meanwhile get no event.', slot, slot);
    ELSIF gap IS NOT NULL THEN
        RAISE 'feed "%" has missed changes and needs a backfill: %', slot, gap USING
            ERRCODE = 'object_not_in_prerequisite_state',
            HINT = format('CALL wal2cdc.backfill(%L); rows deleted meanwhile get no event.', slot);
    END IF;
    RETURN (SELECT p FROM wal2cdc._positions p WHERE p.slot = _claim_position.slot);
END $$;

CREATE PROCEDURE wal2cdc.prepare_upgrade()
LANGUAGE c AS 'MODULE_PATHNAME', 'prepare_upgrade_wrapper';
COMMENT ON PROCEDURE wal2cdc.prepare_upgrade IS 'Readies drained feeds and the change logs for pg_upgrade';

ALTER TABLE wal2cdc._feeds ADD revision bigint NOT NULL DEFAULT 0;

CREATE FUNCTION wal2cdc._dumped_feeds() RETURNS jsonb
LANGUAGE c AS 'MODULE_PATHNAME', 'dumped_feeds_wrapper';

SELECT pg_extension_config_dump('wal2cdc._feeds',
    'hidden (a, b, c, d, e, f) '
    'RIGHT JOIN pg_catalog.jsonb_populate_recordset(NULL::wal2cdc._feeds, wal2cdc._dumped_feeds()) dumped ON false');
GRANT SELECT (format_version) ON wal2cdc._feeds TO PUBLIC;
-- By these a reporting copy notices a change of its feed's options.
GRANT SELECT (name, revision) ON wal2cdc._feeds TO PUBLIC;

CREATE OR REPLACE FUNCTION wal2cdc._feed(feed text) RETURNS wal2cdc._feeds
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    stored wal2cdc._feeds;
BEGIN
    SELECT * INTO stored FROM wal2cdc._feeds WHERE name = feed;
    IF NOT FOUND THEN
        RAISE 'feed "%" does not exist', feed USING
            ERRCODE = 'undefined_object',
            HINT = CASE WHEN EXISTS (SELECT FROM wal2cdc._own_slots WHERE slot_name = feed)
                THEN format('Make a feed of the slot with SELECT wal2cdc.adopt_slot(%L).', feed)
                ELSE 'The view wal2cdc.feeds lists the feeds of this database; wal2cdc.create_feed() makes one.' END;
    END IF;
    IF stored.format_version = 0 THEN
        RAISE 'feed "%" was restored from a dump that lacked its options', feed USING
            ERRCODE = 'object_not_in_prerequisite_state',
            DETAIL = 'The role that made the dump had no SELECT on wal2cdc.feeds.',
            HINT = 'Drop it with wal2cdc.drop_feed(), and make it again with wal2cdc.create_feed().';
    END IF;
    RETURN stored;
END $$;

CREATE OR REPLACE FUNCTION wal2cdc.create_feed(name text, options jsonb DEFAULT '{}') RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    definition jsonb := wal2cdc._define_feed('{}', coalesce(options, '{}'));
BEGIN
    PERFORM wal2cdc._give_way();
    PERFORM wal2cdc._require_new_feed(name);
    IF EXISTS (SELECT FROM pg_replication_slots WHERE slot_name = name) THEN
        RAISE 'replication slot "%" already exists', name USING
            ERRCODE = 'duplicate_object',
            HINT = 'Choose another name, or make a feed of a wal2cdc slot with wal2cdc.adopt_slot().';
    END IF;
    PERFORM wal2cdc._restart_slot(name, (definition -> 'two_phase')::boolean, (definition -> 'failover')::boolean);
    INSERT INTO wal2cdc._feeds (name, options) VALUES (create_feed.name, definition -> 'options');
    PERFORM wal2cdc._warn_of_subscribers(NULL);
END $$;

CREATE OR REPLACE FUNCTION wal2cdc.adopt_slot(name text, options jsonb DEFAULT '{}') RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    definition jsonb := wal2cdc._define_feed('{}', coalesce(options, '{}'));
BEGIN
    PERFORM wal2cdc._give_way();
    PERFORM wal2cdc._require_new_feed(name);
    IF NOT EXISTS (SELECT FROM wal2cdc._own_slots WHERE slot_name = name) THEN
        RAISE 'this database has no wal2cdc slot "%" to adopt', name USING
            ERRCODE = 'undefined_object',
            HINT = 'wal2cdc.create_feed() makes a feed together with its slot.';
    END IF;
    -- A client that is already reading has no key for the feed's backfills.
    PERFORM wal2cdc._require_no_reader(name);
    PERFORM wal2cdc._require_fitting_slot(name, definition);
    PERFORM wal2cdc._accept_position(name);
    INSERT INTO wal2cdc._feeds (name, options) VALUES (adopt_slot.name, definition -> 'options');
    PERFORM wal2cdc._warn_of_subscribers(NULL);
END $$;

CREATE FUNCTION wal2cdc._lock_feed_row(name text, to_delete boolean) RETURNS void
STRICT LANGUAGE c AS 'MODULE_PATHNAME', 'lock_feed_row_wrapper';

CREATE OR REPLACE FUNCTION wal2cdc.alter_feed(name text, options jsonb) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    definition jsonb;
BEGIN
    PERFORM wal2cdc._give_way();
    PERFORM wal2cdc._lock_feed_row(name, false);
    definition := wal2cdc._define_feed((wal2cdc._feed(name)).options, coalesce(options, '{}'));
    PERFORM wal2cdc._require_fitting_slot(name, definition);
    UPDATE wal2cdc._feeds f SET options = definition -> 'options', revision = revision + 1 WHERE f.name = alter_feed.name;
    IF EXISTS (SELECT FROM wal2cdc._own_slots WHERE slot_name = name AND active_pid IS NOT NULL)
        AND options::text ~* '"\s*(streaming|two.phase|origin)\s*":'
    THEN
        RAISE NOTICE 'the client that is reading feed "%" keeps streaming, two.phase and origin until it reconnects', name;
    END IF;
END $$;

CREATE FUNCTION wal2cdc._lock_feed(name text) RETURNS void
STRICT LANGUAGE c AS 'MODULE_PATHNAME', 'lock_feed_wrapper';

CREATE OR REPLACE FUNCTION wal2cdc.drop_feed(name text) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM wal2cdc._give_way();
    PERFORM wal2cdc._feed(name) WHERE NOT EXISTS (SELECT FROM wal2cdc._feeds f WHERE f.name = drop_feed.name);
    PERFORM wal2cdc._lock_feed(name);
    PERFORM wal2cdc._drop_slot(name);
    PERFORM wal2cdc._lock_feed_row(name, true);
    DELETE FROM wal2cdc._feeds f WHERE f.name = drop_feed.name;
END $$;

CREATE FUNCTION wal2cdc.peek(feed text, max_events int DEFAULT 100) RETURNS TABLE (data json)
LANGUAGE c SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS 'MODULE_PATHNAME', 'peek_wrapper';
COMMENT ON FUNCTION wal2cdc.peek IS 'The next events of a feed, which stay unread; also while a client is connected';

-- For the relay, which reads a first load or a backfill part by part: see src/api/snapshot_part.rs.
CREATE FUNCTION wal2cdc._snapshot_tables(options jsonb, for_snapshot boolean) RETURNS jsonb
STABLE STRICT LANGUAGE c AS 'MODULE_PATHNAME', 'snapshot_tables_wrapper';

CREATE FUNCTION wal2cdc._snapshot_part(options jsonb, part json, places bytea, read_at timestamptz) RETURNS SETOF json
STABLE LANGUAGE c AS 'MODULE_PATHNAME', 'snapshot_part_wrapper';

CREATE FUNCTION wal2cdc.populate(base anyelement, image json) RETURNS anyelement
STABLE LANGUAGE c AS 'MODULE_PATHNAME', 'populate_wrapper';
COMMENT ON FUNCTION wal2cdc.populate IS 'The row behind an event''s image, with the type and the other columns of base';

ALTER TABLE wal2cdc._backfills
    ADD root oid NOT NULL DEFAULT 0, ADD request text NOT NULL DEFAULT '', ADD named oid, ADD condition text,
    ADD marker_id text, ADD table_version text, ADD feed_revision bigint, ADD column_count int2,
    DROP CONSTRAINT _backfills_pkey, ADD PRIMARY KEY (feed, root, request, relation);

CREATE OR REPLACE VIEW wal2cdc.backfills AS
SELECT DISTINCT ON (b.feed, b.relation) b.feed, b.relation::regclass AS table_name, b.rows_sent,
       nullif(c.reltuples, -1)::bigint AS rows_estimated, b.started_at, b.finished_at, b.condition
FROM wal2cdc._backfills b JOIN pg_class c ON c.oid = b.relation
ORDER BY b.feed, b.relation, b.started_at DESC, b.request DESC;

CREATE PROCEDURE wal2cdc.backfill(
    feed text, "table" regclass DEFAULT NULL, chunk_rows int DEFAULT 2000, restart boolean DEFAULT false,
    condition text DEFAULT NULL, max_lag text DEFAULT '256MB', skip_keyless boolean DEFAULT false)
LANGUAGE c AS 'MODULE_PATHNAME', 'backfill_wrapper';
COMMENT ON PROCEDURE wal2cdc.backfill IS 'Sends r events through a feed''s slot, in order with live changes';

CREATE OR REPLACE FUNCTION wal2cdc._begin_backfill(feed text, only_table regclass, restart boolean) RETURNS oid[]
LANGUAGE sql AS 'SELECT NULL::pg_catalog.oid[]';

CREATE OR REPLACE FUNCTION wal2cdc._continue_backfill(feed text, relation oid, chunk_rows int) RETURNS boolean
LANGUAGE sql AS 'SELECT true';

CREATE VIEW wal2cdc._slot_readers AS
SELECT s.slot_name::text, s.plugin::text, s.database::text, s.datoid, s.active, s.restart_lsn, s.wal_status,
       s.safe_wal_size, to_jsonb(s) AS later_columns, is_streamed, p.read_at,
       coalesce(s.wal_status = 'lost' OR to_jsonb(s) ->> 'invalidation_reason' IS NOT NULL, false) AS is_lost,
       coalesce(s.plugin = 'wal2cdc' AND s.database <> current_database() AND NOT is_streamed, false) AS is_elsewhere,
       coalesce(to_jsonb(s) ->> 'synced' = 'true', false) AND pg_is_in_recovery() AS is_copy,
       coalesce(p.read_at IS NOT NULL AND is_passed, false) AS has_gap,
       CASE WHEN s.slot_type = 'physical' THEN greatest(s.restart_lsn, sender.write_lsn)
            WHEN is_streamed THEN s.confirmed_flush_lsn
            ELSE greatest(s.confirmed_flush_lsn, p.lsn) END AS position,
       sender.reply_time AS answered_at, CASE WHEN NOT is_streamed AND NOT is_passed THEN p.read_at END AS moved_at,
       -- A read that did not commit has left its id in the row of its position.
       coalesce(CASE WHEN NOT is_streamed AND NOT is_passed AND has_ended
                     THEN pg_xact_status(writer.xid) = 'aborted' END, false) AS read_has_failed
FROM pg_replication_slots s
LEFT JOIN pg_stat_get_wal_senders() sender ON sender.pid = s.active_pid
-- A standby's own slot does not share the position of the primary's.
LEFT JOIN wal2cdc._positions p ON p.slot = s.slot_name AND s.database = current_database()
    AND (NOT pg_is_in_recovery() OR to_jsonb(s) ->> 'synced' = 'true')
CROSS JOIN (SELECT pg_snapshot_xmax(pg_current_snapshot())::text::bigint) next (xid)
-- The last transaction that has updated the row of the position, or tried to, with its epoch.
LEFT JOIN LATERAL (
    SELECT greatest(next.xid + (p.xmax::text::bigint - next.xid)::bit(32)::int, 0)::text::xid8 WHERE p.xmax <> '0'
) writer (xid) ON true
CROSS JOIN LATERAL (VALUES (pg_visible_in_snapshot(writer.xid, pg_current_snapshot()))) ended (has_ended)
-- Slots obey no snapshot, so pulls that this one does not see may have moved the slot.
CROSS JOIN LATERAL (
    VALUES (sender.pid IS NOT NULL, coalesce(s.confirmed_flush_lsn > nullif(p.lsn, '0/0'), false) AND has_ended IS NOT FALSE)
) derived (is_streamed, is_passed)
WHERE NOT (s.temporary AND starts_with(s.slot_name, 'wal2cdc_peek_'));

CREATE VIEW wal2cdc._open_writers AS
SELECT backend_xid AS xid, false AS is_prepared,
       format('transaction %s of process %s in database %I', backend_xid, pid, coalesce(datname, 'none')) AS name
FROM pg_stat_activity WHERE backend_xid IS NOT NULL AND leader_pid IS NULL
UNION ALL
SELECT transaction, true, format('prepared transaction %L in database %I', gid, database) FROM pg_prepared_xacts;

CREATE FUNCTION wal2cdc._slot_progress() RETURNS jsonb
LANGUAGE c SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET jit = off
AS 'MODULE_PATHNAME', 'slot_progress_wrapper';

CREATE OR REPLACE VIEW wal2cdc.slots AS
WITH server AS MATERIALIZED (
    SELECT wal2cdc._slot_progress() AS progress,
           CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn() ELSE pg_current_wal_lsn() END AS lsn,
           (SELECT nullif(setting::int, 0) * interval '1 second' FROM pg_settings
            WHERE name = 'idle_replication_slot_timeout') AS idle_timeout,
           extract(epoch FROM coalesce(nullif(current_setting('wal2cdc.stall_timeout', true), ''), '30s')::interval)
               AS stall_seconds
), measured AS MATERIALIZED (
    SELECT s.slot_name, s.plugin, s.database, s.active, s.wal_status, s.is_streamed, s.has_gap, s.is_lost, s.is_copy,
           s.read_at AS pulled_at, s.safe_wal_size AS room_bytes, f.name IS NOT NULL AS is_feed, is_logs,
           s.is_elsewhere AND NOT is_logs AS may_be_feed,
           greatest(server.lsn - CASE WHEN s.plugin IS NULL THEN s.restart_lsn
                                      ELSE coalesce(greatest(s.position, '0/0'::pg_lsn + m.position), s.restart_lsn) END,
                    0) AS lag_bytes,
           server.lsn - s.restart_lsn AS retained_bytes,
           m.lag_seconds, holder.name AS held_by, holder.is_prepared,
           holder.name IS NOT NULL AND m.held_bytes > 32 * 1024 * 1024 AS is_held,
           -- A round of the logs gives way to the application now and then.
           (s.read_has_failed OR m.read_has_failed) AND NOT is_logs AND m.lag_seconds IS DISTINCT FROM 0 AS pull_fails,
           -- Kafka Connect, which reads other plugins, acknowledges once a minute.
           m.still_seconds > stall_seconds * CASE WHEN s.plugin <> 'wal2cdc' THEN 3 ELSE 1 END AS is_still,
           s.read_at > now() - interval '1 hour' OR m.read_seconds < 3600 AS was_read,
           now() - (later_columns ->> 'inactive_since')::timestamptz > server.idle_timeout * 0.75
               AND later_columns ->> 'synced' = 'false' AS times_out
    FROM wal2cdc._slot_readers s
    CROSS JOIN server
    CROSS JOIN LATERAL (VALUES (coalesce(s.slot_name = 'wal2cdc_logs_' || s.datoid, false))) kind (is_logs)
    CROSS JOIN LATERAL jsonb_to_record(server.progress -> s.slot_name) AS m (
        position numeric, lag_seconds float8, still_seconds float8, holder xid, held_bytes bigint, read_seconds float8,
        read_has_failed boolean)
    LEFT JOIN wal2cdc._feeds f ON f.name = s.slot_name AND s.database = current_database()
    -- A transaction that is being prepared is listed twice.
    LEFT JOIN LATERAL (SELECT * FROM wal2cdc._open_writers w WHERE w.xid = m.holder ORDER BY is_prepared DESC LIMIT 1)
        holder ON true
), judged AS (
    SELECT *, CASE
            WHEN is_lost OR has_gap AND NOT is_streamed THEN 'lost'
            WHEN wal_status = 'unreserved' OR room_bytes < retained_bytes / 3 OR times_out THEN 'about to be lost'
            WHEN is_still OR pull_fails THEN 'stalled'
            WHEN lag_bytes > 32 * 1024 * 1024 OR is_held THEN 'lagging'
            WHEN active OR was_read OR is_logs THEN 'healthy'
            ELSE 'idle'
        END AS status,
        CASE WHEN database <> current_database() THEN format(' in database %I', database) ELSE '' END AS there
    FROM measured
), explained AS (
    SELECT *, CASE
            WHEN is_copy THEN 'It is a copy of a slot of the primary: look at wal2cdc.slots there.'
            WHEN pull_fails THEN format(
                'Its last pull failed or was rolled back. SELECT * FROM wal2cdc.check(%L)%s tries the read; '
                'if that finds nothing, the cause is in the job that pulls.', slot_name, there)
            WHEN is_held AND is_still IS NOT TRUE THEN NULL
            WHEN is_logs THEN format(
                'The change logs are behind. CALL wal2cdc.refresh_logs()%s, and see wal2cdc.check().', there)
            WHEN plugin IS NULL AND active THEN 'Its standby or WAL archiver is slow or has stopped. Look at its log.'
            WHEN plugin IS NULL THEN 'No standby or WAL archiver is connected to it. Start the one that it is for.'
            WHEN is_streamed AND is_still THEN
                'Its reader is connected, but acknowledges nothing: it is frozen, waits for its sink, or is inside a '
                'large transaction. If its tables are quiet, set heartbeat.interval.ms.'
            WHEN is_streamed THEN
                'Its reader is slow or does not acknowledge. If its tables are quiet, set heartbeat.interval.ms.'
            WHEN active THEN 'A read of it is under way.'
            WHEN was_read OR pulled_at IS NOT NULL THEN 'It waits for the next pull. See that the job that pulls is running.'
            ELSE 'Nothing is reading it, and it keeps WAL. Start its reader.'
                || CASE WHEN may_be_feed THEN format(' wal2cdc.slots%s tells more.', there) ELSE '' END
        END AS reader,
        CASE WHEN is_held THEN format('The %s keeps its WAL, which no reader can release. Have %s finish it.', held_by,
                                      CASE WHEN is_prepared THEN 'its transaction manager' ELSE 'its client' END)
        END AS holder
    FROM judged
)
SELECT slot_name, status,
       CASE
           WHEN status = 'lost' AND is_logs THEN format(
               'The change logs have missed changes. SELECT wal2cdc.restart_logs()%s lets them go on.', there)
           WHEN status = 'lost' AND NOT is_lost THEN format(
               'Another reader has moved the slot past the last pull. If that is the feed''s consumer, it has missed '
               'nothing and can go on. If pull is, CALL wal2cdc.backfill(%L).', slot_name)
           WHEN status = 'lost' AND is_feed THEN format(
               'Changes are gone for good. CALL wal2cdc.backfill(%L); rows deleted meanwhile get no event.', slot_name)
           WHEN status = 'lost' AND plugin IS NULL THEN
               'Its WAL is gone. Its standby needs that WAL from an archive, or a new base backup.'
           WHEN status = 'lost' AND may_be_feed THEN format(
               'Changes are gone for good. wal2cdc.slots%s tells how to go on.', there)
           WHEN status = 'lost' THEN format(
               'Changes are gone for good. SELECT pg_drop_replication_slot(%L), make it again, and backfill or '
               'snapshot its consumer.', slot_name)
           WHEN status = 'about to be lost' AND times_out THEN
               'Start its reader now, or raise idle_replication_slot_timeout.'
           WHEN status = 'about to be lost' THEN
               concat_ws(' ', reader, holder, 'Act now, or raise max_slot_wal_keep_size.')
           WHEN status <> 'healthy' THEN concat_ws(' ', reader, holder)
           WHEN has_gap THEN 'A client streams it. It was also pulled, and what a pull takes can be lost to the client.'
           ELSE 'Nothing to do.'
       END AS advice,
       CASE WHEN status <> 'lost' THEN lag_bytes::bigint END AS lag_bytes,
       retained_bytes::bigint, room_bytes, active, pulled_at, is_feed, plugin, database,
       CASE WHEN status <> 'lost' THEN lag_seconds END AS lag_seconds, held_by
FROM explained
UNION ALL
SELECT f.name, 'lost',
       format('The feed has no slot. CALL wal2cdc.backfill(%L); rows deleted meanwhile get no event.', f.name),
       NULL, NULL, NULL, false, NULL, true, 'wal2cdc', current_database(), NULL, NULL
FROM wal2cdc._feeds f
WHERE NOT EXISTS (SELECT FROM wal2cdc._own_slots s WHERE s.slot_name = f.name);

CREATE OR REPLACE FUNCTION wal2cdc._server_findings() RETURNS SETOF wal2cdc.finding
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

CREATE OR REPLACE FUNCTION wal2cdc._slot_findings(slot text) RETURNS SETOF wal2cdc.finding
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

CREATE FUNCTION wal2cdc._comment(advice text) RETURNS text
LANGUAGE sql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT '-- ' || translate(advice, E'\n\r', '  ')
$$;

CREATE FUNCTION wal2cdc._option_fix(feed text, given jsonb, options jsonb) RETURNS text
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT CASE WHEN feed IS NULL OR given <> '{}' THEN format('-- Give the option %s.', options)
                ELSE format('SELECT wal2cdc.alter_feed(%L, %L);', feed, options) END
$$;

CREATE OR REPLACE FUNCTION wal2cdc._pattern_findings(feed text, stored jsonb, given jsonb) RETURNS SETOF wal2cdc.finding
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

CREATE OR REPLACE FUNCTION wal2cdc._option_findings(slot text, options jsonb) RETURNS SETOF wal2cdc.finding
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

CREATE OR REPLACE FUNCTION wal2cdc._findings(feed text, options jsonb) RETURNS SETOF wal2cdc.finding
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

CREATE OR REPLACE FUNCTION wal2cdc.check(feed text DEFAULT NULL, options jsonb DEFAULT NULL) RETURNS SETOF wal2cdc.finding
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

CREATE FUNCTION wal2cdc._backfill_findings(slot text) RETURNS SETOF wal2cdc.finding
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT CASE WHEN has_condition THEN 'info' ELSE 'warning' END, feed,
           format('The backfill of feed %s%s has not finished for %s.', feed,
                  CASE WHEN has_condition THEN ' with a condition' END,
                  string_agg(DISTINCT relation::regclass::text, ', ' ORDER BY relation::regclass::text)),
           CASE WHEN has_condition THEN '-- Make the same call again, or backfill the whole table.'
                ELSE format('CALL wal2cdc.backfill(%L%s);', feed,
                            CASE count(DISTINCT target) WHEN 1 THEN format(', %L', min(target::regclass::text)) END) END
    FROM (SELECT feed, relation, named, condition IS NOT NULL AS has_condition,
                 coalesce(named, nullif(root, 0), relation) AS target
          FROM wal2cdc._backfills WHERE finished_at IS NULL AND feed = coalesce(slot, feed)) unfinished
    WHERE EXISTS (SELECT FROM pg_class WHERE oid = target)
    GROUP BY feed, has_condition, named
$$;

ALTER TABLE wal2cdc._log_breaks ADD alteration jsonb;

SELECT pg_catalog.pg_extension_config_dump('wal2cdc._log_breaks',
    'WHERE source IN (SELECT oid FROM pg_catalog.pg_class) '
    'AND source IN (SELECT l.source FROM wal2cdc._logs l JOIN pg_catalog.pg_class c ON c.oid = l.log)');

CREATE FUNCTION wal2cdc._with_children(root regclass) RETURNS SETOF regclass
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    WITH RECURSIVE tree(member) AS (SELECT root::oid UNION SELECT inhrelid FROM tree JOIN pg_inherits ON inhparent = member)
    SELECT member FROM tree
$$;

CREATE TABLE wal2cdc._log_tracking (
    source regclass PRIMARY KEY,
    excluded_names text[] NOT NULL DEFAULT '{}',    -- all that they have had, as far as the slot has been read
    excluded_numbers smallint[] NOT NULL DEFAULT '{}',
    former_name text[],                             -- the schema and the table
    retired_at timestamptz,                         -- when it gave that up, if it has had no change since
    is_prepared boolean NOT NULL DEFAULT true,      -- false until a replacement has been given its replica identity
    has_children boolean NOT NULL DEFAULT false
);

CREATE VIEW wal2cdc._excluded_columns AS
SELECT t.source, a.attnum AS number, a.attname::text AS name
FROM wal2cdc._log_tracking t JOIN pg_catalog.pg_attribute a ON a.attrelid = t.source
WHERE a.attnum > 0 AND NOT a.attisdropped AND (a.attnum = ANY (t.excluded_numbers) OR a.attname = ANY (t.excluded_names));

CREATE VIEW wal2cdc._tracked_logs AS
SELECT l.source, jsonb_strip_nulls(jsonb_build_object(
    'table', l.source::bigint, 'excluded_names', t.excluded_names, 'excluded_numbers', t.excluded_numbers,
    'former_name', t.former_name,
    'is_retired', t.retired_at + interval '1 hour' > (SELECT min(s.refreshed_at) FROM wal2cdc._log_state s))) AS tracking
FROM wal2cdc._logs l LEFT JOIN wal2cdc._log_tracking t USING (source);

CREATE VIEW wal2cdc._replaced_logs AS
SELECT l.source, c.oid::regclass AS namesake
FROM wal2cdc._logs l JOIN wal2cdc._log_tracking t USING (source)
JOIN pg_catalog.pg_namespace n ON n.nspname = t.former_name[1]
JOIN pg_catalog.pg_class c ON c.relnamespace = n.oid AND c.relname = t.former_name[2]
WHERE l.log IS NOT NULL AND c.relkind IN ('r', 'p') AND c.oid NOT IN (SELECT source FROM wal2cdc._logs);

CREATE FUNCTION wal2cdc._dumped_log_tracking() RETURNS SETOF wal2cdc._log_tracking
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT t.source,
           ARRAY(SELECT unnest(t.excluded_names)
                 UNION SELECT attname::text FROM pg_attribute
                 WHERE attrelid = t.source AND attnum = ANY (t.excluded_numbers) AND NOT attisdropped ORDER BY 1),
           '{}'::smallint[], t.former_name, NULL::timestamptz, t.is_prepared, t.has_children
    FROM wal2cdc._log_tracking t JOIN wal2cdc._logs l USING (source) JOIN pg_class c ON c.oid = t.source
$$;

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

CREATE OR REPLACE VIEW wal2cdc.logs AS
SELECT l.source AS table_name, l.log AS log_name, l.before_image, l.after_image, l.ttl,
       greatest(l.complete_since, statement_timestamp() - l.ttl) AS reaches_back_to,
       (SELECT nullif(min(s.refreshed_at), '-infinity') FROM wal2cdc._log_state s) AS refreshed_at,
       ARRAY(SELECT e.name FROM wal2cdc._excluded_columns e WHERE e.source = l.source ORDER BY e.number) AS exclude_columns
FROM wal2cdc._logs l;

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

CREATE FUNCTION wal2cdc._exclude_by_number(logged regclass, names jsonb) RETURNS void
LANGUAGE sql STRICT SET search_path = pg_catalog, pg_temp AS $$
    UPDATE wal2cdc._log_tracking
    SET excluded_numbers = ARRAY(SELECT unnest(excluded_numbers)
                                 UNION SELECT attnum FROM pg_attribute WHERE attrelid = logged AND names ? attname)
    WHERE source = logged
$$;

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

CREATE FUNCTION wal2cdc._log_source(logged regclass) RETURNS regclass
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT coalesce(
        (SELECT source FROM wal2cdc._logs WHERE source = logged),
        (SELECT l.source FROM pg_class t
         JOIN pg_class c ON c.relnamespace = t.relnamespace AND c.relname = (t.relname || '_cdc_log')::name
         JOIN wal2cdc._logs l ON l.log = c.oid WHERE t.oid = logged))
$$;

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

CREATE FUNCTION wal2cdc._weak_log_identities(source regclass, before_image text, after_image text) RETURNS jsonb
LANGUAGE c STABLE STRICT AS 'MODULE_PATHNAME', 'weak_log_identities_wrapper';

CREATE OR REPLACE FUNCTION wal2cdc._prepare_logged_partitions() RETURNS event_trigger
LANGUAGE c AS 'MODULE_PATHNAME', 'prepare_logged_partitions_wrapper';

CREATE FUNCTION wal2cdc._sync_partition_trigger() RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET session_replication_role = replica AS $$
DECLARE
    is_needed boolean := EXISTS (
        SELECT FROM wal2cdc._logs JOIN pg_class ON oid = source WHERE relkind = 'p' OR relhassubclass);
    is_there boolean := EXISTS (SELECT FROM pg_event_trigger WHERE evtname = 'wal2cdc_logged_partitions');
BEGIN
    IF is_needed AND NOT is_there THEN
        CREATE EVENT TRIGGER wal2cdc_logged_partitions ON ddl_command_end WHEN TAG IN ('CREATE TABLE', 'ALTER TABLE')
        EXECUTE FUNCTION wal2cdc._prepare_logged_partitions();
        ALTER EXTENSION wal2cdc ADD EVENT TRIGGER wal2cdc_logged_partitions;
    ELSIF is_there AND NOT is_needed THEN
        ALTER EXTENSION wal2cdc DROP EVENT TRIGGER wal2cdc_logged_partitions;
        DROP EVENT TRIGGER wal2cdc_logged_partitions;
    END IF;
END $$;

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

CREATE FUNCTION wal2cdc._named_ended_logs() RETURNS SETOF wal2cdc._ended_logs
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT e.log, e.before_image, e.after_image, e.ttl,
           ARRAY(SELECT unnest(e.excluded_names)
                 UNION SELECT attname::text FROM pg_attribute
                 WHERE attrelid = e.source AND attnum = ANY (e.excluded_numbers) AND NOT attisdropped ORDER BY 1),
           e.breaks, NULL::oid, NULL::smallint[]
    FROM wal2cdc._ended_logs e JOIN pg_class c ON c.oid = e.log
$$;

SELECT pg_catalog.pg_extension_config_dump('wal2cdc._ended_logs',
    'hidden (a, b, c, d, e, f, g, h) RIGHT JOIN wal2cdc._named_ended_logs() ON false');
GRANT SELECT ON wal2cdc._ended_logs TO PUBLIC;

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

CREATE OR REPLACE FUNCTION wal2cdc._require_log_slot() RETURNS void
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

CREATE FUNCTION wal2cdc._first_unlogged_commit() RETURNS timestamptz
LANGUAGE c AS 'MODULE_PATHNAME', 'first_unlogged_commit_wrapper';

CREATE OR REPLACE PROCEDURE wal2cdc.refresh_logs()
LANGUAGE c AS 'MODULE_PATHNAME', 'refresh_logs_wrapper';

CREATE FUNCTION wal2cdc._require_table_owner(relation regclass, caller oid) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF NOT pg_has_role(caller, relowner, 'USAGE') FROM pg_class WHERE oid = relation THEN
        RAISE insufficient_privilege USING MESSAGE = format('must be owner of table %s', relation);
    END IF;
END $$;

CREATE FUNCTION wal2cdc._require_loggable(source regclass, caller oid) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    relation pg_class;
    reason text;
    related regclass;
BEGIN
    SELECT * INTO relation FROM pg_class WHERE oid = source;
    IF NOT FOUND THEN
        RAISE undefined_table USING MESSAGE = format('table %s does not exist', coalesce(source::text, 'NULL'));
    END IF;
    PERFORM wal2cdc._require_table_owner(source, caller);
    reason := CASE
        WHEN relation.relkind NOT IN ('r', 'p') THEN 'it is not a table'
        WHEN relation.relpersistence = 'u' THEN 'an unlogged table writes no WAL'
        WHEN relation.relpersistence = 't' THEN 'a temporary table writes no WAL'
        WHEN relation.relnamespace::regnamespace::text IN ('pg_catalog', 'information_schema', 'wal2cdc')
            THEN 'it is a system table'
        WHEN wal2cdc._is_log_table(source) THEN 'it is a change log itself'
    END;
    IF reason IS NOT NULL THEN
        RAISE wrong_object_type USING
            MESSAGE = format('cannot log %s: %s', source, reason), HINT = 'Name a permanent table of your own.';
    END IF;

    SELECT l.source INTO related FROM wal2cdc._logs l
    WHERE l.source <> relation.oid AND l.source IN (
        SELECT wal2cdc._with_partitions(relation.oid) UNION SELECT pg_partition_ancestors(relation.oid));
    IF FOUND THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('cannot log %s: it shares rows with %s, which has a log', source, related),
            HINT = format('Use that log, or run SELECT wal2cdc.disable_log(%L) first.', related);
    END IF;
END $$;

CREATE FUNCTION wal2cdc._require_ttl(ttl interval) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    -- Intervals compare as if a year had 360 days, so a positive one can still reach into the future.
    IF (CASE WHEN ttl = interval '-1 microsecond' THEN false
             WHEN ttl <= interval '0' OR ttl > interval '1000 years' THEN true
             ELSE now() - ttl >= now() END) THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('invalid ttl %L', ttl),
            HINT = 'Give a positive interval of at most 1000 years, or NULL to keep everything.';
    END IF;
END $$;

CREATE FUNCTION wal2cdc._ended_log(logged regclass) RETURNS SETOF wal2cdc._ended_logs
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT * FROM wal2cdc._named_ended_logs()
    WHERE log = (SELECT to_regclass(wal2cdc._log_table_name(c)) FROM pg_class c WHERE oid = logged)
$$;

CREATE FUNCTION wal2cdc._store_log(logged regclass, before_image text, after_image text, ttl interval, caller oid)
RETURNS regclass LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    earlier wal2cdc._logs := (SELECT l FROM wal2cdc._logs l WHERE l.source = logged);
    left_table regclass := (SELECT to_regclass(wal2cdc._log_table_name(c)) FROM pg_class c WHERE oid = logged);
    is_resumed boolean := earlier.log IS NULL AND wal2cdc._is_log_table(left_table);
    ended wal2cdc._ended_logs := (SELECT e FROM wal2cdc._ended_log(logged) e);
    made regclass;
BEGIN
    IF is_resumed THEN
        earlier.log := wal2cdc._make_log_table(logged);
        earlier.ttl := ended.ttl;
    END IF;
    IF ttl = interval '-1 microsecond' THEN
        ttl := CASE WHEN earlier.source IS NULL AND NOT is_resumed THEN '24 hours' ELSE earlier.ttl END;
    END IF;
    IF is_resumed AND ended.log IS NULL THEN
        RAISE WARNING USING
            MESSAGE = format('the log goes on in %s, whose earlier settings are not known', left_table),
            DETAIL = 'It has only the ttl and the exclusions that you give it.',
            HINT = 'Look at wal2cdc.logs, and call enable_log with the ttl and exclude_columns that you want.';
    END IF;
    IF earlier.log IS NOT NULL AND ttl < coalesce(earlier.ttl, '2000 years') THEN
        PERFORM wal2cdc._require_table_owner(earlier.log, caller);
        RAISE WARNING USING
            MESSAGE = format('the shorter ttl will delete the entries of %s from before %s',
                             earlier.log, date_trunc('second', clock_timestamp() - ttl)),
            DETAIL = format('Its ttl was %s.', coalesce(earlier.ttl::text, 'unlimited')),
            HINT = 'They go at the first refresh after this transaction commits.';
    END IF;
    UPDATE wal2cdc._logs l
    SET before_image = before_image, after_image = after_image, ttl = ttl, expired_before = '-infinity',
        complete_since = CASE WHEN (l.before_image, l.after_image) <> (before_image, after_image) THEN clock_timestamp()
                              ELSE greatest(l.complete_since, clock_timestamp() - l.ttl) END
    WHERE l.source = logged AND l.log IS NOT NULL
    RETURNING l.log INTO made;
    IF NOT FOUND THEN
        DELETE FROM wal2cdc._logs l WHERE l.source = logged;
        made := wal2cdc._make_log_table(logged);
        INSERT INTO wal2cdc._logs
        VALUES (logged, made, before_image, after_image, ttl, pg_current_wal_insert_lsn(), clock_timestamp());
        -- A log whose table was dropped keeps its exclusions, like its other settings.
        DELETE FROM wal2cdc._log_tracking t
        WHERE t.source = logged AND earlier.source IS NULL OR t.source NOT IN (SELECT l.source FROM wal2cdc._logs l);
        PERFORM wal2cdc._warn_of_subscribers(made);
    END IF;
    INSERT INTO wal2cdc._log_tracking (source, has_children)
    SELECT logged, relhassubclass OR relkind = 'p' FROM pg_class WHERE oid = logged ON CONFLICT DO NOTHING;
    IF is_resumed THEN
        PERFORM wal2cdc._resume_log(logged, ended);
    END IF;
    RETURN made;
END $$;

CREATE FUNCTION wal2cdc._require_own_log(logged regclass, caller oid) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM wal2cdc._require_table_owner(CASE WHEN wal2cdc._relation_exists(source) THEN source ELSE log END, caller)
    FROM wal2cdc._logs WHERE source = logged;
    IF NOT FOUND THEN
        RAISE undefined_object USING
            MESSAGE = format('%s has no change log', coalesce(logged::text, 'NULL')),
            HINT = 'The view wal2cdc.logs lists the tables that have one.';
    END IF;
END $$;

CREATE FUNCTION wal2cdc._end_log(logged regclass) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    problem text;
BEGIN
    SELECT f.problem INTO problem FROM wal2cdc._log_faults f JOIN wal2cdc._log_backlog USING (source)
    WHERE source = logged;
    IF FOUND THEN
        RAISE WARNING 'the log of % ends without its last changes: %', logged, problem;
    END IF;
    DELETE FROM wal2cdc._logs WHERE source = logged;
END $$;

CREATE FUNCTION wal2cdc._restart_logs(gap text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM wal2cdc._accept_position(wal2cdc._log_slot());
    INSERT INTO wal2cdc._log_breaks
    SELECT source, clock_timestamp() - interval '1 microsecond', pg_current_wal_insert_lsn(), 0, 's' FROM wal2cdc._logs;
    -- A restored position can lie ahead of this cluster's WAL.
    UPDATE wal2cdc._logs
    SET start_lsn = CASE WHEN start_lsn > pg_current_wal_insert_lsn() THEN '0/0' ELSE start_lsn END,
        complete_since = clock_timestamp();
    -- A dump of release 0.1.0 has no tracking.
    INSERT INTO wal2cdc._log_tracking (source) SELECT source FROM wal2cdc._logs ON CONFLICT DO NOTHING;
    -- The missed changes may have renamed an excluded column, or given its name to another.
    UPDATE wal2cdc._log_tracking t
    SET excluded_names = ARRAY(SELECT unnest(t.excluded_names)
                               UNION SELECT e.name FROM wal2cdc._excluded_columns e WHERE e.source = t.source),
        excluded_numbers = ARRAY(SELECT e.number FROM wal2cdc._excluded_columns e WHERE e.source = t.source),
        retired_at = NULL;
    IF EXISTS (SELECT FROM wal2cdc._logs) THEN
        RAISE WARNING USING
            MESSAGE = 'the change logs go on from now, and lack the changes that they missed', DETAIL = gap;
    END IF;
END $$;

CREATE FUNCTION wal2cdc.enable_log(
    "table" regclass, before_image text DEFAULT 'unchanged', after_image text DEFAULT 'unchanged',
    ttl interval DEFAULT '-1 microsecond', exclude_columns text[] DEFAULT NULL
) RETURNS regclass
LANGUAGE c AS 'MODULE_PATHNAME', 'enable_log_wrapper';
COMMENT ON FUNCTION wal2cdc.enable_log IS 'Keeps a table''s history in <table>_cdc_log, or changes how it is kept';

CREATE OR REPLACE FUNCTION wal2cdc.disable_log("table" regclass) RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'disable_log_wrapper';

CREATE OR REPLACE FUNCTION wal2cdc.restart_logs() RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'restart_logs_wrapper';

CREATE OR REPLACE FUNCTION wal2cdc._log_findings() RETURNS SETOF wal2cdc.finding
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

CREATE FUNCTION wal2cdc._key_literals(record, keys jsonb) RETURNS jsonb
LANGUAGE c STABLE STRICT AS 'MODULE_PATHNAME', 'key_literals_wrapper';

CREATE FUNCTION wal2cdc._key_sql(
    relation regclass, OUT names text[],
    OUT literals text,      -- a FROM item, with one row of `literal` and `place` for each key in the JSON array $1
    OUT plain text,         -- the values of `literal`, as they are given
    OUT stored text,        -- the same, cut or rounded as the columns would
    OUT equal text,         -- whether the rows `a` and `b` have equal keys, as the key's index has it
    OUT byteas text[],      -- the names of those of type bytea
    OUT is_exact boolean    -- whether equal values always have the same JSON
) LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    WITH RECURSIVE key (name, type, modifier, collated, class) AS (
        SELECT a.attname, a.atttypid, a.atttypmod, a.attcollation, i.indclass[n]
        FROM pg_index i, generate_series(0, i.indnkeyatts - 1) n, pg_attribute a
        WHERE i.indrelid = relation AND i.indisprimary AND i.indimmediate AND (a.attrelid, a.attnum) = (relation, i.indkey[n])
        UNION ALL
        SELECT name, typbasetype, typtypmod, collated, class FROM key JOIN pg_type t ON t.oid = type WHERE typtype = 'd'
    )
    SELECT array_agg(name::text),
           format('(SELECT %s) blank, jsonb_array_elements(wal2cdc._key_literals(blank.*, $1)) WITH ORDINALITY given (literal, place)',
                  string_agg(format('NULL::%s AS %I', format_type(type, modifier), name), ', ')),
           string_agg(format('(literal ->> %L)::%s AS %I', name, format_type(type, -1), name), ', '),
           string_agg(format('(literal ->> %L)::%s AS %I', name, format_type(type, modifier), name), ', '),
           string_agg(format('a.%1$I::%2$s %3$s %4$s b.%1$I', name, format_type(type, -1),
                             'COLLATE ' || nullif(collated, 0)::regcollation, coalesce(operator, '=')), ' AND '),
           array_agg(name::text) FILTER (WHERE type = 'bytea'::regtype),
           bool_and(collisdeterministic IS NOT false AND (t.typtype = 'e' OR type = 'bpchar'::regtype AND modifier >= 0
               OR type = ANY ('{bool, int2, int4, int8, oid, numeric, money, float4, float8, text, varchar, name, uuid, bytea,
                                date, time, timetz, timestamp, timestamptz, inet, cidr, macaddr, bit, varbit}'::regtype[])))
    INTO names, literals, plain, stored, equal, byteas, is_exact
    FROM key JOIN pg_type t ON t.oid = type AND t.typtype <> 'd' LEFT JOIN pg_collation c ON c.oid = collated
    LEFT JOIN LATERAL (
        SELECT format('OPERATOR(%s.%s)', o.oprnamespace::regnamespace, o.oprname)
        FROM pg_opclass k JOIN pg_amop m ON (m.amopfamily, m.amoplefttype, m.amoprighttype) = (k.opcfamily, k.opcintype, k.opcintype)
        JOIN pg_operator o ON o.oid = m.amopopr
        WHERE k.oid = class AND m.amopstrategy = 3 AND m.amopmethod = (SELECT oid FROM pg_am WHERE amname = 'btree')
    ) equality (operator) ON true;
END $$;

CREATE FUNCTION wal2cdc._typed_key(logged regclass, key jsonb, excluded text[]) RETURNS jsonb
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    key_sql record := wal2cdc._key_sql(logged);
    typed jsonb;
BEGIN
    IF key_sql.names IS NULL OR key_sql.names && excluded THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('%s has %s, so its rows cannot be told apart', logged,
                             CASE WHEN key_sql.names IS NULL THEN 'no primary key, or a deferrable one'
                                  ELSE 'a column in its key that the log excludes' END),
            HINT = format('Query %s directly.', (SELECT log FROM wal2cdc._logs WHERE source = logged));
    END IF;
    IF (CASE WHEN jsonb_typeof(key) = 'object'
             THEN NOT jsonb_strip_nulls(key) ?& key_sql.names OR key - key_sql.names <> '{}' ELSE true END) THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('%s is not a key of %s', key, logged),
            HINT = format('Pass a JSON object with exactly these fields, none of them null: %s.',
                          array_to_string(key_sql.names, ', '));
    END IF;
    EXECUTE format('SELECT CASE WHEN %s THEN wal2cdc._row_image(a.*) ELSE wal2cdc._row_image(b.*) END
                    FROM %s, LATERAL (SELECT %s) a, LATERAL (SELECT %s) b',
                   key_sql.equal, key_sql.literals, key_sql.stored, key_sql.plain)
    INTO typed USING jsonb_build_array(key);
    RETURN typed;
END $$;

CREATE FUNCTION wal2cdc._equal_keys(logged regclass, key jsonb, others jsonb) RETURNS SETOF bigint
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    key_sql record := wal2cdc._key_sql(logged);
BEGIN
    RETURN QUERY EXECUTE format(
        'WITH given AS MATERIALIZED (SELECT place, literal FROM %s)
         SELECT given.place - 1 FROM given, LATERAL (SELECT %s) a, (SELECT %2$s FROM given WHERE place = 1) b
         WHERE given.place > 1 AND %s', key_sql.literals, key_sql.plain, key_sql.equal)
    USING jsonb_build_array(key) || others;
END $$;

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

CREATE OR REPLACE FUNCTION wal2cdc.row_at("table" regclass, key jsonb, at timestamptz) RETURNS jsonb
LANGUAGE c STRICT SET search_path = pg_catalog, pg_temp SET row_security = off SET enable_sort = off SET jit = off
AS 'MODULE_PATHNAME', 'row_at_wrapper';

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

CREATE FUNCTION wal2cdc._dumped_log_erasures() RETURNS SETOF wal2cdc._log_erasures
LANGUAGE sql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT e.* FROM wal2cdc._log_erasures e JOIN pg_class c ON c.oid = e.log
    JOIN pg_roles r ON r.rolname = coalesce(nullif(current_setting('role'), 'none'), session_user)
    WHERE has_table_privilege(r.oid, c.oid, 'SELECT') AND (NOT c.relrowsecurity OR r.rolsuper OR r.rolbypassrls
        OR pg_has_role(r.oid, c.relowner, 'USAGE') AND NOT c.relforcerowsecurity)
$$;

SELECT pg_catalog.pg_extension_config_dump('wal2cdc._log_erasures',
    'hidden (a, b, c, d, e, f, g) RIGHT JOIN wal2cdc._dumped_log_erasures() ON false');
GRANT SELECT (id) ON wal2cdc._log_erasures TO PUBLIC;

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

CREATE FUNCTION wal2cdc._blanket_publications(relation regclass) RETURNS SETOF name
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY SELECT pubname FROM pg_publication WHERE puballtables;
    IF current_setting('server_version_num')::int >= 150000 THEN
        RETURN QUERY
        SELECT pubname FROM pg_publication p JOIN pg_publication_namespace ON pnpubid = p.oid
        WHERE pnnspid = (SELECT relnamespace FROM pg_class WHERE oid = relation);
    END IF;
END $$;

CREATE FUNCTION wal2cdc._subscriber_needs(logs regclass[]) RETURNS TABLE (publication name, problem text, remedy text)
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT publication, format('Publication %I carries %s. A subscriber that lacks %s stops.', publication, what, it), remedy
    FROM (SELECT 'wal2cdc._feeds'::regclass, 'the tables of wal2cdc, which feeds and logs write to', 'them',
                 'Run CREATE EXTENSION wal2cdc on each subscriber'
          UNION ALL
          SELECT log, format('the change log %s', log), 'it',
                 format('Create %s on each subscriber, as pg_dump --schema-only gives it', log)
          FROM unnest(logs) log WHERE log IS NOT NULL) carried (relation, what, it, remedy),
         wal2cdc._blanket_publications(relation) publication
$$;

CREATE FUNCTION wal2cdc._warn_of_subscribers(log regclass) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    need record;
BEGIN
    FOR need IN SELECT * FROM wal2cdc._subscriber_needs(ARRAY[log]) LOOP
        RAISE WARNING USING MESSAGE = need.problem, HINT = need.remedy || ', or publish a list of tables instead.';
    END LOOP;
END $$;

CREATE FUNCTION wal2cdc._subscriber_findings() RETURNS SETOF wal2cdc.finding
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT CASE WHEN EXISTS (SELECT FROM wal2cdc._positions)
                 AND EXISTS (SELECT FROM pg_replication_slots WHERE plugin = 'pgoutput' AND database = current_database())
                THEN 'warning' ELSE 'info' END,
           publication::text, problem, format('-- %s, or publish a list of tables instead.', remedy)
    FROM wal2cdc._subscriber_needs(ARRAY(SELECT log FROM wal2cdc._logs WHERE wal2cdc._relation_exists(log)))
$$;

CREATE FUNCTION wal2cdc._skip_replicated_row() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    -- Other sessions can have the role of a replica too, as during a restore, and a user's trigger can call pull.
    IF pg_trigger_depth() = 1 AND EXISTS (SELECT FROM pg_stat_get_subscription(NULL) WHERE pid = pg_backend_pid()) THEN
        RETURN NULL;
    END IF;
    RETURN CASE TG_OP WHEN 'DELETE' THEN OLD ELSE NEW END;
END $$;

DO $$
DECLARE
    own text;
BEGIN
    FOREACH own IN ARRAY '{_positions,_feeds,_backfills,_logs,_log_breaks,_log_backlog,_log_faults,_log_state}'::text[] LOOP
        EXECUTE format('CREATE TRIGGER skip_replicated BEFORE INSERT OR UPDATE OR DELETE ON wal2cdc.%I
                        FOR EACH ROW EXECUTE FUNCTION wal2cdc._skip_replicated_row()', own);
        EXECUTE format('ALTER TABLE wal2cdc.%I ENABLE REPLICA TRIGGER skip_replicated', own);
    END LOOP;
END $$;

CREATE TABLE wal2cdc._former_names (
    feed text NOT NULL,
    relation oid NOT NULL,
    column_number int2 NOT NULL,
    name text NOT NULL,
    is_text boolean NOT NULL,
    -- The name that a rename gave it, and when. A column that takes this name later is hidden in the same way.
    later_name text,
    renamed_at_lsn bigint,
    -- Since when the table is known to be dropped. The row goes once the feed has read that far.
    gone_at pg_lsn
);
ALTER TABLE wal2cdc._former_names REPLICA IDENTITY FULL;

CREATE TRIGGER skip_replicated BEFORE INSERT OR UPDATE OR DELETE ON wal2cdc._former_names
FOR EACH ROW EXECUTE FUNCTION wal2cdc._skip_replicated_row();
ALTER TABLE wal2cdc._former_names ENABLE REPLICA TRIGGER skip_replicated;

CREATE FUNCTION wal2cdc._note_names(feed text, lists_changed boolean) RETURNS void
STRICT LANGUAGE c AS 'MODULE_PATHNAME', 'note_names_wrapper';

CREATE FUNCTION wal2cdc._after_feed_changes() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM wal2cdc._note_names(coalesce(NEW.name, OLD.name),
        ARRAY(SELECT o FROM jsonb_each(NEW.options) o WHERE key ~* '^\s*(table|schema).(in|ex)clude.list') <>
        ARRAY(SELECT o FROM jsonb_each(OLD.options) o WHERE key ~* '^\s*(table|schema).(in|ex)clude.list'));
    RETURN NULL;
END $$;

CREATE TRIGGER note_names AFTER INSERT OR UPDATE OR DELETE ON wal2cdc._feeds
FOR EACH ROW EXECUTE FUNCTION wal2cdc._after_feed_changes();
ALTER TABLE wal2cdc._feeds ENABLE ALWAYS TRIGGER note_names;

CREATE FUNCTION wal2cdc._before_rename() RETURNS event_trigger
LANGUAGE c AS 'MODULE_PATHNAME', 'before_rename_wrapper';

CREATE FUNCTION wal2cdc._sync_rename_trigger() RETURNS void
LANGUAGE c SET search_path = pg_catalog, pg_temp AS 'MODULE_PATHNAME', 'sync_rename_trigger_wrapper';

CREATE FUNCTION wal2cdc._make_rename_trigger() RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET session_replication_role = replica AS $$
BEGIN
    -- Some of these commands rename a table too, whatever their name.
    CREATE EVENT TRIGGER wal2cdc_renames ON ddl_command_start
    WHEN TAG IN ('ALTER TABLE', 'ALTER SCHEMA', 'ALTER MATERIALIZED VIEW', 'ALTER FOREIGN TABLE', 'ALTER VIEW',
                 'ALTER INDEX', 'ALTER TYPE', 'ALTER EXTENSION', 'DROP TABLE')
    EXECUTE FUNCTION wal2cdc._before_rename();
    ALTER EVENT TRIGGER wal2cdc_renames ENABLE ALWAYS;
    -- One that an upgrade script makes is a member already.
    IF NOT EXISTS (SELECT FROM pg_event_trigger t JOIN pg_depend ON (classid, objid, deptype) = (t.tableoid, t.oid, 'e')
                   WHERE evtname = 'wal2cdc_renames') THEN
        ALTER EXTENSION wal2cdc ADD EVENT TRIGGER wal2cdc_renames;
    END IF;
EXCEPTION WHEN unique_violation OR duplicate_object THEN
    -- Another transaction has just made it.
END $$;

CREATE FUNCTION wal2cdc._drop_rename_trigger() RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET session_replication_role = replica AS $$
BEGIN
    ALTER EXTENSION wal2cdc DROP EVENT TRIGGER wal2cdc_renames;
    DROP EVENT TRIGGER wal2cdc_renames;
END $$;

CREATE FUNCTION wal2cdc._renamed_tables(feed text) RETURNS jsonb
STRICT LANGUAGE c AS 'MODULE_PATHNAME', 'renamed_tables_wrapper';

CREATE FUNCTION wal2cdc._rename_findings(slot text) RETURNS SETOF wal2cdc.finding
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    WITH renamed AS (
        SELECT f.name AS feed, t.*, heir.oid::regclass AS heir
        FROM wal2cdc._feeds f
        CROSS JOIN jsonb_to_recordset(wal2cdc._renamed_tables(f.name))
            t (former text, relation oid, is_lost boolean, has_schema_events boolean)
        LEFT JOIN (pg_class heir JOIN pg_namespace n ON n.oid = heir.relnamespace AND heir.relkind IN ('r', 'p'))
            ON (n.nspname || '.' || heir.relname) COLLATE "default" = t.former
        WHERE f.name = coalesce(slot, f.name)
    )
    SELECT 'warning', relation::regclass::text,
           format('Feed %s captured it as %s. Since it was renamed, its changes are not sent.', feed, former),
           wal2cdc._comment(format('Add it to the lists with wal2cdc.alter_feed(), then CALL wal2cdc.backfill(%L, %L).',
                                   feed, relation::regclass))
    FROM renamed WHERE is_lost AND heir IS NULL
    UNION ALL
    SELECT 'warning', heir::text,
           format('It has replaced the table that feed %s captured under that name. No event says that the old rows '
                  'are gone, or has the rows that it came with.', feed),
           format('CALL wal2cdc.backfill(%L, %L); -- the old table''s other rows get no event', feed, heir)
    FROM renamed r WHERE heir IS NOT NULL AND NOT has_schema_events AND NOT EXISTS (
        SELECT FROM wal2cdc._backfills b
        WHERE b.feed = r.feed AND r.heir IN (b.relation, pg_partition_root(b.relation)) AND b.finished_at IS NOT NULL
          AND b.request = '')
$$;

DO $$
DECLARE
    own text;
BEGIN
    FOREACH own IN ARRAY '{_log_tracking,_log_erasures,_log_pending_erasures}'::text[] LOOP
        EXECUTE format('CREATE TRIGGER skip_replicated BEFORE INSERT OR UPDATE OR DELETE ON wal2cdc.%I
                        FOR EACH ROW EXECUTE FUNCTION wal2cdc._skip_replicated_row()', own);
        EXECUTE format('ALTER TABLE wal2cdc.%I ENABLE REPLICA TRIGGER skip_replicated', own);
    END LOOP;
END $$;

REVOKE ALL ON ROUTINE
    wal2cdc._after_feed_changes, wal2cdc._backfill_findings, wal2cdc._before_rename, wal2cdc._blanket_publications,
    wal2cdc._comment, wal2cdc._drop_rename_trigger, wal2cdc._end_log, wal2cdc._ended_log, wal2cdc._ends_exclusion,
    wal2cdc._exclude_by_number, wal2cdc._failed_read, wal2cdc._first_unlogged_commit, wal2cdc._is_log_table,
    wal2cdc._give_way, wal2cdc._keep_ended_log, wal2cdc._keep_slot, wal2cdc._lock_feed, wal2cdc._log_slot,
    wal2cdc._lock_feed_row, wal2cdc._log_table_name,
    wal2cdc._make_rename_trigger, wal2cdc._new_slot, wal2cdc._note_names, wal2cdc._number_excluded_columns,
    wal2cdc._option_fix, wal2cdc._pull_findings, wal2cdc._read_findings, wal2cdc._record_erasure,
    wal2cdc._relation_exists, wal2cdc._rename_findings, wal2cdc._renamed_tables, wal2cdc._replace_slot,
    wal2cdc._require_excludable, wal2cdc._require_loggable, wal2cdc._require_own_log, wal2cdc._require_table_owner,
    wal2cdc._require_ttl, wal2cdc._restart_logs, wal2cdc._resume_log, wal2cdc._skip_replicated_row,
    wal2cdc._store_exclusions, wal2cdc._store_log, wal2cdc._store_tracking, wal2cdc._subscriber_findings,
    wal2cdc._subscriber_needs, wal2cdc._survey_feed, wal2cdc._sync_partition_trigger, wal2cdc._sync_rename_trigger,
    wal2cdc._table_findings, wal2cdc._take_over_log, wal2cdc._try_read, wal2cdc._warn_of_subscribers,
    wal2cdc._weak_log_identities, wal2cdc._with_children, wal2cdc._with_partitions, wal2cdc.backfill,
    wal2cdc.enable_log, wal2cdc.erase, wal2cdc.peek, wal2cdc.prepare_upgrade
FROM PUBLIC;

CREATE FUNCTION wal2cdc._carry_over_grants() RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'carry_over_grants_wrapper';
SELECT wal2cdc._carry_over_grants();
DROP ROUTINE wal2cdc._carry_over_grants, wal2cdc._former_backfill, wal2cdc._former_enable_log;

SELECT wal2cdc._sync_partition_trigger();

INSERT INTO wal2cdc._log_tracking (source, has_children)
SELECT source, relkind = 'p' FROM wal2cdc._logs JOIN pg_catalog.pg_class ON oid = source;

-- The changes of children by inheritance were not logged until now.
INSERT INTO wal2cdc._log_breaks
SELECT source, pg_catalog.clock_timestamp(), pg_catalog.pg_current_wal_insert_lsn(), 0, 's'
FROM wal2cdc._logs JOIN pg_catalog.pg_class ON oid = source WHERE relkind = 'r' AND relhassubclass;

SELECT wal2cdc._sync_rename_trigger();
