//! What a connection demands of the server: TLS, its certificate, and the way of logging in.

use std::path::Path;

use openssl::ssl::SslVersion;
use wal2cdc_core::options::syntax;

use super::parameters::{Given, Parameters};
use super::{Host, ParameterOrigin, password};
use crate::error::Result;

const METHODS: [&str; 7] = ["none", "password", "md5", "scram-sha-256", "gss", "sspi", "oauth"];
const VERSIONS: [(&str, SslVersion); 4] = [
    ("TLSv1", SslVersion::TLS1),
    ("TLSv1.1", SslVersion::TLS1_1),
    ("TLSv1.2", SslVersion::TLS1_2),
    ("TLSv1.3", SslVersion::TLS1_3),
];

/// libpq's `sslmode`, from the weakest to the strictest.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum SslMode {
    Disable,
    Allow,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

/// libpq's `channel_binding`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ChannelBinding {
    Disable,
    Prefer,
    Require,
}

/// A file that is named, or libpq's default for it in `~/.postgresql`.
#[derive(Clone)]
pub struct TlsFile {
    pub path: String,
    /// What a message calls it.
    pub label: String,
    pub is_in_configuration: bool,
}

impl TlsFile {
    /// Whether the file is to be used. Only one that the configuration names must exist.
    pub fn is_wanted(&self) -> bool {
        self.is_in_configuration || Path::new(&self.path).exists()
    }
}

#[derive(Clone)]
pub struct Security {
    pub ssl_mode: SslMode,
    /// What a message calls the mode.
    pub ssl_mode_label: String,
    /// `None` under `sslrootcert=system`, and without a home folder.
    pub roots: Option<TlsFile>,
    /// Whether the system's roots serve where there is no such file.
    pub trusts_system: bool,
    pub revocations: Option<TlsFile>,
    pub revocations_folder: Option<TlsFile>,
    pub certificate: Option<TlsFile>,
    pub key: Option<TlsFile>,
    key_password: Option<Given>,
    pub sends_server_name: bool,
    pub oldest_version: SslVersion,
    pub newest_version: Option<SslVersion>,
    pub channel_binding: ChannelBinding,
    /// The methods that `require_auth` allows.
    pub methods: Vec<&'static str>,
}

impl Security {
    pub(super) fn read(parameters: &Parameters, hosts: &[Host]) -> Result<Self> {
        let system = parameters.get("sslrootcert").filter(|given| given.text == "system");
        let ssl_mode = ssl_mode(parameters, system)?;
        refuse_unsupported(parameters, hosts, ssl_mode)?;
        let named = |keyword| {
            parameters.get(keyword).map(|given| TlsFile {
                path: given.text.clone(),
                label: given.label.clone(),
                is_in_configuration: given.origin == ParameterOrigin::Configuration,
            })
        };
        let in_home = |name: &str| {
            let path = format!("{}/.postgresql/{name}", parameters.home.as_ref()?);
            Some(TlsFile { label: path.clone(), path, is_in_configuration: false })
        };
        let sends_certificate = parameters.keyword("sslcertmode", &[("allow", true), ("disable", false)])?;
        let revocations_folder = named("sslcrldir");
        let usual_revocations =
            in_home("root.crl").filter(|_| revocations_folder.is_none() && system.is_none());
        let bindings = [
            ("disable", ChannelBinding::Disable),
            ("prefer", ChannelBinding::Prefer),
            ("require", ChannelBinding::Require),
        ];
        let mode = parameters.get("sslmode");
        let is_configured = mode.is_some_and(|mode| mode.origin == ParameterOrigin::Configuration);
        Ok(Self {
            ssl_mode,
            ssl_mode_label: mode
                .or(system)
                .map_or(format!("{}sslmode", parameters.prefix), |given| given.label.clone()),
            roots: named("sslrootcert").or_else(|| in_home("root.crt")).filter(|_| system.is_none()),
            // libpq has no such default, but configurations for release 0.1.0 count on it.
            trusts_system: system.is_some() || (is_configured && ssl_mode == SslMode::VerifyFull),
            revocations: named("sslcrl").or(usual_revocations),
            revocations_folder,
            certificate: named("sslcert")
                .or_else(|| in_home("postgresql.crt"))
                .filter(|_| sends_certificate != Some(false)),
            key: named("sslkey").or_else(|| in_home("postgresql.key")),
            key_password: parameters.get("sslpassword").cloned(),
            sends_server_name: parameters.keyword("sslsni", &syntax::BOOLEANS)?.unwrap_or(true),
            oldest_version: parameters
                .keyword("ssl_min_protocol_version", &VERSIONS)?
                .unwrap_or(SslVersion::TLS1_2),
            newest_version: parameters.keyword("ssl_max_protocol_version", &VERSIONS)?,
            channel_binding: parameters
                .keyword("channel_binding", &bindings)?
                .unwrap_or(ChannelBinding::Prefer),
            methods: parameters.get("require_auth").map_or(Ok(METHODS.to_vec()), methods)?,
        })
    }

    pub fn key_password(&self) -> String {
        self.key_password.as_ref().map(|given| password::current(given, "sslpassword")).unwrap_or_default()
    }
}

fn ssl_mode(parameters: &Parameters, system: Option<&Given>) -> Result<SslMode> {
    let modes = [
        ("disable", SslMode::Disable),
        ("allow", SslMode::Allow),
        ("prefer", SslMode::Prefer),
        ("require", SslMode::Require),
        ("verify-ca", SslMode::VerifyCa),
        ("verify-full", SslMode::VerifyFull),
    ];
    match (parameters.keyword("sslmode", &modes)?, system) {
        (None | Some(SslMode::VerifyFull), Some(_)) => Ok(SslMode::VerifyFull),
        (Some(_), Some(system)) => Err(system
            .refuse("is \"system\", which needs the sslmode verify-full")
            .hint("Anyone can get a certificate from the system's authorities. Only its name makes it the server's.")),
        (mode, None) => Ok(mode.unwrap_or(SslMode::Prefer)),
    }
}

/// Refuses the demands that the relay cannot meet, and that it would be unsafe to pass over.
fn refuse_unsupported(parameters: &Parameters, hosts: &[Host], ssl_mode: SslMode) -> Result<()> {
    let refuse = |keyword, complaint: &str, hint: &str| {
        parameters.get(keyword).map_or(Ok(()), |given| Err(given.refuse(complaint).hint(hint)))
    };
    let gss_modes = [("disable", false), ("allow", false), ("prefer", false), ("require", true)];
    if parameters.keyword("gssencmode", &gss_modes)? == Some(true) {
        refuse(
            "gssencmode",
            "demands GSSAPI, which the relay lacks",
            "Use TLS, with the sslmode verify-full.",
        )?;
    }
    if hosts.iter().any(Host::is_socket_folder) {
        let hint = "Remove it, and keep the socket in a folder that only the server's user may write to.";
        refuse("requirepeer", "demands a check of the socket's owner, which the relay lacks", hint)?;
    }
    let is_direct = parameters.keyword("sslnegotiation", &[("postgres", false), ("direct", true)])?;
    if is_direct == Some(true) && ssl_mode < SslMode::Require {
        refuse(
            "sslnegotiation",
            "is \"direct\", which needs TLS",
            "Set the sslmode to require or stricter.",
        )?;
    }
    Ok(())
}

/// Reads `require_auth`: the methods that are allowed, or each with `!` those that are not.
fn methods(given: &Given) -> Result<Vec<&'static str>> {
    let is_negated = given.text.starts_with('!');
    let name = |item: &str| {
        let name = if is_negated { item.trim().strip_prefix('!') } else { Some(item.trim()) };
        METHODS.into_iter().find(|method| Some(*method) == name).ok_or_else(|| {
            let hint = format!("List some of {}, or some of them each after a \"!\".", METHODS.join(", "));
            given.refuse(&format!("cannot hold \"{item}\"")).hint(hint)
        })
    };
    let listed = given.text.split(',').map(name).collect::<Result<Vec<_>>>()?;
    Ok(METHODS.into_iter().filter(|method| listed.contains(method) != is_negated).collect())
}
