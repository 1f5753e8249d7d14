"""All that an upgrade script could forget to change."""

from harness import Session

_MEMBERS = """
    SELECT classid, objid FROM pg_depend JOIN pg_extension e ON refobjid = e.oid
    WHERE refclassid = 'pg_extension'::regclass AND deptype = 'e' AND extname = 'wal2cdc'"""
_RELATIONS = "(SELECT * FROM pg_class WHERE relnamespace = 'wal2cdc'::regnamespace) c"


def _privileges(column: str) -> str:
    """Their order depends on that of the grants."""
    return f"({column} IS NULL, ARRAY(SELECT unnest({column})::text ORDER BY 1))"


# Each gives an object's name, and its definition.
_QUERIES = {
    "extension": "SELECT extname, (extversion, extrelocatable) FROM pg_extension WHERE extname = 'wal2cdc'",
    "member": f"""
        SELECT pg_describe_object(classid, objid, 0), obj_description(objid, classid::regclass::text)
        FROM ({_MEMBERS}) member""",
    "dump condition": """
        SELECT relation::regclass, condition FROM pg_extension, unnest(extconfig, extcondition) d (relation, condition)
        WHERE extname = 'wal2cdc'""",
    "schema": f"SELECT nspname, {_privileges('nspacl')} FROM pg_namespace WHERE nspname = 'wal2cdc'",
    "routine": f"""
        SELECT oid::regprocedure, (CASE WHEN prokind <> 'a' THEN pg_get_functiondef(oid) END, {_privileges("proacl")})
        FROM pg_proc WHERE pronamespace = 'wal2cdc'::regnamespace""",
    "relation": f"""
        SELECT relname, (relkind, relpersistence, relreplident, reloptions, relrowsecurity, relforcerowsecurity,
            pg_get_viewdef(oid), pg_get_indexdef(oid), {_privileges("relacl")})
        FROM {_RELATIONS}""",
    "column": f"""
        SELECT (relname, attname), (format_type(atttypid, atttypmod), attcollation::regcollation, attnotnull,
            attidentity, attstorage, attcompression, pg_get_expr(adbin, adrelid), col_description(attrelid, attnum),
            {_privileges("attacl")})
        FROM {_RELATIONS} JOIN pg_attribute ON attrelid = c.oid AND attnum > 0 AND NOT attisdropped
        LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)""",
    "order of columns": f"""
        SELECT relname, array_agg(attname ORDER BY attnum)
        FROM {_RELATIONS} JOIN pg_attribute ON attrelid = c.oid AND attnum > 0 AND NOT attisdropped GROUP BY relname""",
    "type": f"""
        SELECT typname, (typtype, format_type(typbasetype, typtypmod), {_privileges("typacl")},
            ARRAY(SELECT enumlabel FROM pg_enum WHERE enumtypid = t.oid ORDER BY enumsortorder))
        FROM pg_type t WHERE typnamespace = 'wal2cdc'::regnamespace""",
    "constraint": """
        SELECT (conrelid::regclass, conname), pg_get_constraintdef(oid)
        FROM pg_constraint WHERE connamespace = 'wal2cdc'::regnamespace""",
    "trigger": """
        SELECT (tgrelid::regclass, tgname), (pg_get_triggerdef(oid), tgenabled)
        FROM pg_trigger WHERE NOT tgisinternal""",
    "event trigger": "SELECT evtname, (evtevent, evtfoid::regprocedure, evtenabled, evttags) FROM pg_event_trigger",
    "policy": """
        SELECT (tablename, policyname), (permissive, roles, cmd, qual, with_check)
        FROM pg_policies WHERE schemaname = 'wal2cdc'""",
}


def definitions(db: Session) -> dict[str, str | None]:
    return {
        f"{kind} {name}": definition
        for kind, query in _QUERIES.items()
        for name, definition in db.sql(f"SELECT name::text, definition::text FROM ({query}) found (name, definition)")
    }
