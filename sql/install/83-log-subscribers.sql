-- As for the tables in 80-subscribers.sql.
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
