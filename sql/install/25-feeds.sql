-- Feeds: slots with stored options.

-- The plugin reads this table directly when a client starts, in src/plugin/feed_table.rs.
CREATE TABLE wal2cdc._feeds (
    name text PRIMARY KEY,
    -- 0 after a restore from a dump whose role could not read the options.
    format_version int NOT NULL DEFAULT 1,
    options jsonb NOT NULL,
    -- Half of the key that seals backfill chunks. The other half is in no table, so publishing this one gives
    -- nothing away.
    secret uuid NOT NULL DEFAULT gen_random_uuid(),
    created_at timestamptz NOT NULL DEFAULT now(),
    -- Counts the changes of options, by which a connected client tells the new ones in its stream from the old.
    revision bigint NOT NULL DEFAULT 0
);

CREATE VIEW wal2cdc.feeds AS SELECT name, options, created_at FROM wal2cdc._feeds;
COMMENT ON VIEW wal2cdc.feeds IS 'Each feed with its stored options';

-- What a dump by the caller has of the feeds, as JSON. See src/api/dump.rs.
CREATE FUNCTION wal2cdc._dumped_feeds() RETURNS jsonb
LANGUAGE c AS 'MODULE_PATHNAME', 'dumped_feeds_wrapper';

-- pg_dump appends this to "SELECT <columns> FROM wal2cdc._feeds". It hides the table's own columns and rows, so any role
-- can run it with the right to one harmless column.
SELECT pg_extension_config_dump('wal2cdc._feeds',
    'hidden (a, b, c, d, e, f) '
    'RIGHT JOIN pg_catalog.jsonb_populate_recordset(NULL::wal2cdc._feeds, wal2cdc._dumped_feeds()) dumped ON false');
GRANT SELECT (format_version) ON wal2cdc._feeds TO PUBLIC;
-- By these a reporting copy notices a change of its feed's options.
GRANT SELECT (name, revision) ON wal2cdc._feeds TO PUBLIC;

-- Lays changes over stored options and checks the result: {"options": ..., "two_phase": ..., "failover": ...}.
CREATE FUNCTION wal2cdc._define_feed(stored jsonb, changes jsonb) RETURNS jsonb
STRICT LANGUAGE c AS 'MODULE_PATHNAME', 'define_feed_wrapper';

CREATE FUNCTION wal2cdc._feed(feed text) RETURNS wal2cdc._feeds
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

CREATE FUNCTION wal2cdc._require_new_feed(feed text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF feed IS NULL OR feed COLLATE "C" !~ '^[a-z0-9_]{1,63}$' THEN
        RAISE 'invalid feed name %', quote_nullable(feed) USING
            ERRCODE = 'invalid_name',
            HINT = 'A feed is named like its slot: 1 to 63 lower-case letters, digits and underscores.';
    END IF;
    IF starts_with(feed, 'wal2cdc_logs_') THEN
        RAISE 'feed name "%" is reserved', feed USING
            ERRCODE = 'reserved_name',
            HINT = 'Names that begin with wal2cdc_logs_ belong to the slots of the change logs.';
    END IF;
    IF EXISTS (SELECT FROM wal2cdc._feeds WHERE name = feed) THEN
        RAISE 'feed "%" already exists', feed USING
            ERRCODE = 'duplicate_object',
            HINT = 'wal2cdc.alter_feed() changes its options; wal2cdc.backfill() makes its slot again if that is gone.';
    END IF;
END $$;

-- SQL cannot change these properties of a slot once it exists.
CREATE FUNCTION wal2cdc._require_fitting_slot(feed text, definition jsonb) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    fixed_option text := (
        SELECT CASE WHEN (definition -> 'failover')::boolean AND NOT failover THEN 'slot.failover'
                    WHEN (definition -> 'two_phase')::boolean AND NOT two_phase THEN 'two.phase' END
        FROM wal2cdc._own_slots WHERE slot_name = feed);
BEGIN
    IF fixed_option IS NOT NULL THEN
        RAISE 'option "%" cannot be switched on for the existing slot "%"', fixed_option, feed USING
            ERRCODE = 'object_not_in_prerequisite_state',
            HINT = 'Give the option to wal2cdc.create_feed() for a new feed.';
    END IF;
END $$;

CREATE FUNCTION wal2cdc.create_feed(name text, options jsonb DEFAULT '{}') RETURNS void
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
COMMENT ON FUNCTION wal2cdc.create_feed IS 'Makes a slot with stored options, which every client of the slot gets';

CREATE FUNCTION wal2cdc.adopt_slot(name text, options jsonb DEFAULT '{}') RETURNS void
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
COMMENT ON FUNCTION wal2cdc.adopt_slot IS 'Makes a feed of an existing wal2cdc slot, at its position';

CREATE FUNCTION wal2cdc._lock_feed_row(name text, to_delete boolean) RETURNS void
STRICT LANGUAGE c AS 'MODULE_PATHNAME', 'lock_feed_row_wrapper';

CREATE FUNCTION wal2cdc.alter_feed(name text, options jsonb) RETURNS void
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
COMMENT ON FUNCTION wal2cdc.alter_feed IS 'Sets the given options of a feed and keeps the others; null removes one';

CREATE FUNCTION wal2cdc._lock_feed(name text) RETURNS void
STRICT LANGUAGE c AS 'MODULE_PATHNAME', 'lock_feed_wrapper';

CREATE FUNCTION wal2cdc.drop_feed(name text) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM wal2cdc._give_way();
    PERFORM wal2cdc._feed(name) WHERE NOT EXISTS (SELECT FROM wal2cdc._feeds f WHERE f.name = drop_feed.name);
    PERFORM wal2cdc._lock_feed(name);
    PERFORM wal2cdc._drop_slot(name);
    PERFORM wal2cdc._lock_feed_row(name, true);
    DELETE FROM wal2cdc._feeds f WHERE f.name = drop_feed.name;
END $$;
COMMENT ON FUNCTION wal2cdc.drop_feed IS 'Drops a feed, and its slot when the transaction commits';

CREATE FUNCTION wal2cdc.pull(feed text, max_events int DEFAULT 100000) RETURNS TABLE (data json)
LANGUAGE c SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS 'MODULE_PATHNAME', 'pull_wrapper';
COMMENT ON FUNCTION wal2cdc.pull IS 'The next whole transactions of a feed, consumed only if the caller commits';

CREATE FUNCTION wal2cdc.peek(feed text, max_events int DEFAULT 100) RETURNS TABLE (data json)
LANGUAGE c SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS 'MODULE_PATHNAME', 'peek_wrapper';
COMMENT ON FUNCTION wal2cdc.peek IS 'The next events of a feed, which stay unread; also while a client is connected';

-- Transactional, because only a commit makes sure that the WAL is flushed and so decoded.
CREATE FUNCTION wal2cdc.heartbeat() RETURNS pg_lsn
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT pg_logical_emit_message(true, 'wal2cdc.heartbeat', ''::text)
$$;
COMMENT ON FUNCTION wal2cdc.heartbeat IS 'Gives the feeds that have heartbeat.interval.ms an event to acknowledge';

REVOKE ALL ON FUNCTION
    wal2cdc._define_feed, wal2cdc._feed, wal2cdc._require_new_feed, wal2cdc._require_fitting_slot, wal2cdc._lock_feed,
    wal2cdc.create_feed, wal2cdc.adopt_slot, wal2cdc.alter_feed, wal2cdc.drop_feed, wal2cdc.pull, wal2cdc.peek,
    wal2cdc.heartbeat, wal2cdc._lock_feed_row
FROM PUBLIC;
