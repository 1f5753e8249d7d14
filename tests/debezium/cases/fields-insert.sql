-- InsertField in the value and in the key.
-- option: schemas.enable=true
-- option: transforms=flat,value,key
-- option: transforms.flat.type=io.debezium.transforms.ExtractNewRecordState
-- option: transforms.value.type=org.apache.kafka.connect.transforms.InsertField$Value
-- option: transforms.value.topic.field=topic!
-- option: transforms.value.partition.field=part
-- option: transforms.value.timestamp.field=at?
-- option: transforms.value.static.field=origin
-- option: transforms.value.static.value=shop
-- option: transforms.value.predicate=tables
-- option: transforms.key.type=org.apache.kafka.connect.transforms.InsertField$Key
-- option: transforms.key.static.field=tenant!
-- option: transforms.key.static.value=7
-- option: transforms.key.topic.field=topic
-- option: transforms.key.predicate=tables
-- option: predicates=tables
-- option: predicates.tables.type=org.apache.kafka.connect.transforms.predicates.TopicNameMatches
-- option: predicates.tables.pattern=cdc.public.*
CREATE TABLE people (id int PRIMARY KEY, name text NOT NULL, email text, tier text DEFAULT 'basic');

-- capture
INSERT INTO people VALUES (1, 'Ann', 'ann@example.org', 'gold'), (2, 'Bo', NULL, 'basic');
UPDATE people SET name = 'Anna' WHERE id = 1;
DELETE FROM people WHERE id = 2;
