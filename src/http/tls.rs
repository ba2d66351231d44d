//! HTTPS.

use std::net::SocketAddr;
use std::pin::Pin;
use std::time::Duration;

use axum::serve::Listener;
use openssl::error::ErrorStack;
use openssl::ssl::{Ssl, SslAcceptor, SslMethod, SslVerifyMode};
use openssl::x509::X509;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio_openssl::SslStream;

use crate::config::key_stores::Identity;
use crate::worker::access::{Access, HTTPS};

const LONGEST_HANDSHAKE: Duration = Duration::from_secs(10);

pub struct TlsListener {
    tcp: TcpListener,
    acceptor: SslAcceptor,
    /// Side by side, so that a client that stalls holds up no other.
    handshakes: JoinSet<Option<(SslStream<TcpStream>, SocketAddr)>>,
}

impl TlsListener {
    /// An error begins with the setting at fault.
    pub fn new(tcp: TcpListener, access: &Access) -> Result<Self, String> {
        let prepare = || {
            let identity =
                access.key_stores.identity()?.ok_or("ssl.keystore.location: an https listener needs this")?;
            let authorities = match (access.requires_certificates(), access.key_stores.authorities()?) {
                (true, None) => return Err("ssl.truststore.location: clients' certificates need this".to_owned()),
                (false, Some(_)) => {
                    return Err("ssl.client.auth: the truststore is only used if this is required".to_owned());
                }
                (_, authorities) => authorities,
            };
            acceptor(identity, authorities).map_err(|error| format!("ssl.keystore.location: {error}"))
        };
        let acceptor = prepare().map_err(|reason| format!("{HTTPS}{reason}"))?;
        Ok(Self { tcp, acceptor, handshakes: JoinSet::new() })
    }
}

fn acceptor(Identity { key, chain }: Identity, authorities: Option<Vec<X509>>) -> Result<SslAcceptor, ErrorStack> {
    let mut builder = SslAcceptor::mozilla_intermediate_v5(SslMethod::tls_server())?;
    let mut chain = chain.into_iter();
    chain.next().iter().try_for_each(|own| builder.set_certificate(own))?;
    chain.try_for_each(|issuer| builder.add_extra_chain_cert(issuer))?;
    builder.set_private_key(&key)?;
    if let Some(authorities) = authorities {
        authorities.into_iter().try_for_each(|authority| builder.cert_store_mut().add_cert(authority))?;
        builder.set_verify(SslVerifyMode::PEER | SslVerifyMode::FAIL_IF_NO_PEER_CERT);
        // Without it, OpenSSL fails every client that resumes a session.
        builder.set_session_id_context(b"rowferry")?;
    }
    Ok(builder.build())
}

async fn shake_hands(acceptor: SslAcceptor, tcp: TcpStream) -> Option<SslStream<TcpStream>> {
    drop(tcp.set_nodelay(true));
    let mut stream = SslStream::new(Ssl::new(acceptor.context()).ok()?, tcp).ok()?;
    let outcome = tokio::time::timeout(LONGEST_HANDSHAKE, Pin::new(&mut stream).accept()).await.ok()?;
    outcome.inspect_err(|error| tracing::debug!(%error, "a TLS handshake failed")).ok().map(|()| stream)
}

impl Listener for TlsListener {
    type Io = SslStream<TcpStream>;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Self::Io, Self::Addr) {
        loop {
            tokio::select! {
                (tcp, peer) = Listener::accept(&mut self.tcp) => {
                    let shaking = shake_hands(self.acceptor.clone(), tcp);
                    self.handshakes.spawn(async move { Some((shaking.await?, peer)) });
                }
                Some(outcome) = self.handshakes.join_next() => {
                    if let Ok(Some(connection)) = outcome {
                        return connection;
                    }
                }
            }
        }
    }

    fn local_addr(&self) -> std::io::Result<Self::Addr> {
        self.tcp.local_addr()
    }
}
