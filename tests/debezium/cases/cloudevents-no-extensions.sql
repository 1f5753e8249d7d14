-- CloudEvents without extension attributes, and with a truncate.
-- option: value.converter=io.debezium.converters.CloudEventsConverter
-- option: value.converter.extension.attributes.enable=false
-- option: value.converter.json.schemas.enable=false
-- option: skipped.operations=none
CREATE TABLE people (id int PRIMARY KEY, name text NOT NULL, email text, tier text DEFAULT 'basic');

-- capture
INSERT INTO people VALUES (1, 'Ann', 'ann@example.org', 'gold'), (2, 'Bo', NULL, 'basic');
UPDATE people SET name = 'Anna' WHERE id = 1;
DELETE FROM people WHERE id = 2;
TRUNCATE people;
