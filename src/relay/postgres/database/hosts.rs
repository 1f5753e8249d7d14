//! The list of hosts, and which kind of server is wanted of it.

use std::net::{IpAddr, Ipv6Addr, SocketAddr, ToSocketAddrs};
use std::{fmt, io};

use super::ParameterOrigin;
use super::parameters::{Given, Parameters};
use crate::error::Result;

const DEFAULT_PORT: u16 = 5432;

#[derive(Clone, PartialEq)]
pub struct Host {
    /// A name, an address or a socket folder.
    pub name: String,
    pub port: u16,
    /// libpq's `hostaddr`, which spares looking the name up.
    address: Option<IpAddr>,
}

/// One address of a host.
#[derive(Clone, PartialEq)]
pub struct Place {
    pub host: Host,
    /// `None` for a Unix socket.
    pub address: Option<SocketAddr>,
}

impl Host {
    pub fn is_socket_folder(&self) -> bool {
        self.name.starts_with('/') && self.address.is_none()
    }

    /// Looks the host's addresses up.
    pub fn places(&self) -> io::Result<Vec<Place>> {
        let place = |address| Place { host: self.clone(), address };
        match self.address {
            Some(address) => Ok(vec![place(Some((address, self.port).into()))]),
            None if self.is_socket_folder() => Ok(vec![place(None)]),
            None => Ok((self.name.as_str(), self.port).to_socket_addrs()?.map(Some).map(place).collect()),
        }
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, port, .. } = self;
        match name {
            _ if self.is_socket_folder() => write!(f, "{name}/.s.PGSQL.{port}"),
            _ if name.contains(':') => write!(f, "[{name}]:{port}"),
            _ => write!(f, "{name}:{port}"),
        }
    }
}

/// One host's item of a parameter's list, if it has one.
type Item<'a> = Option<(&'a Given, String)>;

/// Reads a list of hosts. One without a port of its own takes the one port that is given, or its own of a list.
pub fn read(hosts: &Given, parameters: &Parameters) -> Result<Vec<Host>> {
    let names = items(hosts);
    let one_each = |keyword, may_share: bool| match parameters.get(keyword).map(|given| (given, items(given)))
    {
        None => Ok(vec![None; names.len()]),
        Some((given, items)) if items.len() == names.len() || (may_share && items.len() == 1) => {
            let item = |text: &&str| (!text.is_empty()).then(|| (given, text.to_string()));
            Ok(items.iter().cycle().take(names.len()).map(item).collect())
        }
        Some((given, items)) => {
            Err(given.refuse(&format!("has {} items for {} hosts", items.len(), names.len())))
        }
    };
    let (ports, addresses) = (one_each("port", true)?, one_each("hostaddr", false)?);
    let read_one = |((item, port), address): ((&&str, Item), Item)| {
        let (name, own_port) = split_port(item).ok_or_else(|| {
            // The value is left out: what is no host may be a connection string with a password.
            hosts.refuse("is not a host, host:port, a socket folder or a list of them").hint(
                match hosts.origin {
                    ParameterOrigin::Configuration => {
                        "Write it like db1, db1:5433,db2:5433 or postgresql://cdc@db1:5433/shop."
                    }
                    ParameterOrigin::Surroundings => "Write it like db1 or db1,db2.",
                },
            )
        })?;
        let port = port.map(|(given, text)| {
            parse_port(&text).ok_or_else(|| {
                given.refuse(&format!("must be a whole number from 1 to 65535, not \"{text}\""))
            })
        });
        let address =
            address.map(|(given, text)| text.parse().map_err(|_| given.refuse("must be an IP address")));
        let port = own_port.or(port.transpose()?).unwrap_or(DEFAULT_PORT);
        Ok(Host { name: name.to_owned(), port, address: address.transpose()? })
    };
    names.iter().zip(ports).zip(addresses).map(read_one).collect()
}

fn items(given: &Given) -> Vec<&str> {
    given.text.split(',').map(str::trim).collect()
}

fn parse_port(text: &str) -> Option<u16> {
    text.parse().ok().filter(|port| *port > 0)
}

/// Splits `host`, `host:port`, `[address]:port` or a bare IPv6 address. `None` if it is none of them.
fn split_port(item: &str) -> Option<(&str, Option<u16>)> {
    let is_ipv6 =
        |text: &str| text.split('%').next().is_some_and(|address| address.parse::<Ipv6Addr>().is_ok());
    let (name, port) = match item.rsplit_once(':') {
        Some((name, port)) if item.starts_with('/') && parse_port(port).is_some() => (name, parse_port(port)),
        Some((name, port)) if !item.starts_with('/') && !item.ends_with(']') && !is_ipv6(item) => {
            (name, Some(parse_port(port)?))
        }
        _ => (item, None),
    };
    let name = name.strip_prefix('[').and_then(|name| name.strip_suffix(']')).unwrap_or(name);
    let is_name = !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || "._-".contains(c));
    (is_name || is_ipv6(name) || name.starts_with('/')).then_some((name, port))
}

/// libpq's `target_session_attrs`, and the JDBC driver's `targetServerType`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Target {
    Any,
    ReadWrite,
    ReadOnly,
    Primary,
    Standby,
    PreferPrimary,
    PreferStandby,
}

impl Target {
    pub(super) fn read(parameters: &Parameters) -> Result<Self> {
        let of_libpq = [
            ("any", Self::Any),
            ("read-write", Self::ReadWrite),
            ("read-only", Self::ReadOnly),
            ("primary", Self::Primary),
            ("standby", Self::Standby),
            ("prefer-standby", Self::PreferStandby),
        ];
        let of_jdbc = [
            ("any", Self::Any),
            ("primary", Self::Primary),
            ("master", Self::Primary),
            ("secondary", Self::Standby),
            ("slave", Self::Standby),
            ("preferPrimary", Self::PreferPrimary),
            ("preferSecondary", Self::PreferStandby),
            ("preferSlave", Self::PreferStandby),
        ];
        let of_libpq = parameters.keyword("target_session_attrs", &of_libpq)?;
        let Some(server_type) = parameters.get("targetServerType") else {
            return Ok(of_libpq.unwrap_or(Self::Any));
        };
        let target = server_type.keyword(&of_jdbc)?;
        match parameters.get("target_session_attrs") {
            Some(other) if other.origin == ParameterOrigin::Configuration && of_libpq != Some(target) => {
                Err(server_type.refuse(&format!("and {} differ", other.label)).hint("Remove one of them."))
            }
            _ => Ok(target),
        }
    }

    /// Gives what to look for in each pass over the hosts.
    pub fn passes(self) -> Vec<Self> {
        match self {
            Self::PreferPrimary => vec![Self::Primary, Self::Any],
            Self::PreferStandby => vec![Self::Standby, Self::Any],
            other => vec![other],
        }
    }

    /// Says what is wrong with a server, if it is not of the kind wanted.
    pub fn objection(self, is_standby: bool, is_read_only: bool) -> Option<&'static str> {
        match self {
            Self::ReadWrite if is_standby || is_read_only => Some("is read-only"),
            Self::ReadOnly if !is_standby && !is_read_only => Some("is not read-only"),
            Self::Primary if is_standby => Some("is a standby"),
            Self::Standby if !is_standby => Some("is not a standby"),
            _ => None,
        }
    }
}
