//! A TCP link on loopback that a test can break.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream, tcp};
use tokio::sync::watch;
use tokio::task::JoinSet;

const SLOW_DELAY: Duration = Duration::from_millis(200);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Link {
    Open,
    /// Connections are closed, and new ones too.
    Cut,
    Slow,
    /// Nothing is forwarded, and nothing is closed.
    Silent,
    /// Like silent, but these connections stay so when the link is open again, as after a firewall forgets them.
    Forgotten,
}

/// Picks a request by its bytes.
pub type Request = fn(&[u8]) -> bool;

/// Picks Kafka's `EndTxn`, whose number follows the request's length.
pub fn ends_kafka_transaction(request: &[u8]) -> bool {
    request.get(4..6) == Some(&[0, 26])
}

#[derive(Default)]
struct Harm {
    count: AtomicUsize,
    doomed: Mutex<Option<Request>>,
    to_keep_back: Mutex<Option<Request>>,
    kept_back: Mutex<Option<Vec<u8>>>,
}

pub struct Proxy {
    pub address: String,
    link: watch::Sender<Link>,
    upstream: watch::Sender<String>,
    harm: Arc<Harm>,
    _accepting: JoinSet<()>,
}

impl Proxy {
    pub async fn to(upstream: &str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let ((link, state), (upstream, destination)) =
            (watch::channel(Link::Open), watch::channel(upstream.to_owned()));
        let (harm, mut accepting) = (Arc::<Harm>::default(), JoinSet::new());
        let shared = harm.clone();
        accepting.spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                while connections.try_join_next().is_some() {}
                let upstream = destination.borrow().clone();
                connections.spawn(relay(client, upstream, state.clone(), shared.clone()));
            }
        });
        Self { address, link, upstream, harm, _accepting: accepting }
    }

    pub fn set(&self, link: Link) {
        self.link.send_replace(link);
    }

    /// For new connections only.
    pub fn redirect(&self, upstream: &str) {
        self.upstream.send_replace(upstream.to_owned());
    }

    /// The next such request reaches the server, and its connection is closed in place of the answer.
    pub fn lose_answer_to(&self, request: Option<Request>) {
        *self.harm.doomed.lock().unwrap() = request;
    }

    /// The next such request does not reach the server, and its connection is closed.
    pub fn keep_back(&self, request: Request) {
        *self.harm.to_keep_back.lock().unwrap() = Some(request);
    }

    pub fn kept_back(&self) -> Option<Vec<u8>> {
        self.harm.kept_back.lock().unwrap().clone()
    }

    /// How often it has closed a connection, held bytes back or lost an answer.
    pub fn harm_count(&self) -> usize {
        self.harm.count.load(SeqCst)
    }
}

async fn relay(mut client: TcpStream, upstream: String, mut link: watch::Receiver<Link>, harm: Arc<Harm>) {
    let Ok(mut server) = TcpStream::connect(upstream).await else { return };
    [&client, &server].iter().for_each(|stream| drop(stream.set_nodelay(true)));
    let ((from_client, to_client), (from_server, to_server)) = (client.split(), server.split());
    let is_doomed = AtomicBool::new(false);
    let pass_request = |bytes: &[u8]| {
        is_doomed.fetch_or(harm.doomed.lock().unwrap().take_if(|request| request(bytes)).is_some(), SeqCst);
        let is_kept = harm.to_keep_back.lock().unwrap().take_if(|request| request(bytes)).is_some();
        if is_kept {
            *harm.kept_back.lock().unwrap() = Some(bytes.to_vec());
        }
        !is_kept
    };
    let pass_answer = |_: &[u8]| !is_doomed.load(SeqCst);
    let is_forgotten = tokio::select! {
        _ = forward(from_client, to_server, link.clone(), &harm, pass_request) => return,
        _ = forward(from_server, to_client, link.clone(), &harm, pass_answer) => return,
        seen = link.wait_for(|link| matches!(link, Link::Cut | Link::Forgotten)) => seen.is_ok_and(|link| *link == Link::Forgotten),
    };
    harm.count.fetch_add(1, SeqCst);
    if is_forgotten {
        drop(link.wait_for(|link| *link == Link::Cut).await);
    }
}

async fn forward(
    mut from: tcp::ReadHalf<'_>,
    mut to: tcp::WriteHalf<'_>,
    mut link: watch::Receiver<Link>,
    harm: &Harm,
    may_pass: impl Fn(&[u8]) -> bool,
) -> Option<()> {
    let mut buffer = vec![0; 64 << 10];
    loop {
        let count = from.read(&mut buffer).await.ok()?;
        let (bytes, state) = (&buffer[..count], *link.borrow());
        let passes = may_pass(bytes);
        harm.count.fetch_add((state != Link::Open || !passes).into(), SeqCst);
        if state == Link::Slow {
            tokio::time::sleep(SLOW_DELAY).await;
        }
        link.wait_for(|link| matches!(link, Link::Open | Link::Slow)).await.map(drop).ok()?;
        to.write_all(Some(bytes).filter(|_| count > 0 && passes)?).await.ok()?;
    }
}
