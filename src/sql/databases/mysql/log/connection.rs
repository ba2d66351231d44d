//! Opens the connection on which a server sends its binlog.

use futures_util::StreamExt;
use mysql_async::binlog::EventType;
use mysql_async::binlog::events::Event;
use mysql_async::prelude::Queryable;
use mysql_async::{
    BinlogStream, BinlogStreamRequest, ClientIdentity, Conn, DriverError, GnoInterval, OptsBuilder, Sid, SslOpts,
};
use openssl::pkcs12::Pkcs12;
use openssl::pkey::PKey;
use openssl::x509::X509;
use sqlx::mysql::MySqlSslMode;

use super::place::{self, Token, place_of};
use crate::connector::{Error, Fault, Result};
use crate::sql::ConnectionPurpose;
use crate::sql::connection::tls::{self, TlsFiles};
use crate::sql::databases::mysql::capture::identity;
use crate::sql::databases::mysql::driver::server_error;
use crate::sql::databases::mysql::endpoint::MySqlEndpoint;
use crate::sql::databases::mysql::settings::TAKES_WRITES;

/// The server's error for a place that its binlog does not have, and for a second replica of one id.
const CANNOT_SEND: u16 = 1236;

/// A binlog that the server has begun to send.
pub struct Dump {
    pub events: BinlogStream,
    /// The file that it starts in, and when that was begun.
    pub base: String,
    pub offset: u64,
    pub begun: u32,
    pub is_by_gtids: bool,
}

pub fn classify(error: mysql_async::Error) -> Error {
    match error {
        mysql_async::Error::Server(error) if error.code == CANNOT_SEND => {
            Fault::Outdated.error(format!("the server cannot send its binlog: {}", error.message))
        }
        mysql_async::Error::Server(error) => server_error(error.code, &error.state, &error.message).blaming_no_record(),
        mysql_async::Error::Io(mysql_async::IoError::Tls(error)) => tls::failure(error),
        other => Fault::Unavailable.error(format!("the replication connection failed: {other}")),
    }
}

pub fn has_ended() -> Error {
    Fault::Unavailable.error("the server has stopped sending its binlog")
}

/// Asks for the binlog from `offset` on or, if that is `None`, for all that the token's transactions lack. It fails with
/// [`Fault::Outdated`] if the server does not have that.
pub async fn dump(endpoint: &MySqlEndpoint, server_id: u32, token: &Token, offset: Option<u64>) -> Result<Dump> {
    let connect = |host, port| connect_to(endpoint, host, port);
    let mut connection =
        endpoint.url.first_to_take_writes(ConnectionPurpose::Capture, "the server is read-only", connect).await?;
    if connection.query_first(identity::OF_SERVER).await.map_err(classify)?.as_ref() != Some(&token.server) {
        return Err(
            Fault::Unavailable.error("the replication connection has reached another server than the source's session")
        );
    }
    // A heartbeat each second shows that the link is alive. MariaDB sends its GTIDs only to a replica that knows them.
    let settings = "SET @master_heartbeat_period = 1000000000, @source_heartbeat_period = 1000000000, \
                    @mariadb_slave_capability = 4, net_write_timeout = 600";
    connection.query_drop(settings).await.map_err(classify)?;
    let (file, request) =
        (offset.map(|offset| token.file_name(offset)).unwrap_or_default(), BinlogStreamRequest::new(server_id));
    let request = match offset {
        Some(offset) => request.with_filename(file.as_bytes()).with_pos(place_of(offset)),
        None if token.gtids.sources().is_empty() => {
            connection
                .exec_drop("SET @slave_connect_state = ?", (token.gtids.position_text(),))
                .await
                .map_err(classify)?;
            request
        }
        None => request.with_gtid().with_gtid_set(sids(token)?),
    };
    let mut events = connection.get_binlog_stream(request).await.map_err(classify)?;
    let mut next = async || events.next().await.ok_or_else(has_ended)?.map_err(classify);
    let (rotation, description) = (next().await?, next().await?);
    let start =
        rotated_to(&rotation).filter(|_| description.header().event_type() == Ok(EventType::FORMAT_DESCRIPTION_EVENT));
    let is_by_gtids = offset.is_none();
    let (base, offset) =
        start.ok_or_else(|| Fault::Unknown.error("the server has not said where its binlog starts"))?;
    Ok(Dump { events, base, offset, begun: description.header().timestamp(), is_by_gtids })
}

/// Returns the base of the file's name and the offset that a rotation goes on at.
pub fn rotated_to(event: &Event) -> Option<(String, u64)> {
    let (place, name) = event.data().split_first_chunk::<8>()?;
    // The first rotation comes before the driver knows that events end in a checksum. A file's number has six digits.
    let has_whole_number = |name: &&str| name.rsplit('.').next().is_some_and(|number| number.len() >= 6);
    let mut names =
        [&name[..name.len().saturating_sub(4)], name].into_iter().filter_map(|name| std::str::from_utf8(name).ok());
    let (base, offset) =
        names.find_map(|name| place::parse(Some(name).filter(has_whole_number)?, u64::from_le_bytes(*place)))?;
    Some((base.to_owned(), offset))
}

fn sids(token: &Token) -> Result<Vec<Sid<'static>>> {
    let mut sids = Vec::new();
    for (source, ranges) in token.gtids.sources() {
        // The server could not be told of a tagged transaction, and would send it again.
        let uuid = uuid::Uuid::try_parse(source).map_err(|_| Fault::Outdated.error("a GTID has a tag"))?;
        let intervals = ranges.iter().map(|(first, last)| GnoInterval::new(*first, last.saturating_add(1)));
        sids.push(Sid::new(uuid.into_bytes()).with_intervals(intervals.collect()));
    }
    Ok(sids)
}

/// Connects to one host, and also returns whether that server takes writes.
async fn connect_to(endpoint: &MySqlEndpoint, host: &str, port: u16) -> Result<(Conn, bool)> {
    /// The server's own limit for one event.
    const MAX_PACKET_BYTES: usize = 1 << 30;
    let (mode, socket) = (endpoint.options.get_ssl_mode(), endpoint.options.get_socket());
    let plain = OptsBuilder::default()
        .ip_or_hostname(host)
        .tcp_port(port)
        .prefer_socket(false)
        .socket(socket.map(|path| path.to_string_lossy()))
        .user(Some(endpoint.options.get_username()))
        .pass(endpoint.url.password.as_deref())
        .max_allowed_packet(Some(MAX_PACKET_BYTES));
    let outcome = match mode {
        MySqlSslMode::Disabled => Conn::new(plain).await,
        _ if socket.is_some() => Conn::new(plain).await,
        _ => match Conn::new(plain.clone().ssl_opts(tls_options(mode, &endpoint.tls_files)?)).await {
            Err(mysql_async::Error::Driver(DriverError::NoClientSslFlagFromServer))
                if matches!(mode, MySqlSslMode::Preferred) =>
            {
                Conn::new(plain).await
            }
            outcome => outcome,
        },
    };
    let mut connection = outcome.map_err(classify)?;
    let takes_writes: Option<bool> =
        connection.query_first(format!("SELECT {TAKES_WRITES}")).await.map_err(classify)?;
    Ok((connection, takes_writes == Some(true)))
}

fn tls_options(mode: MySqlSslMode, files: &TlsFiles) -> Result<SslOpts> {
    // The driver takes a client's certificate only in this form.
    let as_pkcs12 = |(certificate, key): (Vec<u8>, Vec<u8>)| {
        let (certificate, key) = (X509::from_pem(&certificate)?, PKey::private_key_from_pem(&key)?);
        Pkcs12::builder().cert(&certificate).pkey(&key).build2("")?.to_der()
    };
    let identity = files.read_identity()?.map(as_pkcs12).transpose().map_err(tls::failure)?;
    Ok(SslOpts::default()
        .with_root_certs(files.read_authorities()?.into_iter().map(Into::into).collect())
        .with_client_identity(identity.map(|archive| ClientIdentity::new(archive.into())))
        .with_danger_accept_invalid_certs(!matches!(mode, MySqlSslMode::VerifyCa | MySqlSslMode::VerifyIdentity))
        .with_danger_skip_domain_validation(!matches!(mode, MySqlSslMode::VerifyIdentity)))
}
