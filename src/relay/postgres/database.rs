//! Where PostgreSQL is, and how to log in.

mod hosts;
mod parameters;
mod password;
mod security;
#[cfg(test)]
mod tests;
mod uri;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::Duration;

pub use self::hosts::{Host, Place, Target};
use self::parameters::{ParameterOrigin, Parameters};
pub use self::password::Password;
pub use self::security::{ChannelBinding, Security, SslMode, TlsFile};
use crate::error::Result;
use crate::settings::{ConfigProvider, Document};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// The `database.*` settings. Has no `Debug`, so that the passwords cannot reach a log.
#[derive(Clone)]
pub struct Database {
    pub user: String,
    pub name: String,
    pub(super) hosts: Vec<Host>,
    pub(super) target: Target,
    pub(super) password: Password,
    pub(super) security: Security,
    pub(super) connect_timeout: Duration,
    /// Command-line options for the server process.
    pub(super) options: Option<String>,
    /// The start of the settings' names, for messages.
    pub(super) prefix: &'static str,
    /// Set only for the connection of a stream that has a message for each change, as pgoutput's does.
    pub has_small_messages: bool,
    session: Arc<Mutex<SessionPlace>>,
}

/// The server of the latest session, which all clones of a `Database` connect to.
#[derive(Default)]
struct SessionPlace {
    place: Option<Place>,
    lease: Weak<()>,
}

/// Keeps new replication connections, too, on the session's server.
pub type Lease = Arc<()>;

impl Database {
    /// Takes the source's settings. libpq's environment variables stand in for those that are not given.
    pub(crate) fn take(document: &mut Document, provider: &dyn ConfigProvider) -> Result<Self> {
        Self::take_under(parameters::SOURCE, document, provider)
    }

    /// Takes the settings under a prefix, such as `sink.postgres.`. The environment speaks of the source alone.
    pub(crate) fn take_under(
        prefix: &'static str,
        document: &mut Document,
        provider: &dyn ConfigProvider,
    ) -> Result<Self> {
        let parameters = Parameters::take(prefix, document, provider)?;
        let hosts = parameters.required("host", document).and_then(|host| hosts::read(host, &parameters))?;
        let user = parameters.required("user", document)?.text.clone();
        let name = parameters.required("dbname", document)?;
        if uri::is_uri(&name.text) {
            let hint = format!("Give the URI as {prefix}hostname.");
            return Err(name.refuse("must be a database's name").hint(hint));
        }
        let seconds = |given: &parameters::Given| {
            given.text.parse::<i32>().map_err(|_| given.refuse("must be a whole number of seconds"))
        };
        let timeout = parameters.get("connect_timeout").map(seconds).transpose()?.filter(|limit| *limit > 0);
        Ok(Self {
            user,
            has_small_messages: false,
            name: name.text.clone(),
            target: Target::read(&parameters)?,
            password: Password::read(&parameters),
            security: Security::read(&parameters, &hosts)?,
            hosts,
            connect_timeout: timeout.map_or(CONNECT_TIMEOUT, |limit| Duration::from_secs(limit as u64)),
            options: parameters.get("options").map(|given| given.text.clone()),
            prefix,
            session: Arc::default(),
        })
    }

    /// Names the session's server, or before the first session every host.
    pub fn address(&self) -> String {
        match &self.session().place {
            Some(place) => place.host.to_string(),
            None => self.hosts.iter().map(Host::to_string).collect::<Vec<_>>().join(", "),
        }
    }

    /// Gives the server of the latest session, with its lease if a connection still holds that.
    pub(super) fn session_place(&self) -> Option<(Place, Option<Lease>)> {
        let session = self.session();
        session.place.clone().map(|place| (place, session.lease.upgrade()))
    }

    /// Whether a later session has gone to another server.
    pub(super) fn has_left(&self, place: &Place) -> bool {
        self.session().place.as_ref().is_some_and(|current| current != place)
    }

    /// Makes `place` the session's server, unless another connection has just chosen a different one.
    pub(super) fn settle(&self, place: &Place) -> Option<Lease> {
        let mut session = self.session();
        if let Some(lease) = session.lease.upgrade() {
            return (session.place.as_ref() == Some(place)).then_some(lease);
        }
        let lease = Lease::default();
        *session = SessionPlace { place: Some(place.clone()), lease: Arc::downgrade(&lease) };
        Some(lease)
    }

    fn session(&self) -> MutexGuard<'_, SessionPlace> {
        self.session.lock().unwrap_or_else(PoisonError::into_inner)
    }

    #[cfg(test)]
    pub(crate) fn given_password(&self) -> Option<String> {
        self.password.given()
    }
}
