//! Gathers libpq's connection parameters: from the settings, a URI, a service file and the environment, in that order.

use std::collections::HashMap;
use std::env;

use wal2cdc_core::options::syntax;

use super::uri;
use crate::error::{Error, Result};
use crate::settings::{ConfigProvider, Document};

pub const SOURCE: &str = "database.";
/// Debezium's other way to give a property to its JDBC driver.
const DRIVER: &str = "driver.";

/// Each parameter's keyword, its setting and its environment variable.
const PARAMETERS: [(&str, &str, &str); 28] = [
    ("host", "database.hostname", "PGHOST"),
    ("port", "database.port", "PGPORT"),
    ("user", "database.user", "PGUSER"),
    ("password", "database.password", "PGPASSWORD"),
    ("dbname", "database.dbname", "PGDATABASE"),
    ("hostaddr", "database.hostaddr", "PGHOSTADDR"),
    ("passfile", "database.passfile", "PGPASSFILE"),
    ("service", "database.service", "PGSERVICE"),
    ("options", "database.options", "PGOPTIONS"),
    ("connect_timeout", "database.connect.timeout", "PGCONNECT_TIMEOUT"),
    ("target_session_attrs", "database.target.session.attrs", "PGTARGETSESSIONATTRS"),
    ("targetServerType", "database.targetservertype", ""),
    ("channel_binding", "database.channel.binding", "PGCHANNELBINDING"),
    ("require_auth", "database.require.auth", "PGREQUIREAUTH"),
    ("requirepeer", "database.requirepeer", "PGREQUIREPEER"),
    ("gssencmode", "database.gssencmode", "PGGSSENCMODE"),
    ("sslmode", "database.sslmode", "PGSSLMODE"),
    ("sslrootcert", "database.sslrootcert", "PGSSLROOTCERT"),
    ("sslcert", "database.sslcert", "PGSSLCERT"),
    ("sslkey", "database.sslkey", "PGSSLKEY"),
    ("sslpassword", "database.sslpassword", ""),
    ("sslcertmode", "database.sslcertmode", "PGSSLCERTMODE"),
    ("sslcrl", "database.sslcrl", "PGSSLCRL"),
    ("sslcrldir", "database.sslcrldir", "PGSSLCRLDIR"),
    ("sslsni", "database.sslsni", "PGSSLSNI"),
    ("sslnegotiation", "database.sslnegotiation", "PGSSLNEGOTIATION"),
    ("ssl_min_protocol_version", "database.ssl.min.protocol.version", "PGSSLMINPROTOCOLVERSION"),
    ("ssl_max_protocol_version", "database.ssl.max.protocol.version", "PGSSLMAXPROTOCOLVERSION"),
];
/// The first of those have settings of Debezium's own, and are not taken from `driver.*`.
const CONNECTORS_OWN: usize = 5;
/// The starts of the keywords in a URI or a service file that the relay decides for itself.
const WITHOUT_EFFECT: [&str; 9] = [
    "applicationname",
    "fallbackapplicationname",
    "clientencoding",
    "keepalives",
    "tcp",
    "loadbalancehosts",
    "sslcompression",
    "krbsrvname",
    "replication",
];

#[derive(Clone, Copy, PartialEq)]
pub enum ParameterOrigin {
    /// A setting, or the URI in one.
    Configuration,
    /// The environment or a service file, which other programs share.
    Surroundings,
}

/// One parameter's value.
#[derive(Clone)]
pub struct Given {
    pub text: String,
    /// What a message calls it.
    pub label: String,
    pub origin: ParameterOrigin,
    /// The text with its references, if they can be looked up again. For a part of a URI, the whole URI.
    pub written: Option<String>,
    pub is_in_uri: bool,
}

impl Given {
    pub fn refuse(&self, complaint: &str) -> Error {
        Error::fatal(format!("{} {complaint}", self.label))
    }

    pub fn keyword<T: Copy>(&self, choices: &[(&str, T)]) -> Result<T> {
        let words: Vec<_> = choices.iter().map(|(word, _)| *word).collect();
        let index = syntax::find_keyword(words.iter().copied(), &self.text).ok_or_else(|| {
            self.refuse(&format!("cannot be \"{}\"", self.text))
                .hint(format!("Use one of: {}.", words.join(", ")))
        })?;
        Ok(choices[index].1)
    }
}

pub struct Parameters {
    pub prefix: &'static str,
    pub home: Option<String>,
    values: HashMap<&'static str, Given>,
}

impl Parameters {
    pub fn take(
        prefix: &'static str,
        document: &mut Document,
        provider: &dyn ConfigProvider,
    ) -> Result<Self> {
        let of_account = || env::home_dir().and_then(|home| home.into_os_string().into_string().ok());
        let home = provider.variable("HOME").filter(|home| !home.is_empty()).or_else(of_account);
        let mut parameters = Self { prefix, home, values: HashMap::new() };
        parameters.take_settings(document)?;
        parameters.expand_uri()?;
        let variable =
            |name: &str| provider.variable(name).filter(|text| prefix == SOURCE && !text.is_empty());
        let service = parameters.get("service").map(|given| given.text.clone());
        if let Some(service) = service.or_else(|| variable("PGSERVICE")) {
            parameters.read_service(&service, provider)?;
        }
        for (keyword, _, name) in PARAMETERS.iter().filter(|(.., name)| !name.is_empty()) {
            if let Some(text) = variable(name) {
                let written = provider.is_system().then(|| format!("${{env:{name}}}"));
                parameters.fall_back(keyword, text, format!("the environment variable {name}"), written);
            }
        }
        if variable("PGREQUIRESSL").is_some_and(|text| text.starts_with('1')) {
            parameters.fall_back("sslmode", "require".into(), "PGREQUIRESSL".into(), None);
        }
        match parameters.values.values().find(|given| given.text.contains('\0')) {
            Some(given) => Err(given.refuse("holds a zero byte")),
            None => Ok(parameters),
        }
    }

    pub fn get(&self, keyword: &str) -> Option<&Given> {
        self.values.get(keyword)
    }

    pub fn keyword<T: Copy>(&self, keyword: &str, choices: &[(&str, T)]) -> Result<Option<T>> {
        self.get(keyword).map(|given| given.keyword(choices)).transpose()
    }

    /// Gives a parameter that must be there. The error suggests a setting whose name is close.
    pub fn required(&self, keyword: &str, document: &Document) -> Result<&Given> {
        self.get(keyword).ok_or_else(|| {
            let name = format!("{}{}", self.prefix, if keyword == "host" { "hostname" } else { keyword });
            let missing = Error::fatal(format!("\"{name}\" is missing"));
            let short = document.settings.iter().filter(|setting| setting.name.len() < 64);
            match short.map(|setting| (strsim::damerau_levenshtein(&setting.name, &name), &setting.key)).min()
            {
                Some((..=4, key)) => missing.hint(format!("Is \"{key}\" meant to be it?")),
                _ => missing,
            }
        })
    }

    fn take_settings(&mut self, document: &mut Document) -> Result<()> {
        let prefix = self.prefix;
        if prefix == SOURCE {
            document.known_names.extend(PARAMETERS.map(|(_, setting, _)| setting));
        }
        let keyword_of = |name: &str| {
            let of_driver =
                || name.strip_prefix(DRIVER).filter(|_| prefix == SOURCE).map(|rest| (rest, CONNECTORS_OWN));
            let (rest, first) = name.strip_prefix(prefix).map(|rest| (rest, 0)).or_else(of_driver)?;
            let rest = letters(rest);
            let found =
                PARAMETERS[first..].iter().find(|(_, setting, _)| letters(&setting[SOURCE.len()..]) == rest);
            found.map(|(keyword, ..)| *keyword)
        };
        for setting in std::mem::take(&mut document.settings) {
            let Some(keyword) = keyword_of(&setting.name) else {
                document.settings.push(setting);
                continue;
            };
            let text = setting.text()?;
            let text = if keyword.ends_with("password") { text } else { text.trim().to_owned() };
            let (label, written) = (format!("\"{}\"", setting.key), setting.written);
            self.set(
                keyword,
                Given { text, label, origin: ParameterOrigin::Configuration, written, is_in_uri: false },
            )?;
        }
        Ok(())
    }

    fn expand_uri(&mut self) -> Result<()> {
        let Some(whole) = self.get("host").filter(|host| uri::is_uri(&host.text)).cloned() else {
            return Ok(());
        };
        self.values.remove("host");
        let refuse = |cause: &str| {
            let form = "Write postgresql://user:password@host:port/database?sslmode=require, and encode special \
                        characters, such as %40 for @ and %2F for /.";
            whole.refuse(&format!("is a URI {cause}")).hint(form)
        };
        for (name, text) in uri::parse(&whole.text).map_err(refuse)? {
            let unknown = |()| refuse(&format!("with the unknown parameter \"{name}\""));
            if let Some(keyword) = find_keyword(&name).map_err(unknown)? {
                let label = format!("the {keyword} in {}", whole.label);
                self.set(keyword, Given { text, label, is_in_uri: true, ..whole.clone() })?;
            }
        }
        Ok(())
    }

    /// Reads a service's section from the user's file, or else from the system's.
    fn read_service(&mut self, service: &str, provider: &dyn ConfigProvider) -> Result<()> {
        let in_home = || self.home.as_ref().map(|home| format!("{home}/.pg_service.conf"));
        let folder = provider.variable("PGSYSCONFDIR").unwrap_or("/etc/postgresql-common".into());
        let paths = [provider.variable("PGSERVICEFILE").or_else(in_home), Some(folder + "/pg_service.conf")];
        let heading = format!("[{service}]");
        for path in paths.into_iter().flatten() {
            let Ok(content) = provider.file(&path) else { continue };
            let mut lines =
                content.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#'));
            if !lines.any(|line| line.starts_with(&heading)) {
                continue;
            }
            for line in lines.take_while(|line| !line.starts_with('[')) {
                let unknown =
                    || Error::fatal(format!("{heading} in {path} has a line that the relay does not know"));
                let (name, text) = line.split_once('=').ok_or_else(unknown)?;
                if let Some(keyword) = find_keyword(name).map_err(|()| unknown())? {
                    self.fall_back(keyword, text.to_owned(), format!("the {keyword} in {path}"), None);
                }
            }
            return Ok(());
        }
        Err(Error::fatal(format!("no service file defines the service \"{service}\""))
            .hint(format!("Check PGSERVICE or {}service, and PGSERVICEFILE.", self.prefix)))
    }

    fn set(&mut self, keyword: &'static str, given: Given) -> Result<()> {
        match self.values.get(keyword) {
            _ if given.text.is_empty() => Ok(()),
            Some(other) if other.text != given.text => {
                Err(given.refuse(&format!("and {} differ", other.label)).hint("Remove one of them."))
            }
            _ => {
                self.values.insert(keyword, given);
                Ok(())
            }
        }
    }

    /// Fills in a parameter that the configuration leaves out. A port or an address belongs to a host from there too.
    fn fall_back(&mut self, keyword: &'static str, text: String, label: String, written: Option<String>) {
        let has_own_host = self.get("host").is_some_and(|host| host.origin == ParameterOrigin::Configuration);
        let is_for_another_host = has_own_host && matches!(keyword, "port" | "hostaddr");
        if !text.is_empty() && !is_for_another_host {
            let given =
                Given { text, label, origin: ParameterOrigin::Surroundings, written, is_in_uri: false };
            self.values.entry(keyword).or_insert(given);
        }
    }
}

/// Finds a keyword as libpq or JDBC spells it. `None` for one without effect, and an error for an unknown one.
fn find_keyword(name: &str) -> std::result::Result<Option<&'static str>, ()> {
    let name = letters(name);
    match PARAMETERS.iter().find(|(keyword, ..)| letters(keyword) == name) {
        Some((keyword, ..)) => Ok(Some(keyword)),
        None if WITHOUT_EFFECT.iter().any(|start| name.starts_with(start)) => Ok(None),
        None => Err(()),
    }
}

/// Reduces a name so that `channel_binding` and `channelBinding` are one.
fn letters(name: &str) -> String {
    name.trim().replace(['.', '_', '-'], "").to_ascii_lowercase()
}
