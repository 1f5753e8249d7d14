-- Enums and domains. Debezium does not notice a new label, so none is added.
CREATE TYPE weather AS ENUM ('sun', 'rain, light', 'сніг');
CREATE DOMAIN quantity AS int CHECK (VALUE >= 0);
CREATE DOMAIN small_quantity AS quantity CHECK (VALUE < 100);
CREATE DOMAIN price AS numeric(8,2);
CREATE DOMAIN sale_price AS price;
CREATE DOMAIN moment AS timestamp(3);
CREATE DOMAIN deadline AS moment;
CREATE DOMAIN tag AS varchar(9);
CREATE DOMAIN scores AS int[];
CREATE DOMAIN settings AS jsonb;
CREATE TABLE t (id quantity PRIMARY KEY, sky weather, few small_quantity, cost price, sale sale_price, due deadline, label tag, points scores, config settings);
-- capture
INSERT INTO t VALUES
    (1, 'rain, light', 7, 1.5, 0.99, '2024-02-29 12:34:56.789', 'x', '{1,NULL}', '{"a":1}'),
    (2, 'сніг', NULL, NULL, NULL, NULL, NULL, NULL, NULL);
