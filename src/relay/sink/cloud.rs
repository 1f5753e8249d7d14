//! What the sinks on the clouds' own clients share.

use tokio::runtime::{Builder, Runtime};

use crate::error::{Error, Result};

/// Starts a runtime. Its one thread keeps connections and tokens alive between requests.
pub fn runtime() -> Result<Runtime> {
    let built = Builder::new_multi_thread().worker_threads(1).enable_all().build();
    built.map_err(|cause| Error::fatal(format!("cannot start a thread: {cause}")))
}

/// Words an error with its causes, leaving out those that it quotes already.
pub fn explain(error: &dyn std::error::Error) -> String {
    let causes = std::iter::successors(error.source(), |cause| cause.source()).map(ToString::to_string);
    causes.fold(
        error.to_string(),
        |text, cause| if text.contains(&cause) { text } else { format!("{text}: {cause}") },
    )
}

/// Refuses what is no region's name. That becomes a part of the host that gets the credentials.
pub fn check_region(setting: &str, region: Option<&str>, example: &str) -> Result<()> {
    if region.is_none_or(|region| region.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')) {
        return Ok(());
    }
    Err(Error::fatal(format!("\"{setting}\" is not a region")).hint(format!("Give one such as {example}.")))
}
