-- SetSchemaMetadata on an envelope.
-- option: schemas.enable=true
-- option: transforms=name
-- option: transforms.name.type=org.apache.kafka.connect.transforms.SetSchemaMetadata$Value
-- option: transforms.name.schema.name=shop.Change
-- option: transforms.name.predicate=tables
-- option: predicates=tables
-- option: predicates.tables.type=org.apache.kafka.connect.transforms.predicates.TopicNameMatches
-- option: predicates.tables.pattern=cdc.public.*
CREATE TABLE people (id int PRIMARY KEY, name text NOT NULL, email text, tier text DEFAULT 'basic');

-- capture
INSERT INTO people VALUES (1, 'Ann', 'ann@example.org', 'gold'), (2, 'Bo', NULL, 'basic');
UPDATE people SET name = 'Anna' WHERE id = 1;
DELETE FROM people WHERE id = 2;
