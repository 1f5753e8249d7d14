//! Tells beforehand whether a topic takes a record, from its configuration and from the records that it has taken.
//!
//! The broker judges whole batches, and goes on to accept a new producer's next one. So a record that may be refused
//! must travel alone: then it is known which one was, and nothing has overtaken it.

use rdkafka::error::RDKafkaErrorCode as Code;

use super::admin::Properties;

/// More than the framing of a batch of one record.
const FRAMING_BYTES: usize = 1024;
const USUAL_LIMIT_BYTES: usize = 1_000_000;
/// How far a timestamp may lie from one that was taken, and still count as alike.
const ALIKE_MS: i64 = 60_000;
/// More than the relay's clock differs from the broker's.
const CLOCK_MARGIN_MS: i64 = 3_600_000;

/// What decides whether a topic takes a record.
#[derive(Clone, Copy)]
pub struct Shape {
    /// Of the key, the value and the headers.
    pub bytes: usize,
    pub has_key: bool,
    /// How far its timestamp lies in the future.
    pub lead_ms: i64,
}

#[derive(Debug, PartialEq)]
pub enum Outlook {
    Taken,
    Doubtful,
    Refused(Code),
}

pub struct KafkaLimits {
    /// `max.message.bytes`, if the relay may read it.
    pub max_bytes: Option<usize>,
    is_compacted: bool,
    /// The least and the greatest `lead_ms` that the configuration allows.
    leads: Option<(i64, i64)>,
    /// The broker judges the compressed size, which is not known here.
    is_compressed: bool,
    /// `None` until the topic has taken a record, which proves the right to write.
    taken: Option<Taken>,
}

#[derive(Clone, Copy)]
struct Taken {
    bytes: usize,
    keyless: bool,
    leads: (i64, i64),
}

impl KafkaLimits {
    pub fn new(properties: &Properties, is_compressed: bool) -> Self {
        let number = |name: &str| properties.get(name)?.parse::<i64>().ok();
        let bound = |name| number(name).or_else(|| number("message.timestamp.difference.max.ms"));
        let leads = match properties.get("message.timestamp.type").map(String::as_str) {
            Some("LogAppendTime") => Some((i64::MIN, i64::MAX)),
            _ => bound("message.timestamp.before.max.ms")
                .map(i64::saturating_neg)
                .zip(bound("message.timestamp.after.max.ms")),
        };
        Self {
            max_bytes: number("max.message.bytes").and_then(|bytes| bytes.try_into().ok()),
            is_compacted: properties.get("cleanup.policy").is_some_and(|policy| policy.contains("compact")),
            leads,
            is_compressed,
            taken: None,
        }
    }

    pub fn outlook(&self, shape: Shape) -> Outlook {
        let is_within = |(least, greatest): (i64, i64), margin: i64| {
            (least.saturating_sub(margin)..=greatest.saturating_add(margin)).contains(&shape.lead_ms)
        };
        if !self.is_compressed && self.max_bytes.is_some_and(|limit| shape.bytes > limit) {
            return Outlook::Refused(Code::MessageSizeTooLarge);
        }
        if self.is_compacted && !shape.has_key {
            return Outlook::Refused(Code::InvalidRecord);
        }
        if self.leads.is_some_and(|leads| !is_within(leads, CLOCK_MARGIN_MS)) {
            return Outlook::Refused(Code::InvalidTimestamp);
        }
        let Some(taken) = self.taken else { return Outlook::Doubtful };
        let is_timely = shape.lead_ms == 0
            || self.leads.map_or(is_within(taken.leads, ALIKE_MS), |leads| is_within(leads, -ALIKE_MS));
        if is_timely && shape.bytes <= taken.bytes && (shape.has_key || taken.keyless) {
            Outlook::Taken
        } else {
            Outlook::Doubtful
        }
    }

    /// Notes that the topic has taken a record.
    pub fn note_taken(&mut self, shape: Shape) {
        let safe_bytes = self.max_bytes.map_or(FRAMING_BYTES, |limit| limit.saturating_sub(FRAMING_BYTES));
        let taken = self.taken.get_or_insert(Taken { bytes: safe_bytes, keyless: false, leads: (0, 0) });
        // A large record that compresses well says nothing of the next.
        let provable =
            if self.is_compressed { self.max_bytes.map_or(USUAL_LIMIT_BYTES, |_| 0) } else { usize::MAX };
        taken.bytes = taken.bytes.max(shape.bytes.min(provable));
        taken.keyless |= !shape.has_key;
        taken.leads = (taken.leads.0.min(shape.lead_ms), taken.leads.1.max(shape.lead_ms));
    }
}

#[cfg(test)]
mod tests {
    use super::Outlook::{Doubtful, Refused, Taken};
    use super::*;

    const SMALL: Shape = Shape { bytes: 100, has_key: true, lead_ms: 0 };

    fn after_one_record(properties: &[(&str, &str)], is_compressed: bool) -> KafkaLimits {
        let properties = properties.iter().map(|&(name, value)| (name.into(), value.into())).collect();
        let mut limits = KafkaLimits::new(&properties, is_compressed);
        assert_eq!(limits.outlook(SMALL), Doubtful);
        limits.note_taken(SMALL);
        limits
    }

    #[test]
    fn without_a_configuration_only_records_like_earlier_ones_are_sure() {
        let unusual = [
            Shape { bytes: 5000, ..SMALL },
            Shape { has_key: false, ..SMALL },
            Shape { lead_ms: 1 << 30, ..SMALL },
        ];
        let mut limits = after_one_record(&[], false);
        for shape in unusual {
            assert_eq!(limits.outlook(shape), Doubtful);
            limits.note_taken(shape);
            assert_eq!(limits.outlook(shape), Taken);
        }
    }

    #[test]
    fn a_size_is_refused_beforehand_only_if_that_is_certain() {
        let outlooks = |is_compressed| {
            let limits = after_one_record(&[("max.message.bytes", "20000")], is_compressed);
            [15_000, 19_990, 20_001].map(|bytes| limits.outlook(Shape { bytes, ..SMALL }))
        };
        assert_eq!(outlooks(false), [Taken, Doubtful, Refused(Code::MessageSizeTooLarge)]);
        assert_eq!(outlooks(true), [Taken, Doubtful, Doubtful]);
    }

    #[test]
    fn a_timestamp_near_the_limit_is_left_to_the_broker() {
        let before = ("message.timestamp.before.max.ms", "9223372036854775807");
        let limits = after_one_record(&[before, ("message.timestamp.after.max.ms", "3600000")], false);
        let outlooks =
            [-1 << 50, 3_600_001, 1 << 30].map(|lead_ms| limits.outlook(Shape { lead_ms, ..SMALL }));
        assert_eq!(outlooks, [Taken, Doubtful, Refused(Code::InvalidTimestamp)]);
    }
}
