-- ExtractField takes one column, by a path or from a flattened row.
-- option: schemas.enable=true
-- option: transforms=email
-- option: transforms.email.type=org.apache.kafka.connect.transforms.ExtractField$Value
-- option: transforms.email.field=after.email
-- option: transforms.email.field.syntax.version=V2
-- option: transforms.email.predicate=tables
-- option: predicates=tables
-- option: predicates.tables.type=org.apache.kafka.connect.transforms.predicates.TopicNameMatches
-- option: predicates.tables.pattern=cdc.public.*
CREATE TABLE people (id int PRIMARY KEY, name text NOT NULL, email text, tier text DEFAULT 'basic');

-- capture
INSERT INTO people VALUES (1, 'Ann', 'ann@example.org', 'gold'), (2, 'Bo', NULL, 'basic');
UPDATE people SET name = 'Anna' WHERE id = 1;
DELETE FROM people WHERE id = 2;
