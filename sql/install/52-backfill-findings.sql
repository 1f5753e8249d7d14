-- What check() says about backfills.

-- For one feed, or for all if it is null. No fix holds a condition, which would run with the rights of whoever applies it.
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

REVOKE ALL ON FUNCTION wal2cdc._backfill_findings FROM PUBLIC;
