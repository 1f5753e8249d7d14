-- CloudEvents, with the schema of the data.
-- option: value.converter=io.debezium.converters.CloudEventsConverter
-- option: snapshot.mode=initial
CREATE TABLE people (id int PRIMARY KEY, name text NOT NULL, email text, tier text DEFAULT 'basic');
INSERT INTO people VALUES (0, 'Zed', NULL, 'gold');

-- capture
INSERT INTO people VALUES (1, 'Ann', 'ann@example.org', 'gold'), (2, 'Bo', NULL, 'basic');
UPDATE people SET name = 'Anna' WHERE id = 1;
DELETE FROM people WHERE id = 2;
UPDATE people SET id = 3 WHERE id = 1;
