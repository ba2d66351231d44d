//! Opens a replication connection, which the usual driver cannot do, and exchanges its messages.

use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use fallible_iterator::FallibleIterator;
use postgres_protocol::authentication::md5_hash;
use postgres_protocol::authentication::sasl::{ChannelBinding, SCRAM_SHA_256, ScramSha256};
use postgres_protocol::message::backend::{ErrorFields, Header, Message};
use postgres_protocol::message::frontend;
use sqlx::postgres::{PgConnectOptions, PgSslMode};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpStream, UnixStream};
use tokio_native_tls::native_tls::{self, Certificate, Identity};

use crate::connector::{Error, Fault, Result};
use crate::sql::ConnectionPurpose;
use crate::sql::connection::deadline::within;
use crate::sql::connection::tls::{self, TlsFiles};
use crate::sql::databases::postgres::capture::identity;
use crate::sql::databases::postgres::driver::server_error;
use crate::sql::databases::postgres::endpoint::PostgresEndpoint;

const READ_BYTES: usize = 128 << 10;
const MAX_COMMAND_TIME: Duration = Duration::from_secs(60);
const COPY_BOTH_RESPONSE: u8 = b'W';

trait Socket: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Socket for T {}

/// A connection on which the server streams its log.
pub struct ReplicationConnection {
    socket: Box<dyn Socket>,
    received: BytesMut,
}

fn link_failure(error: impl std::fmt::Display) -> Error {
    Fault::Unavailable.error(format!("the replication connection failed: {error}"))
}

impl ReplicationConnection {
    /// Logs in to the primary, and fails unless that has the identity `server`. `parameters` are the session's settings.
    pub async fn open(endpoint: &PostgresEndpoint, server: &str, parameters: &[(&str, &str)]) -> Result<Self> {
        let (_, options) = endpoint.choose_host(ConnectionPurpose::Capture).await?;
        let socket = open_socket(&options, &endpoint.tls_files).await?;
        let (mut connection, user) = (Self { socket, received: BytesMut::new() }, options.get_username());
        let login = [("user", user), ("database", options.get_database().unwrap_or(user)), ("replication", "database")];
        connection.send(|out| frontend::startup_message(login.iter().chain(parameters).copied(), out)).await?;
        connection.log_in(user, endpoint.url.password.as_deref().unwrap_or_default().as_bytes()).await?;
        if connection.ask(identity::OF_SERVER).await? != server {
            return Err(link_failure("it has reached another server than the source's session"));
        }
        Ok(connection)
    }

    /// Runs one command of the replication protocol on a connection of its own, and returns the last value of its result.
    pub async fn ask_once(endpoint: &PostgresEndpoint, server: &str, command: &str) -> Result<String> {
        let run = async {
            let mut connection = Self::open(endpoint, server, &[]).await?;
            let answer = connection.ask(command).await?;
            // Without a goodbye, the server would log a lost connection.
            let goodbye = |out: &mut BytesMut| {
                frontend::terminate(out);
                Ok(())
            };
            connection.send(goodbye).await?;
            // The server may have no sender to spare for the next connection until it has closed this one.
            while connection.receive().await.is_ok() {}
            Ok(answer)
        };
        within(MAX_COMMAND_TIME, run).await
    }

    async fn log_in(&mut self, user: &str, password: &[u8]) -> Result<()> {
        let mut scram = ScramSha256::new(password, ChannelBinding::unsupported());
        loop {
            let Some(message) = self.parse()? else {
                self.receive().await?;
                continue;
            };
            match message {
                Message::AuthenticationCleartextPassword => {
                    self.send(|out| frontend::password_message(password, out)).await?
                }
                Message::AuthenticationMd5Password(body) => {
                    let hash = md5_hash(user.as_bytes(), password, body.salt());
                    self.send(|out| frontend::password_message(hash.as_bytes(), out)).await?
                }
                Message::AuthenticationSasl(_) => {
                    self.send(|out| frontend::sasl_initial_response(SCRAM_SHA_256, scram.message(), out)).await?
                }
                Message::AuthenticationSaslContinue(body) => {
                    scram.update(body.data()).map_err(link_failure)?;
                    self.send(|out| frontend::sasl_response(scram.message(), out)).await?
                }
                Message::AuthenticationSaslFinal(body) => scram.finish(body.data()).map_err(link_failure)?,
                Message::ReadyForQuery(_) => return Ok(()),
                _ => {}
            }
        }
    }

    async fn ask(&mut self, command: &str) -> Result<String> {
        self.send(|out| frontend::query(command, out)).await?;
        let mut answer = String::new();
        loop {
            match self.parse()? {
                Some(Message::DataRow(row)) => {
                    let range = row.ranges().last().map_err(link_failure)?.flatten().unwrap_or_default();
                    answer = String::from_utf8_lossy(&row.buffer()[range]).into_owned();
                }
                Some(Message::ReadyForQuery(_)) => return Ok(answer),
                Some(_) => {}
                None => self.receive().await?,
            }
        }
    }

    /// Runs `START_REPLICATION`, and returns once the server has begun to stream.
    pub async fn start(&mut self, command: &str) -> Result<()> {
        self.send(|out| frontend::query(command, out)).await?;
        loop {
            let header = self.await_header().await?;
            let length = header.len() as usize + 1;
            if self.received.len() < length {
                self.receive().await?;
            } else if header.tag() == COPY_BOTH_RESPONSE {
                self.received.advance(length);
                return Ok(());
            } else {
                self.parse()?;
            }
        }
    }

    async fn await_header(&mut self) -> Result<Header> {
        loop {
            match Header::parse(&self.received).map_err(link_failure)? {
                Some(header) => return Ok(header),
                None => self.receive().await?,
            }
        }
    }

    /// Takes the next whole message that has been received. The server's errors become ours.
    fn parse(&mut self) -> Result<Option<Message>> {
        fn field(mut fields: ErrorFields, wanted: u8) -> Option<String> {
            let field = fields.find(|field| Ok(field.type_() == wanted)).ok()??;
            Some(String::from_utf8_lossy(field.value_bytes()).into_owned())
        }
        match Message::parse(&mut self.received).map_err(link_failure)? {
            Some(Message::ErrorResponse(body)) => {
                let [state, message, routine, detail] = b"CMRD".map(|wanted| field(body.fields(), wanted));
                let (state, message) = (state.unwrap_or_default(), message.unwrap_or_default());
                Err(server_error(&state, &message, routine.as_deref(), detail.as_deref()).blaming_no_record())
            }
            message => Ok(message),
        }
    }

    /// Returns the next piece of the stream, if it has been received.
    pub fn next_data(&mut self) -> Result<Option<Bytes>> {
        loop {
            match self.parse()? {
                Some(Message::CopyData(body)) => return Ok(Some(body.into_bytes())),
                Some(Message::CopyDone | Message::CommandComplete(_)) => {
                    return Err(link_failure("the server has ended the stream"));
                }
                Some(_) => {}
                None => return Ok(None),
            }
        }
    }

    pub fn has_whole_message(&self) -> bool {
        let is_whole = |header: Header| self.received.len() > header.len() as usize;
        Header::parse(&self.received).ok().flatten().is_some_and(is_whole)
    }

    /// Waits for more bytes. It may be cancelled.
    pub async fn receive(&mut self) -> Result<()> {
        if self.received.capacity() - self.received.len() < READ_BYTES / 8 {
            self.received.reserve(READ_BYTES);
        }
        match self.socket.read_buf(&mut self.received).await.map_err(link_failure)? {
            0 => Err(link_failure("the server has closed it")),
            _ => Ok(()),
        }
    }

    pub async fn send_data(&mut self, data: &[u8]) -> Result<()> {
        self.send(|out| frontend::CopyData::new(data).map(|message| message.write(out))).await
    }

    async fn send(&mut self, write: impl FnOnce(&mut BytesMut) -> std::io::Result<()>) -> Result<()> {
        let mut message = BytesMut::new();
        write(&mut message).map_err(link_failure)?;
        self.socket.write_all(&message).await.map_err(link_failure)?;
        self.socket.flush().await.map_err(link_failure)
    }
}

async fn open_socket(options: &PgConnectOptions, tls_files: &TlsFiles) -> Result<Box<dyn Socket>> {
    let (host, port, mode) = (options.get_host(), options.get_port(), options.get_ssl_mode());
    if let Some(folder) = options.get_socket() {
        let socket = UnixStream::connect(folder.join(format!(".s.PGSQL.{port}"))).await;
        return Ok(Box::new(socket.map_err(link_failure)?));
    }
    let mut socket = TcpStream::connect((host, port)).await.map_err(link_failure)?;
    socket.set_nodelay(true).map_err(link_failure)?;
    if matches!(mode, PgSslMode::Disable) {
        return Ok(Box::new(socket));
    }
    let mut request = BytesMut::new();
    frontend::ssl_request(&mut request);
    socket.write_all(&request).await.map_err(link_failure)?;
    match (socket.read_u8().await.map_err(link_failure)?, mode) {
        (b'S', _) => {}
        (_, PgSslMode::Allow | PgSslMode::Prefer) => return Ok(Box::new(socket)),
        _ => return Err(tls::failure("the server does not offer TLS")),
    }
    let mut builder = native_tls::TlsConnector::builder();
    builder.danger_accept_invalid_certs(!matches!(mode, PgSslMode::VerifyCa | PgSslMode::VerifyFull));
    builder.danger_accept_invalid_hostnames(!matches!(mode, PgSslMode::VerifyFull));
    for pem in tls_files.read_authorities()? {
        builder.add_root_certificate(Certificate::from_pem(&pem).map_err(tls::failure)?);
    }
    if let Some((certificate, key)) = tls_files.read_identity()? {
        builder.identity(Identity::from_pkcs8(&certificate, &key).map_err(tls::failure)?);
    }
    let connector = tokio_native_tls::TlsConnector::from(builder.build().map_err(tls::failure)?);
    Ok(Box::new(connector.connect(host, socket).await.map_err(tls::failure)?))
}
