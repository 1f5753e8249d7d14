-- A row's key, from JSON to values of its types and back. The queries here run with the caller's own rights.

-- Any row or record, as an event's `after` would show it.
CREATE FUNCTION wal2cdc._row_image(record) RETURNS jsonb
LANGUAGE c STABLE STRICT AS 'MODULE_PATHNAME', 'row_image_wrapper';

-- A JSON array of keys, with each value as the text that the record's field of that name takes.
CREATE FUNCTION wal2cdc._key_literals(record, keys jsonb) RETURNS jsonb
LANGUAGE c STABLE STRICT AS 'MODULE_PATHNAME', 'key_literals_wrapper';

-- The primary key as SQL, with its domains resolved. All is null if the table has none, or a deferrable one.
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

-- A key as events spell it. One that its columns could only hold cut or rounded stays as it is, and so finds no row.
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

-- The places, from 1, of those in a JSON array of keys that equal the given one.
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
