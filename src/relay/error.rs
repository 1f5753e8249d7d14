//! The relay's one error type. What matters to callers is whether trying again can help.

use std::fmt;

pub type Result<T> = std::result::Result<T, Error>;

/// The SQLSTATE of a lock that could not be had in time.
pub(crate) const LOCK_NOT_AVAILABLE: &str = "55P03";
pub(crate) const INSUFFICIENT_PRIVILEGE: &str = "42501";
/// The hint of a destination that is away.
pub(crate) const WAITING: &str = "Nothing is lost. A running relay waits for it.";

/// A failure, with words for the operator.
#[derive(Clone, Debug)]
pub struct Error {
    pub message: String,
    /// What to do about it.
    pub hint: Option<String>,
    /// Set when PostgreSQL raised the error.
    pub sqlstate: Option<String>,
    /// Whether trying again can help.
    pub transient: bool,
    /// How long the destination has asked to be left alone.
    pub(crate) retry_after_ms: u32,
    /// Set when a sink will never take a record.
    pub refused: Option<Refused>,
    /// What else PostgreSQL said of it.
    pub fields: Option<Box<ServerFields>>,
}

/// The fields of PostgreSQL's error that name its subject.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ServerFields {
    pub context: Option<String>,
    pub column: Option<String>,
    pub constraint: Option<String>,
    pub schema: Option<String>,
    pub table: Option<String>,
    pub domain: Option<String>,
}

/// Which record a sink will never take, and what has become of the others.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Refused {
    /// The one at this index of the call. The sink has taken those before it and none after it, and can go on.
    Record(usize),
    /// The one at this index of the call, which has cost the sink all records since the stored position. They are
    /// sent again, without this one.
    RolledBack(usize),
    /// One since the stored position. They are sent again with a flush after each, until it is found.
    Unknown,
    /// The one at this index of the call, until a person mends the cause. It becomes no dead letter and is not skipped:
    /// the relay commits the records before it, and stops.
    Blocked(usize),
    /// Records of earlier calls, which [`Sink::take_refused`](crate::Sink::take_refused) gives. The sink has taken none
    /// of this call's, and the call is made again.
    Earlier,
}

impl Error {
    /// Makes an error that needs a person: the relay stops.
    pub fn fatal(message: impl Into<String>) -> Self {
        Self {
            message: message.into(),
            hint: None,
            sqlstate: None,
            transient: false,
            retry_after_ms: 0,
            refused: None,
            fields: None,
        }
    }

    /// Makes an error that may pass by itself: the relay reconnects and resumes from the stored position.
    pub fn transient(message: impl Into<String>) -> Self {
        Self { transient: true, ..Self::fatal(message) }
    }

    /// Makes this a sink's lasting refusal of a record, with the message as the reason.
    ///
    /// The record becomes a dead letter if the settings give a place for those. Otherwise the relay commits the records
    /// before it and stops, and prints the command that skips it.
    pub fn refusing(self, which: Refused) -> Self {
        Self { transient: false, refused: Some(which), ..self }
    }

    /// Adds advice, in whole sentences.
    pub fn hint(self, hint: impl Into<String>) -> Self {
        Self { hint: Some(hint.into()), ..self }
    }

    pub fn has_sqlstate(&self, code: &str) -> bool {
        self.sqlstate.as_deref() == Some(code)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)?;
        self.hint.iter().try_for_each(|hint| write!(f, "\nhint: {hint}"))
    }
}

impl std::error::Error for Error {}
