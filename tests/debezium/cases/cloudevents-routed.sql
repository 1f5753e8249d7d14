-- CloudEvents after a router. The converter ignores schemas.enable.
-- option: value.converter=io.debezium.converters.CloudEventsConverter
-- option: value.converter.serializer.type=json
-- option: value.converter.data.serializer.type=json
-- option: value.converter.schemas.enable=false
-- option: transforms=route
-- option: transforms.route.type=org.apache.kafka.connect.transforms.RegexRouter
-- option: transforms.route.regex=cdc.public.(.*)
-- option: transforms.route.replacement=$1
-- option: transforms.route.predicate=tables
-- option: predicates=tables
-- option: predicates.tables.type=org.apache.kafka.connect.transforms.predicates.TopicNameMatches
-- option: predicates.tables.pattern=cdc.public.*
CREATE TABLE people (id int PRIMARY KEY, name text NOT NULL, email text, tier text DEFAULT 'basic');

-- capture
INSERT INTO people VALUES (1, 'Ann', 'ann@example.org', 'gold'), (2, 'Bo', NULL, 'basic');
UPDATE people SET name = 'Anna' WHERE id = 1;
DELETE FROM people WHERE id = 2;
