//! The metrics' names, and their text for Prometheus.

use std::sync::atomic::AtomicU64;
use std::time::Instant;

use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

use super::{Activity, Metrics, lock};

impl Metrics {
    pub(super) fn render(&self) -> String {
        let (bytes, seconds) = {
            let lag = lock(&self.lag);
            (lag.bytes(), lag.seconds())
        };
        let state = lock(&self.health).assess(Instant::now());
        let mut all = Registry::with_prefix("wal2cdc_relay");
        all.register("lag_bytes", "WAL between the server's end and what the sink has", whole(bytes));
        all.register("lag_seconds", "Age of the oldest WAL that the sink does not have", fraction(seconds));
        all.register("records", "Records that the sink has, snapshot rows included", self.records.clone());
        all.register("snapshot_rows", "Snapshot rows read", self.snapshot_rows.clone());
        all.register("reconnects", "Attempts to reconnect after an error", self.reconnects.clone());
        all.register("connected", "1 while the slot is being read", self.connected.clone());
        all.register("snapshot_running", "1 during the snapshot", self.snapshot_running.clone());
        all.register("ready", "1 while /readyz answers 200", whole(state.is_ready.into()));
        let is_spare = state.activity == Activity::StandingBy;
        all.register("standing_by", "1 while another client has the slot", whole(is_spare.into()));
        let stalled = fraction(state.stalled_for.as_secs_f64());
        all.register("stalled_seconds", "How long the relay has been stalled, or 0", stalled);
        all.register(
            "dead_letters",
            "Refused records that went to the dead letters",
            self.dead_letters.clone(),
        );
        all.register("skipped", "Records passed over by the skip command", self.skipped.clone());
        all.register("backfill_rows", "Backfill rows sent", self.backfill_rows.clone());
        all.register(
            "unloaded_tables",
            "Captured tables that were never loaded",
            self.unloaded_tables.clone(),
        );
        all.register("table_records", "Records that the sink has, by table and operation", self.by_table());
        let mut text = String::new();
        let _ = encode(&mut text, &all);
        text
    }

    fn by_table(&self) -> Family<Vec<(&'static str, String)>, Counter> {
        let counts = lock(&self.tables).as_ref().map(|tables| tables.committed()).unwrap_or_default();
        let family = Family::<_, Counter>::default();
        for (schema, table, operation, count) in counts {
            let labels = [("schema", schema.as_str()), ("table", &table), ("operation", operation)];
            family.get_or_create(&labels.map(|(name, value)| (name, escape(value))).to_vec()).inc_by(count);
        }
        family
    }
}

fn whole(value: u64) -> Gauge<u64, AtomicU64> {
    let gauge = Gauge::<u64, AtomicU64>::default();
    gauge.set(value);
    gauge
}

fn fraction(value: f64) -> Gauge<f64, AtomicU64> {
    let gauge = Gauge::<f64, AtomicU64>::default();
    gauge.set(value);
    gauge
}

/// Escapes a label's value, which `prometheus-client` writes as it is.
fn escape(value: &str) -> String {
    value.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n")
}
