-- How a feed's masks and exclusions follow their columns through renames. See src/api/former_names.rs.

-- The names that a feed's rules have matched. Column 0 stands for a table that its lists captured.
-- It has no key, so that no migration waits for another. The plugin reads it directly, in src/plugin/feed_table.rs.
-- Not dumped, since a restore numbers columns anew: the dump has the present names in the options instead.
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

-- A subscriber has no use for these rows. Finding none to delete is no error there.
CREATE TRIGGER skip_replicated BEFORE INSERT OR UPDATE OR DELETE ON wal2cdc._former_names
FOR EACH ROW EXECUTE FUNCTION wal2cdc._skip_replicated_row();
ALTER TABLE wal2cdc._former_names ENABLE REPLICA TRIGGER skip_replicated;

CREATE FUNCTION wal2cdc._note_names(feed text, lists_changed boolean) RETURNS void
STRICT LANGUAGE c AS 'MODULE_PATHNAME', 'note_names_wrapper';

-- A trigger, so that a restore runs it too.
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

-- It has no search_path of its own, since it must read the user's command as the user meant it.
CREATE FUNCTION wal2cdc._before_rename() RETURNS event_trigger
LANGUAGE c AS 'MODULE_PATHNAME', 'before_rename_wrapper';

CREATE FUNCTION wal2cdc._sync_rename_trigger() RETURNS void
LANGUAGE c SET search_path = pg_catalog, pg_temp AS 'MODULE_PATHNAME', 'sync_rename_trigger_wrapper';

-- As a member of the extension the trigger is in no dump. The role of a replica keeps users' event triggers quiet.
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

-- What check() says about captured tables that have lost their name. For one feed, or for all if it is null.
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

REVOKE ALL ON FUNCTION
    wal2cdc._note_names, wal2cdc._after_feed_changes, wal2cdc._before_rename, wal2cdc._sync_rename_trigger,
    wal2cdc._make_rename_trigger, wal2cdc._drop_rename_trigger, wal2cdc._renamed_tables, wal2cdc._rename_findings
FROM PUBLIC;
