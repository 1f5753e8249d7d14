//! Chooses the output plugin: `decoding.plugin`.

use tracing::{info, warn};

use super::pgoutput::{self, Pgoutput};
use super::plugin::{self, Wal2cdc};
use super::{OutputPlugin, SourceConfig};
use crate::error::{Error, Result};
use crate::postgres::Server;
use crate::settings::Document;
use crate::stop::StopHandle;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum DecodingPlugin {
    Auto,
    Wal2cdc,
    Pgoutput,
}

impl DecodingPlugin {
    pub(crate) fn take(document: &mut Document) -> Result<Self> {
        let choices = [("auto", Self::Auto), ("wal2cdc", Self::Wal2cdc), ("pgoutput", Self::Pgoutput)];
        Ok(document.keyword("decoding.plugin", &choices)?.unwrap_or(Self::Auto))
    }
}

/// Gives the plugin that is asked for, or else the slot's, or else the best that the server has.
pub(super) fn choose(
    config: &SourceConfig,
    server: &mut Server,
    stop: &StopHandle,
) -> Result<Box<dyn OutputPlugin>> {
    let slot =
        server.slot(&config.slot)?.filter(|slot| slot.database.as_ref() == Some(&config.database.name));
    let slot_plugin = slot.and_then(|slot| slot.plugin);
    let is_ours = match (config.decoding, slot_plugin.as_deref()) {
        (DecodingPlugin::Wal2cdc, _) | (DecodingPlugin::Auto, Some(plugin::NAME)) => true,
        (DecodingPlugin::Pgoutput, _) | (DecodingPlugin::Auto, Some(pgoutput::NAME)) => false,
        (DecodingPlugin::Auto, _) => has_our_plugin(server)?,
    };
    if is_ours {
        let (config, publication) = pgoutput::with_default_publication(config, server)?;
        return Ok(Box::new(Wal2cdc::new(&config, publication, server, stop)?));
    }
    match slot_plugin.filter(|plugin| plugin != pgoutput::NAME) {
        Some(other) => Err(pgoutput::refuse_slot(config, server, &other)),
        None => Ok(Box::new(Pgoutput::new(config, server, stop)?)),
    }
}

/// Whether a new slot is to be wal2cdc's. Logs the answer.
fn has_our_plugin(server: &mut Server) -> Result<bool> {
    let sql = "SELECT EXISTS (SELECT FROM pg_catalog.pg_extension WHERE extname = 'wal2cdc')";
    let has_extension: bool = server.connection.query_one(sql)?.get(0)?;
    let is_loaded = match try_plugin(server)? {
        Trial::Loaded => true,
        Trial::Refused(cause) if has_extension => {
            warn!(
                hint = cause.hint,
                "the extension is there, but its plugin is not loaded: {}", cause.message
            );
            false
        }
        Trial::Refused(_) => false,
        Trial::Impossible => has_extension,
    };
    let plugin = if is_loaded { plugin::NAME } else { pgoutput::NAME };
    info!(plugin, "chose {plugin} as the output plugin for a new slot");
    Ok(is_loaded)
}

/// What came of asking the server to load wal2cdc.
#[derive(Debug)]
pub(super) enum Trial {
    Loaded,
    Refused(Error),
    /// No slot can be made now, with any plugin.
    Impossible,
}

/// Starts to make a temporary slot, which is the only way for a role that is no superuser to load a plugin.
///
/// The server loads it before it waits for the running transactions, and the timeouts cut that wait short.
pub(super) fn try_plugin(server: &mut Server) -> Result<Trial> {
    let outcome = server.connection.execute(
        "SET LOCAL lock_timeout = '20ms'; SET LOCAL statement_timeout = '2s'; \
         SELECT pg_catalog.pg_drop_replication_slot(slot_name) \
         FROM pg_catalog.pg_create_logical_replication_slot( \
           'relay_trial_' || pg_catalog.pg_backend_pid(), 'wal2cdc', true)",
    );
    outcome.map_or_else(judge, |()| Ok(Trial::Loaded))
}

fn judge(error: Error) -> Result<Trial> {
    const TIMEOUTS: [&str; 2] = ["55P03", "57014"];
    if TIMEOUTS.iter().any(|code| error.has_sqlstate(code)) {
        Ok(Trial::Loaded)
    } else if error.transient {
        Err(error)
    } else if error.message.contains(plugin::NAME) {
        // Servers refuse with several codes and in any language, but name the library.
        Ok(Trial::Refused(error))
    } else {
        Ok(Trial::Impossible)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_error_that_names_the_library_is_a_refusal() {
        let judged =
            |code: &str, message| judge(Error { sqlstate: Some(code.into()), ..Error::fatal(message) });
        assert!(matches!(
            judged("58P01", "konnte nicht auf Datei »wal2cdc« zugreifen"),
            Ok(Trial::Refused(_))
        ));
        assert!(matches!(judged("53400", "all replication slots are in use"), Ok(Trial::Impossible)));
        assert!(matches!(judged("55P03", "canceling statement due to lock timeout"), Ok(Trial::Loaded)));
        assert!(judge(Error::transient("lost the connection")).is_err());
    }
}
