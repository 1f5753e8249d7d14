-- ReplaceField with include keeps the order of the row.
-- option: transforms=flat,keep,drop
-- option: transforms.flat.type=io.debezium.transforms.ExtractNewRecordState
-- option: transforms.flat.delete.tombstone.handling.mode=rewrite
-- option: transforms.keep.type=org.apache.kafka.connect.transforms.ReplaceField$Value
-- option: transforms.keep.include=tier,id,name,__deleted
-- option: transforms.keep.predicate=tables
-- option: transforms.drop.type=org.apache.kafka.connect.transforms.ReplaceField$Value
-- option: transforms.drop.exclude=name
-- option: transforms.drop.predicate=tables
-- option: predicates=tables
-- option: predicates.tables.type=org.apache.kafka.connect.transforms.predicates.TopicNameMatches
-- option: predicates.tables.pattern=cdc.public.*
CREATE TABLE people (id int PRIMARY KEY, name text NOT NULL, email text, tier text DEFAULT 'basic');

-- capture
INSERT INTO people VALUES (1, 'Ann', 'ann@example.org', 'gold'), (2, 'Bo', NULL, 'basic');
UPDATE people SET name = 'Anna' WHERE id = 1;
DELETE FROM people WHERE id = 2;
