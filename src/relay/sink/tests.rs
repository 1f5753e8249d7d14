//! Refusals, dead letters and skips, with a sink that buffers and cannot always say which record it refuses.

use std::sync::{Arc, Mutex};

use super::*;
use crate::error::Error;
use crate::lsn::Lsn;
use crate::metrics::Metrics;
use crate::record::Origin;
use crate::stop::StopHandle;

/// Refuses the records whose values hold "bad".
#[derive(Clone, Default)]
struct Picky {
    knows_which: bool,
    keeps_letters: bool,
    buffer: Vec<String>,
    delivered: Arc<Mutex<Vec<String>>>,
}

impl Sink for Picky {
    fn open(&mut self) -> Result<()> {
        self.buffer.clear();
        Ok(())
    }

    fn send(&mut self, records: &[Record]) -> Result<()> {
        for (index, value) in records.iter().filter_map(|record| record.value).enumerate() {
            if self.knows_which && value.contains("bad") {
                return Err(Error::fatal("bad").refusing(Refused::Record(index)));
            }
            self.buffer.push(value.trim_matches('"').into());
        }
        Ok(())
    }

    fn send_dead_letter(&mut self, _: &Record, _: &DeadLetter) -> Result<bool> {
        self.buffer.extend(self.keeps_letters.then(|| "letter".into()));
        Ok(self.keeps_letters)
    }

    fn flush(&mut self) -> Result<()> {
        if self.buffer.iter().any(|value| value.contains("bad")) {
            return Err(Error::fatal("bad").refusing(Refused::Unknown));
        }
        self.delivered.lock().unwrap().append(&mut self.buffer);
        Ok(())
    }
}

struct Forgetful;

impl PositionStore for Forgetful {
    fn load(&mut self, _: &str) -> Result<Option<Vec<u8>>> {
        Ok(None)
    }

    fn save(&mut self, _: &[u8]) -> Result<()> {
        Ok(())
    }
}

/// Opens the destination, and sends and commits one transaction with these values.
fn run(
    to: &mut Destination,
    values: &[&str],
    origin: Origin,
    skips: &mut Skips,
    metrics: &Metrics,
) -> Result<()> {
    let line = |(index, value)| {
        let position = format!(r#"{{"commit_lsn":100,"index":{index},"last":false}}"#);
        format!("{{\"topic\":\"t\",\"key\":1,\"value\":{value},\"headers\":{{}},\"position\":{position}}}\n")
    };
    let (text, mut records) = ((1..).zip(values).map(line).collect::<String>(), Vec::new());
    Record::parse_lines(text.as_bytes(), &mut records)?;
    to.attach(SinkContext::new(metrics, &StopHandle::default()));
    to.open("source")?;
    if origin == Origin::Stream {
        skips.apply(&mut records, metrics);
    }
    records.iter_mut().for_each(|record| record.origin = origin);
    to.send(&records, skips)?;
    to.commit(b"position")
}

/// Asks to skip the refused record, and gives the skips as the next run reads them.
fn after_skip(mut skips: Skips) -> Skips {
    skips.request(&skips.refused().unwrap()).unwrap();
    serde_json::from_value(serde_json::to_value(skips).unwrap()).unwrap()
}

fn knowing() -> Destination {
    Destination::new(Picky { knows_which: true, ..Picky::default() }, Forgetful)
}

#[test]
fn a_record_that_the_sink_cannot_name_is_found() {
    let (sink, metrics) = (Picky { keeps_letters: true, ..Picky::default() }, Metrics::default());
    let mut to = Destination::new(sink.clone(), Forgetful);
    let mut attempt =
        || run(&mut to, &["1", "\"bad\"", "3"], Origin::Stream, &mut Skips::default(), &metrics);
    assert!(attempt().unwrap_err().transient);
    attempt().unwrap();
    assert_eq!(*sink.delivered.lock().unwrap(), ["1", "letter", "3"]);
    assert_eq!(metrics.dead_letters.get(), 1);
}

#[test]
fn a_skip_is_for_one_of_two_equal_records() {
    for origin in [Origin::Stream, Origin::Table] {
        let (mut skips, metrics) = (Skips::default(), Metrics::default());
        for index in 0..2 {
            let error = run(&mut knowing(), &["\"bad\""; 2], origin, &mut skips, &metrics).unwrap_err();
            assert!(error.hint.unwrap().ends_with(&skips.refused().unwrap()));
            assert_eq!(metrics.skipped.get(), index);
            skips = after_skip(skips);
        }
        run(&mut knowing(), &["\"bad\""; 2], origin, &mut skips, &metrics).unwrap();
    }
}

#[test]
fn a_row_is_known_by_what_it_holds_and_not_by_when_it_was_read() {
    let (mut skips, metrics) = (Skips::default(), Metrics::default());
    let load = |row: &str, time: u32, skips: &mut Skips| {
        let value = format!(r#"{{"after":{{"a":"{row}"}},"source":{{"lsn":{time}}},"ts_ms":{time}}}"#);
        run(&mut knowing(), &[&value], Origin::Table, skips, &metrics)
    };
    load("bad", 1, &mut skips).unwrap_err();
    skips.forget_before(Lsn(1), true);
    let mut skips = after_skip(skips);
    load("bad too", 2, &mut skips.clone()).unwrap_err();
    load("bad", 3, &mut skips).unwrap();
    skips.forget_before(Lsn(1), false);
    assert_eq!(skips, Skips::default());
}

#[test]
fn a_position_that_the_store_has_lost_is_remembered() {
    let mut to = knowing();
    assert_eq!(to.open("source").unwrap(), None);
    to.commit(b"position").unwrap();
    assert_eq!(to.open("source").unwrap().unwrap(), b"position");
}
