-- The health of every slot in the cluster, whatever its plugin: any of them can fill the disk.

-- Each slot with what is known of its reader.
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

-- The open and prepared transactions that have written, in all databases. Any role may see this much of them.
CREATE VIEW wal2cdc._open_writers AS
SELECT backend_xid AS xid, false AS is_prepared,
       format('transaction %s of process %s in database %I', backend_xid, pid, coalesce(datname, 'none')) AS name
FROM pg_stat_activity WHERE backend_xid IS NOT NULL AND leader_pid IS NULL
UNION ALL
SELECT transaction, true, format('prepared transaction %L in database %I', gid, database) FROM pg_prepared_xacts;

-- What only the WAL tells, by slot: see src/api/health/progress.rs. Whoever reads the view below calls it.
CREATE FUNCTION wal2cdc._slot_progress() RETURNS jsonb
LANGUAGE c SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET jit = off
AS 'MODULE_PATHNAME', 'slot_progress_wrapper';

CREATE VIEW wal2cdc.slots AS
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
COMMENT ON VIEW wal2cdc.slots IS 'Each replication slot with its status, advice, lag, retained WAL and room left';

-- It shows positions, times and transaction ids, and no query, row or option.
GRANT SELECT ON wal2cdc.slots TO PUBLIC;
