-- A namespace with a dash, and letters outside ASCII
CREATE SCHEMA "my-shop";
CREATE TABLE "my-shop".t (id int PRIMARY KEY, größe int);
-- capture
INSERT INTO "my-shop".t VALUES (1, 2);
