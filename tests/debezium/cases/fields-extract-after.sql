-- ExtractField takes the new row from the envelope.
-- option: schemas.enable=true
-- option: skipped.operations=none
-- option: transforms=row,id
-- option: transforms.row.type=org.apache.kafka.connect.transforms.ExtractField$Value
-- option: transforms.row.field=after
-- option: transforms.row.predicate=tables
-- option: transforms.id.type=org.apache.kafka.connect.transforms.ExtractField$Key
-- option: transforms.id.field=id
-- option: transforms.id.predicate=tables
-- option: predicates=tables
-- option: predicates.tables.type=org.apache.kafka.connect.transforms.predicates.TopicNameMatches
-- option: predicates.tables.pattern=cdc.public.*
CREATE TABLE people (id int PRIMARY KEY, name text NOT NULL, email text, tier text DEFAULT 'basic');

-- capture
INSERT INTO people VALUES (1, 'Ann', 'ann@example.org', 'gold'), (2, 'Bo', NULL, 'basic');
UPDATE people SET name = 'Anna' WHERE id = 1;
DELETE FROM people WHERE id = 2;
TRUNCATE people;
