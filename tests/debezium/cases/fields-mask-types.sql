-- MaskField gives each type its empty value, and leaves a null.
-- option: schemas.enable=true
-- option: transforms=flat,mask
-- option: transforms.flat.type=io.debezium.transforms.ExtractNewRecordState
-- option: transforms.mask.type=org.apache.kafka.connect.transforms.MaskField$Value
-- option: transforms.mask.fields=s,n,d,i2,i4,i8,f4,f8,b,u,j,a,day,ts,tz,tm,absent
-- option: transforms.mask.predicate=tables
-- option: predicates=tables
-- option: predicates.tables.type=org.apache.kafka.connect.transforms.predicates.TopicNameMatches
-- option: predicates.tables.pattern=cdc.public.*
CREATE TABLE t (id int PRIMARY KEY, s text NOT NULL, n text, d text DEFAULT 'x', i2 int2, i4 int, i8 bigint, f4 real, f8 float8,
    b boolean, m numeric(6,2), u uuid, j jsonb, a int[], day date, ts timestamp(3), tz timestamptz, tm time(3));

-- capture
INSERT INTO t VALUES (1, 's', 'n', 'd', 2, 4, 8, 1.5, 2.5, true, 12.34, 'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11', '{}', '{1}',
    '2020-01-02', '2020-01-02 03:04:05', '2020-01-02 03:04:05+00', '03:04:05');
INSERT INTO t (id, s) VALUES (2, 's');
