-- An outbox's key and value, which are no records
-- option: transforms=outbox
-- option: transforms.outbox.type=io.debezium.transforms.outbox.EventRouter
CREATE TABLE outbox (id int PRIMARY KEY, aggregatetype text NOT NULL, aggregateid bytea NOT NULL, payload text);
-- capture
INSERT INTO outbox VALUES (1, 'order', '\x00ff01', 'hello');
