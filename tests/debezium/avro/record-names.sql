-- Subjects by the record's name, without Kafka Connect's properties
-- option: key.converter.key.subject.name.strategy=io.confluent.kafka.serializers.subject.RecordNameStrategy
-- option: value.converter.value.subject.name.strategy=io.confluent.kafka.serializers.subject.TopicRecordNameStrategy
-- option: value.converter.connect.meta.data=false
CREATE TABLE t (id smallint PRIMARY KEY, n numeric(10,2) DEFAULT 1, day date, v numeric);
-- capture
INSERT INTO t VALUES (1, 2, '2020-01-02', 3.5);
