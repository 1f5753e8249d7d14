-- ValueToKey and ExtractField make a column the key.
-- option: schemas.enable=true
-- option: snapshot.mode=initial
-- option: transforms=flat,key,plain
-- option: transforms.flat.type=io.debezium.transforms.ExtractNewRecordState
-- option: transforms.flat.delete.tombstone.handling.mode=rewrite
-- option: transforms.key.type=org.apache.kafka.connect.transforms.ValueToKey
-- option: transforms.key.fields=name
-- option: transforms.key.predicate=tables
-- option: transforms.plain.type=org.apache.kafka.connect.transforms.ExtractField$Key
-- option: transforms.plain.field=name
-- option: transforms.plain.predicate=tables
-- option: predicates=tables
-- option: predicates.tables.type=org.apache.kafka.connect.transforms.predicates.TopicNameMatches
-- option: predicates.tables.pattern=cdc.public.*
CREATE TABLE people (id int PRIMARY KEY, name text NOT NULL, email text, tier text DEFAULT 'basic');
ALTER TABLE people REPLICA IDENTITY FULL;
INSERT INTO people VALUES (0, 'Zed', NULL, 'gold');

-- capture
INSERT INTO people VALUES (1, 'Ann', 'ann@example.org', 'gold'), (2, 'Bo', NULL, 'basic');
UPDATE people SET name = 'Anna' WHERE id = 1;
DELETE FROM people WHERE id = 2;
