//! The entry points of the background workers.

use crate::api::decoder;
use crate::logs;
use crate::pg::worker::worker_main;

worker_main!(launcher);
fn launcher(_: u64) {
    logs::launcher::run();
}

worker_main!(log_worker);
fn log_worker(argument: u64) {
    logs::worker::run(argument);
}

worker_main!(decoder);
fn decoder(segment: u64) {
    decoder::serve(segment);
}
