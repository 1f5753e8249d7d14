//! Knows the topics that records go to. It creates the missing ones, as Kafka Connect does.

use std::collections::HashMap;
use std::thread;
use std::time::{Duration, Instant};

use rdkafka::error::RDKafkaErrorCode as Code;

use super::admin::Admin;
use super::client::{self, REQUEST_TIMEOUT};
use super::config::KafkaConfig;
use super::limits::{KafkaLimits, Outlook, Shape};
use super::{reasons, rehearsal};
use crate::error::{Error, Result};
use crate::sink::retry::Backoff;

/// How long a broker gets to create a topic at its first use.
const FIRST_USE_TIME: Duration = Duration::from_secs(3);
/// How old the knowledge may be by which a record is refused, and by which a whole topic is.
const LIMITS_LAST: Duration = Duration::from_secs(1);
const REFUSAL_LASTS: Duration = Duration::from_secs(10);

pub struct Topics {
    pub admin: Admin,
    known: HashMap<String, (Topic, Instant)>,
}

enum Topic {
    Usable {
        partitions: i32,
        limits: KafkaLimits,
    },
    Unusable(Error),
    /// It exists, and Kafka has refused a record for want of the Write right.
    Forbidden,
}

/// What to do with a record.
pub enum Advice {
    Send,
    /// It may be refused. The topic takes no batch above `max_bytes`.
    SendAlone {
        max_bytes: Option<usize>,
    },
    Refuse(Error),
}

impl Topics {
    pub fn new(kafka: &KafkaConfig) -> Result<Self> {
        Ok(Self { admin: Admin::new(kafka, false)?, known: HashMap::new() })
    }

    /// Forgets the usable topics, which may have been changed or deleted.
    pub fn forget(&mut self) {
        self.known.retain(|_, (topic, _)| !matches!(topic, Topic::Usable { .. }));
    }

    /// Judges a record. At a topic's first use it looks the topic up, and creates it if need be.
    pub fn advise(
        &mut self,
        kafka: &KafkaConfig,
        name: &str,
        shape: Shape,
        partition: Option<i32>,
    ) -> Result<Advice> {
        if let Some((topic, read_at)) = self.known.get(name) {
            let lasts = if matches!(topic, Topic::Usable { .. }) { LIMITS_LAST } else { REFUSAL_LASTS };
            match topic.advise(name, shape, partition) {
                Advice::Refuse(_) if read_at.elapsed() > lasts => {}
                advice => return Ok(advice),
            }
        }
        let was_forbidden = matches!(self.known.get(name), Some((Topic::Forbidden, _)));
        let topic = if was_forbidden && !rehearsal::forbidden_among(kafka, &[name])?.is_empty() {
            Topic::Forbidden
        } else {
            self.look_up(kafka, name)?
        };
        let advice = topic.advise(name, shape, partition);
        self.known.insert(name.to_owned(), (topic, Instant::now()));
        Ok(advice)
    }

    pub fn note_taken(&mut self, name: &str, shape: Shape) {
        if let Some((Topic::Usable { limits, .. }, _)) = self.known.get_mut(name) {
            limits.note_taken(shape);
        }
    }

    pub fn note_forbidden(&mut self, name: &str) {
        self.known.insert(name.to_owned(), (Topic::Forbidden, Instant::now()));
    }

    fn look_up(&self, kafka: &KafkaConfig, name: &str) -> Result<Topic> {
        if let Some(refusal) = reasons::bad_name(name) {
            return Ok(Topic::Unusable(refusal));
        }
        let exists = match kafka
            .topic_spec(name)
            .map(|spec| Ok((spec, self.admin.create(name, spec)?)))
            .transpose()?
        {
            Some((_, None | Some(Code::TopicAlreadyExists))) => true,
            // Without the right to create topics it may exist all the same.
            None | Some((_, Some(Code::TopicAuthorizationFailed | Code::ClusterAuthorizationFailed))) => {
                false
            }
            Some((_, Some(Code::InvalidTopic))) => {
                let is_twin =
                    |other: &&String| *other != name && other.replace('.', "_") == name.replace('.', "_");
                let twin = self.known.keys().find(is_twin).map(String::as_str);
                return Ok(Topic::Unusable(reasons::collision(name, twin)));
            }
            // A policy may go by the name. Any other objection is to the settings or the cluster, not to the record.
            Some((spec, Some(code @ Code::PolicyViolation))) => {
                return Ok(Topic::Unusable(reasons::not_created(name, spec, code)));
            }
            Some((spec, Some(code))) => return Err(reasons::not_created(name, spec, code)),
        };
        let deadline = Instant::now() + if exists { REQUEST_TIMEOUT } else { FIRST_USE_TIME };
        let mut delays = Backoff::new(Duration::from_millis(5), 1.5, Duration::from_millis(250));
        loop {
            match self.admin.partitions(name)? {
                Ok(partitions) => {
                    let limits = KafkaLimits::new(&self.admin.properties(name)?, kafka.is_compressed());
                    return Ok(Topic::Usable { partitions, limits });
                }
                Err(Code::TopicAuthorizationFailed) => return Ok(Topic::Unusable(reasons::forbidden(name))),
                Err(Code::InvalidTopic) => return Ok(Topic::Unusable(reasons::collision(name, None))),
                Err(_) if Instant::now() < deadline => thread::sleep(delays.next_delay()),
                Err(Code::UnknownTopicOrPartition) if !exists => {
                    return Ok(Topic::Unusable(reasons::missing(name)));
                }
                Err(code) => {
                    return Err(client::failure(&format!("look up the topic {name}"), code, Some(code)));
                }
            }
        }
    }
}

impl Topic {
    fn advise(&self, name: &str, shape: Shape, partition: Option<i32>) -> Advice {
        let (partitions, limits) = match self {
            Self::Usable { partitions, limits } => (*partitions, limits),
            Self::Unusable(refusal) => return Advice::Refuse(refusal.clone()),
            Self::Forbidden => return Advice::Refuse(reasons::forbidden(name)),
        };
        // -1 leaves the choice to the partitioner.
        if let Some(partition) = partition.filter(|partition| !(-1..partitions).contains(partition)) {
            return Advice::Refuse(reasons::no_partition(partition, partitions));
        }
        let alone = Advice::SendAlone { max_bytes: limits.max_bytes };
        match limits.outlook(shape) {
            Outlook::Taken => Advice::Send,
            Outlook::Doubtful => alone,
            Outlook::Refused(code) => {
                reasons::of_record(code, name, shape.bytes).map_or(alone, Advice::Refuse)
            }
        }
    }
}
