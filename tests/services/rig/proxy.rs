//! A TCP link on loopback that a test can break.

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream, tcp};
use tokio::sync::watch;
use tokio::task::JoinSet;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Link {
    Open,
    /// Connections are closed, and new ones too.
    Cut,
    /// Nothing is forwarded, and nothing is closed.
    Silent,
}

pub struct Proxy {
    pub address: String,
    link: watch::Sender<Link>,
    upstream: watch::Sender<String>,
    _accepting: JoinSet<()>,
}

impl Proxy {
    pub async fn to(upstream: &str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let ((link, state), (upstream, destination)) =
            (watch::channel(Link::Open), watch::channel(upstream.to_owned()));
        let mut accepting = JoinSet::new();
        accepting.spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                let upstream = destination.borrow().clone();
                connections.spawn(relay(client, upstream, state.clone()));
            }
        });
        Self { address, link, upstream, _accepting: accepting }
    }

    pub fn set(&self, link: Link) {
        self.link.send_replace(link);
    }

    /// For new connections only.
    pub fn redirect(&self, upstream: &str) {
        self.upstream.send_replace(upstream.to_owned());
    }
}

async fn relay(mut client: TcpStream, upstream: String, mut link: watch::Receiver<Link>) {
    let Ok(mut server) = TcpStream::connect(upstream).await else { return };
    [&client, &server].iter().for_each(|stream| drop(stream.set_nodelay(true)));
    let ((from_client, to_client), (from_server, to_server)) = (client.split(), server.split());
    tokio::select! {
        _ = forward(from_client, to_server, link.clone()) => {}
        _ = forward(from_server, to_client, link.clone()) => {}
        _ = link.wait_for(|link| *link == Link::Cut) => {}
    }
}

async fn forward(
    mut from: tcp::ReadHalf<'_>,
    mut to: tcp::WriteHalf<'_>,
    mut link: watch::Receiver<Link>,
) -> Option<()> {
    let mut buffer = vec![0; 16 << 10];
    loop {
        let count = from.read(&mut buffer).await.ok()?;
        link.wait_for(|link| *link == Link::Open).await.map(drop).ok()?;
        to.write_all(buffer.get(..count).filter(|_| count > 0)?).await.ok()?;
    }
}
