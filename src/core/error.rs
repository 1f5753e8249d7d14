//! Errors as users see them, and the lighter faults of single values.

use std::fmt;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The SQLSTATE of an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Code {
    /// 22023
    InvalidOption,
    /// 0A000
    NotSupported,
    /// 55000
    NotInRequiredState,
    /// 22003
    OutOfRange,
    /// 54000
    LimitExceeded,
    /// 53200
    OutOfMemory,
    /// 42501
    InsufficientPrivilege,
    /// 40001
    SerializationFailure,
    /// XX001
    Corrupt,
    /// 53400
    ConfigurationLimit,
    /// 55006
    InUse,
    /// 55P03
    LockTimeout,
    /// 40P01
    Deadlock,
    /// 25001
    ActiveTransaction,
    /// P0002
    NoData,
}

#[derive(Clone, Debug)]
pub struct Report {
    pub code: Code,
    pub message: String,
    pub hint: String,
    /// The errors that this one sums up, if there are several.
    parts: Vec<Error>,
}

/// An error with its SQLSTATE and hint. It is boxed, so that a `Result` on the row path fits a register.
#[derive(Clone, Debug)]
pub struct Error(Box<Report>);

impl Error {
    pub fn new(code: Code, message: impl Into<String>, hint: impl Into<String>) -> Self {
        Self(Box::new(Report { code, message: message.into(), hint: hint.into(), parts: Vec::new() }))
    }

    pub fn option(message: impl Into<String>, hint: impl Into<String>) -> Self {
        Self::new(Code::InvalidOption, message, hint)
    }

    /// Sums refusals up in one error, which has the code of the first. A single one stays as it is.
    pub fn of_all(refusals: impl IntoIterator<Item = Self>) -> Option<Self> {
        let mut parts: Vec<_> = refusals.into_iter().flat_map(|error| error.refusals().to_vec()).collect();
        if parts.len() < 2 {
            return parts.pop();
        }
        let numbered = |text: fn(&Report) -> &str, between| {
            let items = parts.iter().enumerate().map(|(at, part)| format!("({}) {}", at + 1, text(part)));
            items.collect::<Vec<_>>().join(between)
        };
        let message = format!("{} settings are refused: {}", parts.len(), numbered(|it| &it.message, "; "));
        let hint = numbered(|it| &it.hint, " ");
        Some(Self(Box::new(Report { code: parts[0].code, message, hint, parts })))
    }

    /// Lists the errors that [`Error::of_all`] has summed up, or else this one alone.
    pub fn refusals(&self) -> &[Self] {
        if self.parts.is_empty() { std::slice::from_ref(self) } else { &self.parts }
    }
}

impl std::ops::Deref for Error {
    type Target = Report;

    fn deref(&self) -> &Report {
        &self.0
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.message, self.hint)
    }
}

impl std::error::Error for Error {}

/// Why a value could not be written. The encoder knows the column and makes it an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    Malformed,
    TooBig,
    OutOfMemory,
    DecimalRange,
    TimeRange,
    IntervalRange,
}

pub(crate) type Written = std::result::Result<(), Fault>;

impl Fault {
    /// Makes the error for users. `place` names the value, as in `column "a" of table public.t`.
    pub fn at(self, place: &str) -> Error {
        let out_of_range = |option: &str, mode: &str| {
            Error::new(
                Code::OutOfRange,
                format!("{place} has a value that the chosen {option} cannot hold"),
                format!("Pass {option}={mode}, which holds every value."),
            )
        };
        match self {
            Self::Malformed => Error::new(
                Code::Corrupt,
                format!("{place} is not stored as its type requires"),
                "Check the table for corruption. column.exclude.list and table.exclude.list let the slot move on.",
            ),
            Self::TooBig => Error::new(
                Code::LimitExceeded,
                format!("{place} makes the event larger than max.event.bytes"),
                "Pass oversize.handling=placeholder to send the event without its largest values, \
                 or raise max.event.bytes.",
            ),
            Self::OutOfMemory => Error::new(
                Code::OutOfMemory,
                format!("out of memory while writing {place}"),
                "Lower max.event.bytes and pass oversize.handling=placeholder.",
            ),
            Self::DecimalRange => out_of_range("decimal.handling.mode", "string"),
            Self::TimeRange => out_of_range("time.precision.mode", "isostring"),
            Self::IntervalRange => out_of_range("interval.handling.mode", "string"),
        }
    }
}
