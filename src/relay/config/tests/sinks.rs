//! The settings of the sinks that make requests.

use super::*;

fn of_sink(sink: &str, own: Value) -> Value {
    let mut all = json!({"sink.type": sink, "sink.http.url": "http://hook", "sink.opensearch.url": "http://search",
        "sink.pubsub.project.id": "shop", "sink.pulsar.client.serviceUrl": "pulsar://broker"});
    all.as_object_mut().unwrap().extend(own.as_object().unwrap().clone());
    all
}

#[test]
fn a_mistake_is_refused_by_name_and_shows_no_secret() {
    let flatten =
        json!({"transforms": "t", "transforms.t.type": "io.debezium.transforms.ExtractNewRecordState"});
    let avro = json!({"value.converter": "io.confluent.connect.avro.AvroConverter",
        "value.converter.schema.registry.url": "http://registry"});
    for (sink, own, cause) in [
        ("http", json!({"sink.http.url": "https://me:hun/ter2@hook"}), "\"sink.http.url\" is not an address"),
        ("http", json!({"sink.http.secret": "hunter2!"}), "in base64"),
        ("http", json!({"sink.http.secret": " "}), "in base64"),
        ("http", json!({"sink.http.secrte": "hunter2"}), "Did you mean \"sink.http.secret\""),
        ("http", json!({"sink.http.header.X-Key": "hunter2\r\nHost: other"}), "HTTP does not allow"),
        ("http", json!({"sink.http.header.Webhook-Id": "hunter2"}), "writes itself"),
        ("http", json!({"sink.http.username": "me"}), "\"sink.http.password\" is missing"),
        ("http", json!({"sink.position.path": "p", "sink.position.postgres.hostname": "db"}), "contradict"),
        ("opensearch", json!({"sink.opensearch.index": "{tabel}"}), "{table}"),
        ("opensearch", json!({"shard": "1/2"}), "skipped.operations=t"),
        (
            "postgres",
            json!({"shard": "1/2", "sink.postgres.hostname": "copy", "sink.postgres.user": "u",
            "sink.postgres.dbname": "d"}),
            "a PostgreSQL copy",
        ),
        ("opensearch", flatten, "the bare row"),
        ("kinesis", json!({"sink.kinesis.batch.size": 501}), "from 1 to 500"),
        ("kinesis", avro, "Only the Kafka sink"),
        ("pubsub", json!({"sink.pubsub.region": "example.org/"}), "not a region"),
        ("pubsub", json!({"sink.pubsub.address": "http://localhost:8085"}), "host and port"),
        ("pulsar", json!({"sink.pulsar.client.serviceUrl": "http://broker:8080"}), "pulsar://"),
        ("pulsar", json!({"sink.pulsar.client.tlsTrustStorePassword": "hunter2"}), "not supported"),
    ] {
        let said = refusal(document(of_sink(sink, own)));
        assert!(said.contains(cause) && !said.contains("hun"), "{said}");
    }
}

#[test]
fn what_tunes_a_java_client_or_is_set_by_the_sink_has_no_effect() {
    for (sink, name, value) in [
        ("kinesis", "sink.kinesis.default.retries", "5"),
        ("pubsub", "sink.pubsub.retry.total.timeout.ms", "5"),
        ("pulsar", "sink.pulsar.producer.batchingEnabled", "true"),
        ("opensearch", "after.image", "changed"),
    ] {
        let plugin = parse(of_sink(sink, json!({ name: value }))).source.plugin;
        assert!(plugin.ignored.contains(&name.into()) && !plugin.json.contains("sink."), "{name}");
    }
}
