//! What tests are built from. Each test has its own worker, topics and databases on the shared servers.

mod accounts;
mod background;
mod database;
mod kafka;
mod own_server;
mod production;
mod proxy;
mod registry;
mod worker;

use std::fmt::Debug;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

pub use accounts::PASSWORD;
pub use background::Background;
pub use database::{Db, Kind, Method};
pub use kafka::{Raw, Seen, Topic, Writer, client_config, kafka_tool, kafka_tool_at};
pub use own_server::OwnServer;
pub use production::Production;
pub use proxy::{Link, Proxy, Request, ends_kafka_transaction};
pub use registry::ScriptedRegistry;
pub use worker::{Worker, rowferry, run, run_with};

pub const BIN: &str = "CREATE TABLE bin (code varchar(9) PRIMARY KEY, qty int CHECK (qty >= 0))";
pub const BINS: &str = "SELECT * FROM bin ORDER BY code";

/// Only a broken product gets near it, even on a slow host. It stays under the 144 s after which an idle sink acts anyway.
const DEADLINE: Duration = Duration::from_secs(135);

/// Makes `async fn name(kind: Kind)` a test for each of the listed databases, or for all.
macro_rules! on_databases {
    ($($name:ident),+ $(,)?) => { $(on_databases!($name: postgres Postgres, mysql MySql, sqlite Sqlite);)+ };
    ($name:ident: $($test:ident $kind:ident),+) => {
        mod $name {
            $(#[tokio::test]
            async fn $test() {
                super::$name($crate::rig::Kind::$kind).await;
            })+
        }
    };
}

pub fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

pub fn server(name: &str) -> String {
    let variable = format!("ROWFERRY_TEST_{name}");
    std::env::var(&variable).unwrap_or_else(|_| panic!("{variable} is not set; run the tests with scripts/test"))
}

pub fn unique_name() -> String {
    format!("t{:012x}", fastrand::u64(..) >> 16)
}

/// A port below the range that the kernel hands to outgoing connections, so that it stays free across a restart.
///
/// Ports are given out in turn, since one that another test has drawn may not be bound yet, or be between two starts.
pub fn free_port() -> u16 {
    static NEXT: LazyLock<AtomicUsize> = LazyLock::new(|| fastrand::usize(..10_000).into());
    std::iter::repeat_with(|| 10_000 + (NEXT.fetch_add(1, Ordering::Relaxed) % 10_000) as u16)
        .find(|port| std::net::TcpListener::bind(("127.0.0.1", *port)).is_ok())
        .unwrap()
}

/// Waits until `look` sees something that `is_wanted`, and returns it. At the deadline it shows the last sight.
pub async fn until<T: Debug>(what: &str, look: impl AsyncFnMut() -> T, is_wanted: impl Fn(&T) -> bool) -> T {
    until_within(DEADLINE, what, look, is_wanted).await
}

pub async fn until_within<T: Debug>(
    deadline: Duration,
    what: &str,
    mut look: impl AsyncFnMut() -> T,
    is_wanted: impl Fn(&T) -> bool,
) -> T {
    let began = Instant::now();
    loop {
        let seen = look().await;
        if is_wanted(&seen) {
            return seen;
        }
        assert!(began.elapsed() < deadline, "gave up waiting for {what}; last seen: {:.8000}", format!("{seen:?}"));
        tokio::time::sleep((began.elapsed() / 10).clamp(Duration::from_millis(20), Duration::from_millis(250))).await;
    }
}

/// `base` with the members of `more`.
pub fn merged(mut base: serde_json::Value, more: serde_json::Value) -> serde_json::Value {
    base.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    base
}

thread_local!(static LAST_PANIC: std::cell::RefCell<String> = const { std::cell::RefCell::new(String::new()) });

/// Has each panic's message kept, so that it can be shown again after the logs, where a shortened report still has it.
fn keep_panics() {
    static ONCE: std::sync::Once = std::sync::Once::new();
    ONCE.call_once(|| {
        let usual = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            LAST_PANIC.set(format!("{:.2000}", panic.to_string()));
            usual(panic);
        }));
    });
}

fn last_panic() -> String {
    LAST_PANIC.with_borrow(String::clone)
}
