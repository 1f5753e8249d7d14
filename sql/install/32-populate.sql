-- The way back from an event's image to a row. It runs with the caller's privileges, and so is open to everyone.

CREATE FUNCTION wal2cdc.populate(base anyelement, image json) RETURNS anyelement
STABLE LANGUAGE c AS 'MODULE_PATHNAME', 'populate_wrapper';
COMMENT ON FUNCTION wal2cdc.populate IS 'The row behind an event''s image, with the type and the other columns of base';
