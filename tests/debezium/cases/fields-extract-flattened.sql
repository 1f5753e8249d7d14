-- ExtractField on a flattened row and its tombstone.
-- option: schemas.enable=true
-- option: transforms=flat,name
-- option: transforms.flat.type=io.debezium.transforms.ExtractNewRecordState
-- option: transforms.name.type=org.apache.kafka.connect.transforms.ExtractField$Value
-- option: transforms.name.field=email
-- option: transforms.name.predicate=tables
-- option: predicates=tables
-- option: predicates.tables.type=org.apache.kafka.connect.transforms.predicates.TopicNameMatches
-- option: predicates.tables.pattern=cdc.public.*
CREATE TABLE people (id int PRIMARY KEY, name text NOT NULL, email text, tier text DEFAULT 'basic');

-- capture
INSERT INTO people VALUES (1, 'Ann', 'ann@example.org', 'gold'), (2, 'Bo', NULL, 'basic');
UPDATE people SET name = 'Anna' WHERE id = 1;
DELETE FROM people WHERE id = 2;
