//! Ends the program on SIGTERM and SIGINT: after draining if records are on their way, and otherwise at once.
//!
//! SIGHUP does the same on a terminal, where it says that the terminal has closed. A service logs it and goes on.

use std::io::{self, IsTerminal};
use std::sync::Once;
use std::time::{Duration, Instant};
use std::{process, thread};

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use tracing::{error, info};
use wal2cdc_relay::{Error, Result, StopHandle};

const DRAIN_TIMEOUT: Duration = Duration::from_secs(20);

/// Starts the thread that waits for a signal. A second signal cuts the draining short.
pub fn listen(pipeline: StopHandle) -> Result<()> {
    let mut signals = Signals::new([SIGTERM, SIGINT, SIGHUP])
        .map_err(|cause| Error::fatal(format!("cannot handle signals: {cause}")))?;
    let is_on_terminal = io::stderr().is_terminal();
    thread::spawn(move || {
        while signals.forever().next() == Some(SIGHUP) {
            if is_on_terminal {
                info!("received SIGHUP on a terminal; stopping");
                break;
            }
            info!("received SIGHUP; going on. A changed configuration takes effect at the next start");
        }
        pipeline.stop();
        if !pipeline.must_drain() {
            log_stopped();
            process::exit(0);
        }
        info!("draining");
        let deadline = Instant::now() + DRAIN_TIMEOUT;
        while Instant::now() < deadline && signals.pending().all(|signal| signal == SIGHUP) {
            thread::sleep(Duration::from_millis(50));
        }
        error!("stopped before the sink had taken everything; the rest is sent at the next start");
        process::exit(1);
    });
    Ok(())
}

/// Logs the last line once, whichever thread ends the program.
pub fn log_stopped() {
    static LOGGED: Once = Once::new();
    LOGGED.call_once(|| info!("stopped"));
}
