-- A default of each kind, in optional and required columns, and an added column
CREATE TABLE t (
    id int PRIMARY KEY, b boolean DEFAULT true, s smallint NOT NULL DEFAULT -3, l bigint DEFAULT 9007199254740993,
    r real DEFAULT 1.1, r2 real DEFAULT 1e10, d float8 NOT NULL DEFAULT 0, d2 float8 DEFAULT 0.00001, d3 float8 DEFAULT 12345678.5,
    n numeric(10,2) DEFAULT -12.3, n2 numeric(70,3) NOT NULL DEFAULT 255, v numeric DEFAULT 1.5,
    tx text DEFAULT 'é "🐘" \ /', bits bit(9) DEFAULT '111111111', day date DEFAULT '2020-01-02', u uuid NOT NULL DEFAULT gen_random_uuid());
-- capture
INSERT INTO t (id, u) VALUES (1, 'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11');
ALTER TABLE t ADD c text;
UPDATE t SET c = 'new';
DELETE FROM t;
