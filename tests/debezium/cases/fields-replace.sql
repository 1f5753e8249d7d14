-- ReplaceField drops and renames in the value and in the key.
-- option: schemas.enable=true
-- option: transforms=flat,value,key
-- option: transforms.flat.type=io.debezium.transforms.ExtractNewRecordState
-- option: transforms.flat.add.fields=op
-- option: transforms.value.type=org.apache.kafka.connect.transforms.ReplaceField$Value
-- option: transforms.value.exclude=email,absent
-- option: transforms.value.renames=name:full_name,__op:action
-- option: transforms.value.predicate=tables
-- option: transforms.key.type=org.apache.kafka.connect.transforms.ReplaceField$Key
-- option: transforms.key.renames=id:person
-- option: transforms.key.predicate=tables
-- option: predicates=tables
-- option: predicates.tables.type=org.apache.kafka.connect.transforms.predicates.TopicNameMatches
-- option: predicates.tables.pattern=cdc.public.*
CREATE TABLE people (id int PRIMARY KEY, name text NOT NULL, email text, tier text DEFAULT 'basic');

-- capture
INSERT INTO people VALUES (1, 'Ann', 'ann@example.org', 'gold'), (2, 'Bo', NULL, 'basic');
UPDATE people SET name = 'Anna' WHERE id = 1;
DELETE FROM people WHERE id = 2;
