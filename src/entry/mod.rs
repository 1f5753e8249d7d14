//! What PostgreSQL calls: the library's start, the output plugin, the workers, and SQL functions. Each takes its
//! arguments apart, and leaves the work to `plugin`, `api` or `logs`.

mod arguments;
mod feeds;
mod first_loads;
mod health;
#[allow(unsafe_code)]
mod init;
mod logs;
mod options;
mod output_plugin;
mod populate;
mod release_0_1;
mod renames;
mod workers;
