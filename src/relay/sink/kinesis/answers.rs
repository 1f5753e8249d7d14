//! Tells what an answer of Kinesis means for a record.

use aws_sdk_kinesis::config::http::HttpResponse;
use aws_sdk_kinesis::error::{ProvideErrorMetadata, SdkError};
use aws_sdk_kinesis::types::PutRecordsResultEntry;

use crate::error::{Error, Refused, Result, WAITING};
use crate::sink::cloud::explain;
use crate::sink::dispatch::{refusal, some_refusal};

/// Parts of the codes of errors that pass by themselves.
const PASSING: [&str; 5] = ["Throttl", "Exceeded", "Expired", "InUse", "Timeout"];

/// Reads one record's result. Kinesis fails a single record only for throttling or a fault of its own.
pub fn outcome(stream: &str, result: Option<&PutRecordsResultEntry>) -> Result<()> {
    let Some(code) = result.map_or(Some("no result"), |result| result.error_code()) else { return Ok(()) };
    Err(Error::transient(format!("the Kinesis stream \"{stream}\" has not taken a record: {code}"))
        .hint(WAITING))
}

/// Reads the error of a whole request.
pub fn failure<E>(stream: &str, error: &SdkError<E, HttpResponse>) -> Error
where
    E: ProvideErrorMetadata + std::error::Error + 'static,
{
    let status = error.raw_response().map(|response| response.status());
    let Some(code) = error.code() else {
        let cause = status
            .map_or_else(|| explain(error), |it| format!("a status {it} comes that is not in its words"));
        return Error::transient(format!("cannot reach Kinesis: {cause}")).hint(format!(
            "{WAITING} If this lasts, check sink.kinesis.endpoint, the region and the credentials."
        ));
    };
    let said = format!(
        "Kinesis answers {code} for the stream \"{stream}\": {}",
        error.message().unwrap_or_default()
    );
    let passes =
        status.is_some_and(|it| it.is_server_error()) || PASSING.iter().any(|word| code.contains(word));
    let hint = match code {
        _ if passes => return Error::transient(said).hint(WAITING),
        "ResourceNotFoundException" => return refusal(said).hint("Create the stream: the relay makes none."),
        "ValidationException" | "InvalidArgumentException" => return some_refusal(said),
        "InvalidSignatureException" => "Check the secret key, the region and this machine's clock.",
        _ if code.starts_with("KMS") => "Check the stream's encryption key, and the right to use it.",
        _ => "Check the credentials, and their right to kinesis:PutRecords.",
    };
    Error::fatal(said).hint(format!("Nothing is lost. {hint}"))
}

/// Whether a [`failure`] says that there is no such stream.
pub fn is_missing(error: &Error) -> bool {
    matches!(error.refused, Some(Refused::Record(_)))
}
