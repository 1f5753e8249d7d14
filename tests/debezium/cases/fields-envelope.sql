-- ReplaceField and InsertField on an envelope, and ExtractField on its key.
-- option: schemas.enable=true
-- option: transforms=trim,add,id
-- option: transforms.trim.type=org.apache.kafka.connect.transforms.ReplaceField$Value
-- option: transforms.trim.exclude=transaction,ts_us,ts_ns
-- option: transforms.trim.predicate=tables
-- option: transforms.add.type=org.apache.kafka.connect.transforms.InsertField$Value
-- option: transforms.add.static.field=region
-- option: transforms.add.static.value=eu
-- option: transforms.add.predicate=tables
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
UPDATE people SET id = 3 WHERE id = 1;
