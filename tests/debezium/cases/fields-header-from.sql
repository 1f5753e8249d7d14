-- HeaderFrom copies and moves fields to headers.
-- option: schemas.enable=true
-- option: transforms=flat,copy,move
-- option: transforms.flat.type=io.debezium.transforms.ExtractNewRecordState
-- option: transforms.flat.delete.tombstone.handling.mode=rewrite
-- option: transforms.copy.type=org.apache.kafka.connect.transforms.HeaderFrom$Key
-- option: transforms.copy.fields=id
-- option: transforms.copy.headers=person
-- option: transforms.copy.operation=copy
-- option: transforms.copy.predicate=tables
-- option: transforms.move.type=org.apache.kafka.connect.transforms.HeaderFrom$Value
-- option: transforms.move.fields=name,tier
-- option: transforms.move.headers=who,level
-- option: transforms.move.operation=move
-- option: transforms.move.predicate=tables
-- option: predicates=tables
-- option: predicates.tables.type=org.apache.kafka.connect.transforms.predicates.TopicNameMatches
-- option: predicates.tables.pattern=cdc.public.*
CREATE TABLE people (id int PRIMARY KEY, name text NOT NULL, email text, tier text DEFAULT 'basic');
ALTER TABLE people REPLICA IDENTITY FULL;

-- capture
INSERT INTO people VALUES (1, 'Ann', 'ann@example.org', 'gold'), (2, 'Bo', NULL, 'basic');
UPDATE people SET name = 'Anna' WHERE id = 1;
DELETE FROM people WHERE id = 2;
