-- HoistField, SetSchemaMetadata, InsertHeader and DropHeaders.
-- option: schemas.enable=true
-- option: transforms=flat,name,keyName,wrap,add,drop
-- option: transforms.flat.type=io.debezium.transforms.ExtractNewRecordState
-- option: transforms.flat.add.headers=op,table
-- option: transforms.name.type=org.apache.kafka.connect.transforms.SetSchemaMetadata$Value
-- option: transforms.name.schema.name=shop.Person
-- option: transforms.name.schema.version=3
-- option: transforms.name.predicate=tables
-- option: transforms.keyName.type=org.apache.kafka.connect.transforms.SetSchemaMetadata$Key
-- option: transforms.keyName.schema.name=shop.PersonKey
-- option: transforms.keyName.predicate=tables
-- option: transforms.wrap.type=org.apache.kafka.connect.transforms.HoistField$Key
-- option: transforms.wrap.field=key
-- option: transforms.wrap.predicate=tables
-- option: transforms.add.type=org.apache.kafka.connect.transforms.InsertHeader
-- option: transforms.add.header=app
-- option: transforms.add.value.literal=shop
-- option: transforms.add.predicate=tables
-- option: transforms.drop.type=org.apache.kafka.connect.transforms.DropHeaders
-- option: transforms.drop.headers=__table
-- option: transforms.drop.predicate=tables
-- option: predicates=tables
-- option: predicates.tables.type=org.apache.kafka.connect.transforms.predicates.TopicNameMatches
-- option: predicates.tables.pattern=cdc.public.*
CREATE TABLE people (id int PRIMARY KEY, name text NOT NULL, email text, tier text DEFAULT 'basic');

-- capture
INSERT INTO people VALUES (1, 'Ann', 'ann@example.org', 'gold'), (2, 'Bo', NULL, 'basic');
UPDATE people SET name = 'Anna' WHERE id = 1;
DELETE FROM people WHERE id = 2;
