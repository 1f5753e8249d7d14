-- MaskField on the key, and ValueToKey after a mask.
-- option: schemas.enable=true
-- option: transforms=flat,mask,key,maskKey
-- option: transforms.flat.type=io.debezium.transforms.ExtractNewRecordState
-- option: transforms.flat.delete.tombstone.handling.mode=drop
-- option: transforms.mask.type=org.apache.kafka.connect.transforms.MaskField$Value
-- option: transforms.mask.fields=email
-- option: transforms.mask.replacement=hidden
-- option: transforms.mask.predicate=tables
-- option: transforms.key.type=org.apache.kafka.connect.transforms.ValueToKey
-- option: transforms.key.fields=email,id,name
-- option: transforms.key.predicate=tables
-- option: transforms.maskKey.type=org.apache.kafka.connect.transforms.MaskField$Key
-- option: transforms.maskKey.fields=name
-- option: transforms.maskKey.predicate=tables
-- option: predicates=tables
-- option: predicates.tables.type=org.apache.kafka.connect.transforms.predicates.TopicNameMatches
-- option: predicates.tables.pattern=cdc.public.*
CREATE TABLE people (id int PRIMARY KEY, name text NOT NULL, email text, tier text DEFAULT 'basic');

-- capture
INSERT INTO people VALUES (1, 'Ann', 'ann@example.org', 'gold'), (2, 'Bo', NULL, 'basic');
UPDATE people SET name = 'Anna' WHERE id = 1;
DELETE FROM people WHERE id = 2;
