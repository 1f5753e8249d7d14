//! A backfill without the server: when a table starts over, how fast it may go, and what its markers say.

mod marker;
pub mod pace;
pub mod progress;

pub use marker::{Marker, MarkerEvent, Scope, Status};

pub use crate::transform::Delivery;
