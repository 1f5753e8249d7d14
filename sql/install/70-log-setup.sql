-- Starting, stopping and restarting change logs. src/logs/setup.rs takes the locks, and says who the caller is.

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

-- <table>_cdc_log. A table name that leaves no room for the suffix is cut, and numbered if that is taken.
CREATE FUNCTION wal2cdc._log_table_name(relation pg_class) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    stem text := relation.relname;
    suffix text := '_cdc_log';
    attempt int := 1;
BEGIN
    LOOP
        IF octet_length(stem || suffix) > current_setting('max_identifier_length')::int THEN
            stem := left(stem, -1);
        ELSIF stem <> relation.relname
            AND EXISTS (SELECT FROM pg_class WHERE relnamespace = relation.relnamespace AND relname = stem || suffix)
        THEN
            attempt := attempt + 1;
            suffix := format('_%s_cdc_log', attempt);
        ELSE
            RETURN format('%s.%I', relation.relnamespace::regnamespace, stem || suffix);
        END IF;
    END LOOP;
END $$;

-- Makes the log table, or takes up the one that disable_log left.
CREATE FUNCTION wal2cdc._make_log_table(source regclass) RETURNS regclass
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    relation pg_class := (SELECT c FROM pg_class c WHERE oid = source);
    name text := wal2cdc._log_table_name(relation);
    made regclass := to_regclass(name);
    grantee text;
BEGIN
    IF made IS NOT NULL THEN
        IF wal2cdc._is_log_table(made) AND made NOT IN (SELECT log FROM wal2cdc._logs WHERE log IS NOT NULL)
            AND (SELECT relowner = relation.relowner FROM pg_class WHERE oid = made)
        THEN
            RETURN made;
        END IF;
        RAISE duplicate_table USING
            MESSAGE = format('cannot make the log of %s: relation %s already exists', source, name),
            HINT = 'Rename or drop it. A log goes on under a new name.';
    END IF;

    -- The primary key serves expiry, and lets it delete under a publication for all tables.
    EXECUTE format($create$
        CREATE TABLE %s (
            commit_lsn pg_lsn NOT NULL,
            ordinal bigint NOT NULL,
            committed_at timestamptz NOT NULL,
            xid bigint NOT NULL,
            op text NOT NULL,
            key jsonb COMPRESSION pglz,
            before jsonb,
            after jsonb,
            context jsonb,
            old_key jsonb COMPRESSION pglz,
            unavailable jsonb,
            partition text,
            PRIMARY KEY (committed_at, commit_lsn, ordinal),
            CONSTRAINT wal2cdc_log_v1 CHECK (true)
        )$create$, name);
    made := name::regclass;
    EXECUTE format('CREATE INDEX ON %s (key, commit_lsn, ordinal)', made);
    EXECUTE format('CREATE INDEX ON %s (old_key) WHERE old_key IS NOT NULL', made);

    -- Default privileges must not open the history to anyone.
    FOR grantee IN
        SELECT DISTINCT CASE acl.grantee WHEN 0 THEN 'PUBLIC' ELSE acl.grantee::regrole::text END
        FROM pg_class c, aclexplode(c.relacl) acl WHERE c.oid = made AND acl.grantee <> c.relowner
    LOOP
        EXECUTE format('REVOKE ALL ON %s FROM %s', made, grantee);
    END LOOP;
    EXECUTE format('ALTER TABLE %s OWNER TO %s', made, relation.relowner::regrole);
    RETURN made;
END $$;

-- The ended log whose table a new log of this one would take up.
CREATE FUNCTION wal2cdc._ended_log(logged regclass) RETURNS SETOF wal2cdc._ended_logs
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT * FROM wal2cdc._named_ended_logs()
    WHERE log = (SELECT to_regclass(wal2cdc._log_table_name(c)) FROM pg_class c WHERE oid = logged)
$$;

-- Starts a log or changes its settings, and returns its table.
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

-- Goes on from where the slot stands, after the given gap.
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

-- The defaults are no settings: they tell that an argument was left out. A null ttl is one, and keeps everything.
CREATE FUNCTION wal2cdc.enable_log(
    "table" regclass, before_image text DEFAULT 'unchanged', after_image text DEFAULT 'unchanged',
    ttl interval DEFAULT '-1 microsecond', exclude_columns text[] DEFAULT NULL
) RETURNS regclass
LANGUAGE c AS 'MODULE_PATHNAME', 'enable_log_wrapper';
COMMENT ON FUNCTION wal2cdc.enable_log IS 'Keeps a table''s history in <table>_cdc_log, or changes how it is kept';

CREATE FUNCTION wal2cdc.disable_log("table" regclass) RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'disable_log_wrapper';
COMMENT ON FUNCTION wal2cdc.disable_log IS 'Stops a change log and leaves its table';

CREATE FUNCTION wal2cdc.restart_logs() RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'restart_logs_wrapper';
COMMENT ON FUNCTION wal2cdc.restart_logs IS 'Resumes the change logs after a restore or the loss of their slot';

REVOKE ALL ON FUNCTION
    wal2cdc._require_table_owner, wal2cdc._require_loggable, wal2cdc._require_ttl, wal2cdc._log_table_name,
    wal2cdc._make_log_table, wal2cdc._store_log, wal2cdc._require_own_log, wal2cdc._end_log, wal2cdc._restart_logs,
    wal2cdc._ended_log, wal2cdc.enable_log, wal2cdc.disable_log, wal2cdc.restart_logs
FROM PUBLIC;
