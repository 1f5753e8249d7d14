//! One connection to a broker or a proxy.

use std::fmt::Display;
use std::io::{self, BufReader, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::time::{Duration, Instant};

use openssl::error::ErrorStack;
use openssl::ssl::{SslConnector, SslFiletype, SslMethod, SslVerifyMode};
use openssl::x509::store::X509StoreBuilder;

use super::config::{Auth, PulsarConfig, Tls};
use super::protocol::{Command, Connect, PROTOCOL_VERSION, Pong, read_frame, write_frame};
use crate::error::{Error, Result, WAITING};
use crate::http::{USER_AGENT, is_tls_fault};
use crate::sink::dispatch::refusal;

const TIMEOUT: Duration = Duration::from_secs(30);
/// More than any command for a producer.
const FRAME_BYTES: u32 = 1 << 20;
const DEFAULT_MESSAGE_BYTES: i32 = 5 << 20;

trait Socket: Read + Write + Send {}

impl<T: Read + Write + Send> Socket for T {}

pub struct BrokerConnection {
    socket: BufReader<Box<dyn Socket>>,
    host: String,
    /// The broker's limit for a message with its metadata.
    pub message_bytes: usize,
}

impl BrokerConnection {
    /// Connects to `host` and signs in. With `behind`, that is a proxy, and passes all on to this broker.
    pub fn open(config: &PulsarConfig, host: &str, behind: Option<&str>) -> Result<Self> {
        let socket = connect(host).map_err(|cause| unreachable(host, cause))?;
        let socket: Box<dyn Socket> = match &config.tls {
            Some(tls) => secure(socket, host, tls, &config.auth)?,
            None => Box::new(socket),
        };
        let mut connection = Self { socket: BufReader::new(socket), host: host.into(), message_bytes: 0 };
        let (auth_method_name, auth_data) =
            config.auth.credentials()?.map(|(name, data)| (name.into(), data)).unzip();
        let connect = Connect {
            client_version: Some(USER_AGENT.into()),
            auth_data,
            protocol_version: Some(PROTOCOL_VERSION),
            auth_method_name,
            proxy_to_broker_url: behind.map(Into::into),
        };
        let Command::Connected(connected) = connection.ask(Command::Connect(connect))? else {
            return Err(connection.unexpected());
        };
        connection.message_bytes =
            connected.max_message_size.unwrap_or(DEFAULT_MESSAGE_BYTES).max(0) as usize;
        Ok(connection)
    }

    /// Sends a command and gives the answer. No other answer may be due.
    pub fn ask(&mut self, command: Command) -> Result<Command> {
        self.send(command)?;
        self.receive()
    }

    fn send(&mut self, command: Command) -> Result<()> {
        let mut frame = Vec::new();
        write_frame(&mut frame, command, None);
        self.write(&frame)
    }

    pub fn write(&mut self, frames: &[u8]) -> Result<()> {
        self.socket.get_mut().write_all(frames).map_err(|cause| unreachable(&self.host, cause))
    }

    /// Gives the next answer. It fails for an error, and when the broker closes a producer.
    pub fn receive(&mut self) -> Result<Command> {
        // Pings keep a socket from timing out.
        let started = Instant::now();
        while started.elapsed() < TIMEOUT {
            let frame = self.read().map_err(|cause| match cause.kind() {
                io::ErrorKind::UnexpectedEof => {
                    unreachable(&self.host, "it has hung up, as it also does at a port for TLS")
                }
                io::ErrorKind::WouldBlock => unreachable(&self.host, "it gives no answer"),
                _ => unreachable(&self.host, cause),
            })?;
            match read_frame(&frame).ok_or_else(|| self.unexpected())? {
                None => {}
                Some(Command::Ping(_)) => self.send(Command::Pong(Pong {}))?,
                Some(Command::Failure(failure)) => {
                    return Err(server_error(failure.error(), failure.message()));
                }
                Some(Command::CloseProducer(_)) => return Err(unreachable(&self.host, "a topic has moved")),
                Some(command) => return Ok(command),
            }
        }
        Err(unreachable(&self.host, "it gives no answer"))
    }

    /// Reads a frame. It is empty if the size is beyond belief.
    fn read(&mut self) -> io::Result<Vec<u8>> {
        let mut size = [0; 4];
        self.socket.read_exact(&mut size)?;
        let mut frame =
            vec![0; Some(u32::from_be_bytes(size)).filter(|size| *size <= FRAME_BYTES).unwrap_or(0) as usize];
        self.socket.read_exact(&mut frame).map(|()| frame)
    }

    pub fn unexpected(&self) -> Error {
        Error::fatal(format!("{} does not answer as Pulsar does", self.host))
            .hint("Check the scheme and the port of sink.pulsar.client.serviceUrl.")
    }
}

/// Words a `ServerError`.
pub fn server_error(code: i32, message: &str) -> Error {
    let hint = match code {
        3 | 4 => "Check the credentials, and their right to produce.",
        11 | 17 => {
            let hint =
                "Check the tenant and the namespace. Create the topic, or let the broker create topics.";
            return refusal(format!("Pulsar has no such topic. {message}").trim_end()).hint(hint);
        }
        18 => "The topic has a schema other than the relay's: STRING for text, and none for bytes.",
        10 | 15 | 22 | 25 => "Check the topic's name and its policies.",
        _ => return Error::transient(format!("Pulsar answers: {message}")).hint(WAITING),
    };
    Error::fatal(format!("Pulsar refuses: {message}")).hint(format!("Nothing is lost. {hint}"))
}

fn unreachable(host: &str, cause: impl Display) -> Error {
    let message = format!("cannot reach Pulsar at {host}: {cause}");
    if is_tls_fault(&cause.to_string()) {
        return Error::fatal(message).hint(
            "Check sink.pulsar.client.tlsTrustCertsFilePath, and that the host's name is in the certificate.",
        );
    }
    Error::transient(message).hint(WAITING)
}

fn connect(host: &str) -> io::Result<TcpStream> {
    let mut socket = Err(io::ErrorKind::NotFound.into());
    for address in host.to_socket_addrs()? {
        socket = socket.or_else(|_| TcpStream::connect_timeout(&address, TIMEOUT / 3));
    }
    let socket = socket?;
    socket.set_read_timeout(Some(TIMEOUT))?;
    socket.set_write_timeout(Some(TIMEOUT))?;
    socket.set_nodelay(true).map(|()| socket)
}

fn secure(socket: TcpStream, host: &str, tls: &Tls, auth: &Auth) -> Result<Box<dyn Socket>> {
    let configure = || -> std::result::Result<_, ErrorStack> {
        let mut builder = SslConnector::builder(SslMethod::tls_client())?;
        if let Some(roots) = &tls.roots {
            builder.set_cert_store(X509StoreBuilder::new()?.build());
            builder.set_ca_file(roots)?;
        }
        if let Auth::Certificate { chain, key } = auth {
            builder.set_certificate_chain_file(chain)?;
            builder.set_private_key_file(key, SslFiletype::PEM)?;
        }
        if tls.is_insecure {
            builder.set_verify(SslVerifyMode::NONE);
        }
        Ok(builder.build().configure()?.verify_hostname(tls.checks_host))
    };
    let unusable = |cause| Error::fatal(format!("cannot use the PEM files for Pulsar's TLS: {cause}"));
    let name = host.rsplit_once(':').map_or(host, |(name, _)| name).trim_matches(['[', ']']);
    let secured = configure().map_err(unusable)?.connect(name, socket);
    Ok(Box::new(secured.map_err(|cause| unreachable(host, cause))?))
}
