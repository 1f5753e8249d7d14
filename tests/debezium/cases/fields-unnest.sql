-- Kafka's Flatten on an envelope.
-- option: schemas.enable=true
-- option: transforms=unnest
-- option: transforms.unnest.type=org.apache.kafka.connect.transforms.Flatten$Value
-- option: transforms.unnest.delimiter=_
CREATE TABLE people (id int PRIMARY KEY, name text NOT NULL, tags text[]);

-- capture
INSERT INTO people VALUES (1, 'Ann', '{a}');
UPDATE people SET name = 'Anna', tags = NULL;
DELETE FROM people;
