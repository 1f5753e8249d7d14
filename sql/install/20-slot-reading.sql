-- The positions of pull() and the change logs, and their slots. src/api/reading.rs has the protocol.

-- Not dumped: a position means nothing without its slot.
CREATE TABLE wal2cdc._positions (
    slot text PRIMARY KEY,
    -- Every transaction that commits before this has been read. 0/0 stands for the slot's own position.
    lsn pg_lsn NOT NULL,
    -- The transaction that read last, and what lsn was before it began to.
    reader xid8,
    committed_lsn pg_lsn,
    read_at timestamptz
);

-- Slot names are shared by the whole cluster: a restored copy of a database must leave the original's alone.
CREATE VIEW wal2cdc._own_slots AS
SELECT slot_name::text, active_pid, confirmed_flush_lsn, wal_status, two_phase,
       coalesce((to_jsonb(s) ->> 'failover')::boolean, false) AS failover
FROM pg_replication_slots s
WHERE database = current_database() AND plugin = 'wal2cdc';

-- Makes the calling function, which must have a SET clause, the victim of any deadlock until it returns.
CREATE FUNCTION wal2cdc._give_way() RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'give_way_wrapper';

-- Makes a slot, which a rollback drops again.
CREATE FUNCTION wal2cdc._new_slot(slot text, two_phase boolean, failover boolean) RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'new_slot_wrapper';

CREATE FUNCTION wal2cdc._drop_slot_on_commit(slot text) RETURNS void
STRICT LANGUAGE c AS 'MODULE_PATHNAME', 'drop_slot_on_commit_wrapper';

-- Takes back this transaction's _drop_slot_on_commit.
CREATE FUNCTION wal2cdc._keep_slot(slot text) RETURNS void
STRICT LANGUAGE c AS 'MODULE_PATHNAME', 'keep_slot_wrapper';

-- Starts reading from wherever the slot stands.
CREATE FUNCTION wal2cdc._accept_position(slot text) RETURNS void
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    INSERT INTO wal2cdc._positions (slot, lsn)
    SELECT slot_name, confirmed_flush_lsn FROM wal2cdc._own_slots WHERE slot_name = $1
    ON CONFLICT (slot) DO UPDATE SET lsn = excluded.lsn, reader = NULL, committed_lsn = NULL, read_at = NULL;
    SELECT wal2cdc._keep_slot($1);
$$;

-- Makes a slot that has no position yet, in place of a lost one if there is one.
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

CREATE FUNCTION wal2cdc._require_no_reader(slot text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    reader int := (SELECT active_pid FROM wal2cdc._own_slots WHERE slot_name = slot);
BEGIN
    IF reader IS NOT NULL THEN
        RAISE 'replication slot "%" is active for PID %', slot, reader USING
            ERRCODE = 'object_in_use',
            HINT = 'Stop the client that reads it, then try again.';
    END IF;
END $$;

CREATE FUNCTION wal2cdc._drop_slot(slot text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    DELETE FROM wal2cdc._positions p WHERE p.slot = _drop_slot.slot;
    PERFORM wal2cdc._require_no_reader(slot);
    PERFORM wal2cdc._drop_slot_on_commit(slot_name) FROM wal2cdc._own_slots WHERE slot_name = slot;
END $$;

-- Why reading on from the stored position would miss changes, or null.
CREATE FUNCTION wal2cdc._gap(slot text) RETURNS text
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

-- Gives up on what a gap holds, and reads on from a working slot.
CREATE FUNCTION wal2cdc._restart_slot(slot text, two_phase boolean DEFAULT false, failover boolean DEFAULT false)
RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF NOT EXISTS (SELECT FROM wal2cdc._own_slots WHERE slot_name = slot AND wal_status <> 'lost') THEN
        PERFORM wal2cdc._replace_slot(slot, two_phase, failover);
    END IF;
    PERFORM wal2cdc._accept_position(slot);
END $$;

CREATE FUNCTION wal2cdc._mark_restart_point() RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'mark_restart_point_wrapper';

-- Where to read from. To consume, the caller becomes the slot's only reader until its transaction ends.
CREATE FUNCTION wal2cdc._claim_position(slot text, consume boolean) RETURNS wal2cdc._positions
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

REVOKE ALL ON ROUTINE
    wal2cdc._new_slot, wal2cdc._drop_slot_on_commit, wal2cdc._keep_slot, wal2cdc._accept_position,
    wal2cdc._replace_slot, wal2cdc._require_no_reader, wal2cdc._drop_slot, wal2cdc._gap, wal2cdc._restart_slot,
    wal2cdc._claim_position, wal2cdc._mark_restart_point, wal2cdc._give_way, wal2cdc.prepare_upgrade
FROM PUBLIC;
