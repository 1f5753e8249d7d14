//! Order, limits and refusals, with a service that fails by a seeded chance.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use super::*;
use crate::metrics::Metrics;
use crate::sink::Sink;
use crate::stop::StopHandle;

/// A record's key, 0 for a truncate, and its number.
type Item = (u32, u32);

/// Refuses the numbers that end in 13, without saying which. Like Kinesis, it may shuffle a request and take a part.
#[derive(Clone)]
struct Flaky {
    random: fastrand::Rng,
    is_shuffling: bool,
    is_away: bool,
    taken: Arc<Mutex<Vec<Item>>>,
}

impl Service for Flaky {
    type Config = Self;
    type Item = Item;

    fn new(config: &Self) -> Result<Self> {
        Ok(config.clone())
    }

    fn limits(&self) -> Limits {
        Limits { items: 20, bytes: 150, one_of_each_key: self.is_shuffling }
    }

    fn encode(&mut self, record: &Record, _: &SinkContext) -> Result<Option<(Item, usize)>> {
        Ok(Some(((record.key.map_or(0, |key| key.parse().unwrap()), record.position.index as u32), 10)))
    }

    fn deliver(&mut self, items: &[&Item]) -> Result<Vec<Result<()>>> {
        assert!((1..=15).contains(&items.len()));
        if self.is_away {
            return Err(Error::transient("away"));
        }
        if items.iter().any(|(_, number)| number % 100 == 13) {
            return Err(some_refusal("unlucky"));
        }
        let (mut places, mut outcomes): (Vec<_>, _) = ((0..items.len()).collect(), vec![Ok(()); items.len()]);
        if self.is_shuffling {
            self.random.shuffle(&mut places);
        }
        let taken = if self.random.u8(..40) == 0 { self.random.usize(..places.len()) } else { places.len() };
        self.taken.lock().unwrap().extend(places[..taken].iter().map(|place| *items[*place]));
        places[taken..].iter().for_each(|place| outcomes[*place] = Err(Error::transient("busy")));
        Ok(outcomes)
    }

    fn check(&mut self) -> Result<()> {
        Ok(())
    }
}

fn flaky(seed: u64) -> Flaky {
    Flaky {
        random: fastrand::Rng::with_seed(seed),
        is_shuffling: seed % 2 == 1,
        is_away: false,
        taken: Arc::default(),
    }
}

fn lines(items: &[Item]) -> String {
    let line = |(key, number): &Item| {
        let (key, op) = if *key == 0 { ("null".into(), "t") } else { (key.to_string(), "u") };
        let source = format!(r#"{{"schema":"s","table":"t","op":"{op}","has_schema":false}}"#);
        let position = format!(r#"{{"commit_lsn":8,"index":{number},"last":false}}"#);
        format!(
            "{{\"topic\":\"t\",\"key\":{key},\"value\":1,\"headers\":{{}},\"source\":{source},\"position\":{position}}}\n"
        )
    };
    items.iter().map(line).collect()
}

/// Sends the items in calls of 30 and flushes, and gives the numbers of those that are refused.
fn send_all(sink: &mut dyn Sink, items: &[Item]) -> Result<Vec<u32>> {
    let (text, mut records, mut refused) = (lines(items), Vec::new(), Vec::new());
    Record::parse_lines(text.as_bytes(), &mut records)?;
    for call in records.chunks(30).map(Some).chain([None]) {
        while let Err(error) = if let Some(records) = call { sink.send(records) } else { sink.flush() } {
            if error.refused != Some(Refused::Earlier) {
                return Err(error);
            }
            refused
                .extend(sink.take_refused().iter().map(|(record, _)| record.record().position.index as u32));
        }
    }
    Ok(refused)
}

#[test]
fn each_record_is_taken_once_in_its_keys_order_or_refused() {
    for seed in 0..8 {
        let (service, mut random) = (flaky(seed), fastrand::Rng::with_seed(seed));
        let items: Vec<Item> =
            (1..=400).map(|number| (random.u32(..200).min(random.u32(..30) + 1), number)).collect();
        let mut refused = send_all(&mut Dispatcher::new(service.clone()), &items).unwrap();
        refused.sort();
        assert_eq!(refused, [13, 113, 213, 313]);

        // A key's history has every truncate in it.
        let histories = |items: &mut dyn Iterator<Item = &Item>| {
            let mut all: HashMap<_, Vec<_>> = (1..=30).map(|key| (key, vec![])).collect();
            for (key, number) in items {
                all.iter_mut()
                    .filter(|(own, _)| [0, **own].contains(key))
                    .for_each(|(_, it)| it.push(*number));
            }
            all
        };
        let wanted = histories(&mut items.iter().filter(|(_, number)| !refused.contains(number)));
        assert_eq!(histories(&mut service.taken.lock().unwrap().iter()), wanted, "seed {seed}");
    }
}

#[test]
fn a_wait_ends_at_a_stop_and_when_the_source_is_lost() {
    let (metrics, stop) = (Metrics::default(), StopHandle::default());
    let lost = SinkContext::new(&metrics, &StopHandle::default())
        .streaming(Arc::new(|| Some(Error::transient("lost"))), 0);
    stop.stop();
    for (context, cause) in [(SinkContext::new(&metrics, &stop), "away"), (lost, "lost")] {
        let mut sink = Dispatcher::new(Flaky { is_away: true, ..flaky(0) });
        sink.attach(context);
        assert_eq!(send_all(&mut sink, &[(1, 1)]).unwrap_err().message, cause);
    }
}
