-- The replica identity that a log's images need. See src/logs/identity.rs.

-- The tables under `source` whose identity is too weak: [{"relation": ..., "needed": ...}].
CREATE FUNCTION wal2cdc._weak_log_identities(source regclass, before_image text, after_image text) RETURNS jsonb
LANGUAGE c STABLE STRICT AS 'MODULE_PATHNAME', 'weak_log_identities_wrapper';

-- It has no search_path of its own, since it must read the user's command as the user meant it.
CREATE FUNCTION wal2cdc._prepare_logged_partitions() RETURNS event_trigger
LANGUAGE c AS 'MODULE_PATHNAME', 'prepare_logged_partitions_wrapper';

-- The event trigger exists only while a table with partitions or children has a log.
-- As a member of the extension it is in no dump.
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

REVOKE ALL ON FUNCTION
    wal2cdc._weak_log_identities, wal2cdc._prepare_logged_partitions, wal2cdc._sync_partition_trigger
FROM PUBLIC;
