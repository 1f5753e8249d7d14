//! The byte stream to the server: TCP, TLS or a Unix socket.

mod tls;

use std::io::{self, ErrorKind, Read, Write};
use std::time::Duration;

use bytes::BytesMut;
use openssl::hash::MessageDigest;
use openssl::nid::Nid;
use openssl::ssl::SslStream;
use postgres_protocol::message::frontend;
use socket2::{Domain, SockAddr, Socket, TcpKeepalive, Type};

pub use self::tls::late_refusal;
use super::database::{Database, Host, Place, SslMode};
use super::gathering;
use crate::error::{Error, Result};

const DEAD_PEER_TIMEOUT: Duration = Duration::from_secs(60);

pub enum Transport {
    Plain(Socket),
    Tls(SslStream<Socket>),
}

impl Transport {
    /// With `tls`, asks for TLS, and goes on without it only if the server has none and the mode allows that.
    pub fn start(database: &Database, host: &Host, mut socket: Socket, tls: bool) -> Result<Self> {
        if !tls {
            return Ok(Self::Plain(socket));
        }
        let (mut request, mut answer) = (BytesMut::new(), [0]);
        frontend::ssl_request(&mut request);
        let asked = socket.write_all(&request).and_then(|()| socket.read_exact(&mut answer));
        asked.map_err(|cause| unreachable(host, cause))?;
        let security = &database.security;
        match &answer {
            b"S" => tls::handshake(database, host, socket).map(Self::Tls),
            b"N" if security.ssl_mode < SslMode::Require => Ok(Self::Plain(socket)),
            b"N" => Err(Error::fatal(format!(
                "the server does not offer TLS, which {} demands",
                security.ssl_mode_label
            ))),
            b"E" => Err(unreachable(host, io::Error::other("it cannot take a connection now"))),
            _ => Err(not_postgres(database, host)),
        }
    }

    pub fn socket(&self) -> &Socket {
        match self {
            Self::Plain(socket) => socket,
            Self::Tls(stream) => stream.get_ref(),
        }
    }

    pub fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self {
            Self::Plain(socket) => socket.read(buffer),
            Self::Tls(stream) => stream.read(buffer),
        }
    }

    pub fn write_all(&mut self, bytes: &[u8]) -> io::Result<()> {
        match self {
            Self::Plain(socket) => socket.write_all(bytes),
            Self::Tls(stream) => stream.write_all(bytes),
        }
    }

    /// The `tls-server-end-point` channel binding of RFC 5929.
    pub fn channel_binding(&self) -> Option<Vec<u8>> {
        let Self::Tls(stream) = self else { return None };
        let certificate = stream.ssl().peer_certificate()?;
        let digest = match certificate.signature_algorithm().object().nid().signature_algorithms()?.digest {
            Nid::MD5 | Nid::SHA1 => MessageDigest::sha256(),
            other => MessageDigest::from_nid(other)?,
        };
        certificate.digest(digest).ok().map(|hash| hash.to_vec())
    }
}

/// Opens the socket, whose reads then wait as long as connecting may.
pub fn connect(database: &Database, place: &Place) -> Result<Socket> {
    let timeout = database.connect_timeout;
    let socket = match place.address {
        Some(address) => open_tcp(address.into(), timeout, gathering::has_small_window(database, place)),
        None => open_unix(&place.host),
    };
    socket.and_then(|socket| socket.set_read_timeout(Some(timeout)).map(|()| socket)).map_err(|cause| {
        // A path that is too long, or a folder that is closed to this user.
        let is_lasting = matches!(cause.kind(), ErrorKind::InvalidInput | ErrorKind::PermissionDenied);
        let mut error = unreachable(&place.host, cause);
        error.transient = place.address.is_some() || !is_lasting;
        error
    })
}

pub fn unreachable(host: &Host, cause: io::Error) -> Error {
    let cause = if cause.kind() == ErrorKind::WouldBlock { ErrorKind::TimedOut.into() } else { cause };
    Error::transient(format!("cannot connect to PostgreSQL at {host}: {cause}"))
}

pub fn not_postgres(database: &Database, host: &Host) -> Error {
    Error::fatal(format!("what answers at {host} is not PostgreSQL"))
        .hint(format!("Check {0}hostname and {0}port.", database.prefix))
}

fn open_unix(host: &Host) -> io::Result<Socket> {
    let socket = Socket::new(Domain::UNIX, Type::STREAM, None)?;
    socket.connect(&SockAddr::unix(host.to_string())?).map(|()| socket)
}

fn open_tcp(address: SockAddr, timeout: Duration, has_small_window: bool) -> io::Result<Socket> {
    let socket = Socket::new(address.domain(), Type::STREAM, None)?;
    if has_small_window {
        // Before connecting: the server sizes its packets by the largest window that it has seen.
        socket.set_recv_buffer_size(gathering::SMALL_BUFFER)?;
    }
    socket.connect_timeout(&address, timeout)?;
    socket.set_tcp_nodelay(true)?;
    // A server that is busy decoding may be silent for long, so only TCP can tell that it is gone.
    let probe = DEAD_PEER_TIMEOUT / 4;
    socket.set_tcp_keepalive(&TcpKeepalive::new().with_time(probe).with_interval(probe))?;
    #[cfg(target_os = "linux")]
    socket.set_tcp_user_timeout(Some(DEAD_PEER_TIMEOUT))?;
    Ok(socket)
}
