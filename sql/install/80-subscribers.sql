-- Living beside built-in logical replication. A publication for all tables also carries the extension's tables.

-- The publications that carry a table without naming it. pg_publication_tables would lock every table.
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

-- What the subscribers of those need, for the extension's tables and for the given log tables.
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

-- Whether a subscriber has what it needs cannot be seen from here. Only a slot of pgoutput can have one.
CREATE FUNCTION wal2cdc._subscriber_findings() RETURNS SETOF wal2cdc.finding
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT CASE WHEN EXISTS (SELECT FROM wal2cdc._positions)
                 AND EXISTS (SELECT FROM pg_replication_slots WHERE plugin = 'pgoutput' AND database = current_database())
                THEN 'warning' ELSE 'info' END,
           publication::text, problem, format('-- %s, or publish a list of tables instead.', remedy)
    FROM wal2cdc._subscriber_needs(ARRAY(SELECT log FROM wal2cdc._logs WHERE wal2cdc._relation_exists(log)))
$$;

-- A publisher's feeds, positions and logs mean nothing on its subscriber, which may have its own.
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

REVOKE ALL ON FUNCTION
    wal2cdc._blanket_publications, wal2cdc._subscriber_needs, wal2cdc._warn_of_subscribers,
    wal2cdc._subscriber_findings, wal2cdc._skip_replicated_row
FROM PUBLIC;
