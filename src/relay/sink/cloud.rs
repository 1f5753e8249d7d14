//! What the clouds' clients need of the relay: a runtime for their futures, and their errors put into words.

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
