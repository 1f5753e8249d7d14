//! A decoding session, in safe Rust: it finds each change's plan and hands both to the encoder.

mod capture;
mod chunks;
mod column_rules;
mod dependencies;
mod feed;
pub mod feed_table;
mod log_capture;
mod log_watch;
mod plans;
mod publications;
mod schema_changes;
mod session;

pub use capture::Capture;
pub use column_rules::RuleCheck;
pub use session::Session;
