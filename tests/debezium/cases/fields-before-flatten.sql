-- An envelope that was reworked can still be flattened.
-- option: transforms=trim,flat
-- option: transforms.trim.type=org.apache.kafka.connect.transforms.ReplaceField$Value
-- option: transforms.trim.exclude=transaction
-- option: transforms.trim.predicate=tables
-- option: transforms.flat.type=io.debezium.transforms.ExtractNewRecordState
-- option: transforms.flat.delete.tombstone.handling.mode=rewrite
-- option: predicates=tables
-- option: predicates.tables.type=org.apache.kafka.connect.transforms.predicates.TopicNameMatches
-- option: predicates.tables.pattern=cdc.public.*
CREATE TABLE people (id int PRIMARY KEY, name text NOT NULL, email text, tier text DEFAULT 'basic');

-- capture
INSERT INTO people VALUES (1, 'Ann', 'ann@example.org', 'gold'), (2, 'Bo', NULL, 'basic');
UPDATE people SET name = 'Anna' WHERE id = 1;
DELETE FROM people WHERE id = 2;
