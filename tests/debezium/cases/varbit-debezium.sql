-- A varbit in Debezium's own bytes, which lose its leading zeros.
-- option: varbit.handling.mode=debezium
CREATE TABLE flags (id int PRIMARY KEY, bits varbit(16), open varbit);

-- capture
INSERT INTO flags VALUES (1, '0000000000000101', '0001'), (2, '0000', '000000001'), (3, '1000000000000000', '0100000001');
