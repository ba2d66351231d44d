//! A server for a test that stops it.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use super::{Proxy, free_port, repository};

pub struct OwnServer {
    service: &'static str,
    option: &'static str,
    folder: TempDir,
    port: u16,
    /// For its script.
    pub variables: Vec<(&'static str, String)>,
}

impl OwnServer {
    pub fn start(service: &'static str) -> Self {
        Self::start_with(service, "")
    }

    /// Its certificate is for `localhost`, from the authority in [`OwnServer::authority`].
    pub fn with_tls(service: &'static str) -> Self {
        Self::start_with(service, "tls")
    }

    pub fn authority(&self) -> String {
        self.folder.path().join("server/ca.pem").display().to_string()
    }

    pub fn start_with(service: &'static str, option: &'static str) -> Self {
        let server = Self::prepare(service, option);
        server.resume();
        server
    }

    /// A broker that its clients reach only through the proxy.
    pub async fn kafka_behind_proxy() -> (Self, Proxy) {
        let mut broker = Self::prepare("kafka", "");
        let proxy = Proxy::to(&broker.address()).await;
        let advertised = format!("advertised.listeners=PLAINTEXT://{}", proxy.address);
        broker.variables.push(("ROWFERRY_KAFKA_PROPERTIES", advertised));
        broker.resume_async().await;
        (broker, proxy)
    }

    pub fn prepare(service: &'static str, option: &'static str) -> Self {
        let folder = tempfile::Builder::new()
            .permissions(std::os::unix::fs::PermissionsExt::from_mode(0o755))
            .tempdir()
            .unwrap();
        Self { service, option, folder, port: free_port(), variables: Vec::new() }
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.port)
    }

    pub fn pid(&self) -> u32 {
        std::fs::read_to_string(self.folder.path().join("server/pid")).unwrap().trim().parse().unwrap()
    }

    pub fn resume(&self) {
        assert!(self.control("start"), "{} did not start", self.service);
    }

    /// Abruptly, as in a crash.
    pub fn stop(&self) {
        assert!(self.control("stop"), "{} did not stop", self.service);
    }

    /// Like [`OwnServer::resume`], but the test's other futures go on meanwhile.
    pub async fn resume_async(&self) {
        self.act("start", self.option).await;
    }

    /// Runs an action of its script that takes the server's folder, its port and one more argument.
    pub async fn act(&self, action: &str, argument: &str) {
        let folder = self.folder.path().join("server");
        let mut command = self.script();
        succeed(command.arg(action).arg(folder).args([&self.port.to_string(), argument])).await;
    }

    /// By the dump tool of the server's own version.
    pub async fn dump(&self, database: &str, options: &[&str], file: &Path) {
        let text = succeed(self.script().args(["dump", &self.port.to_string(), database]).args(options)).await;
        std::fs::write(file, text).unwrap();
    }

    pub async fn load(&self, database: &str, file: &Path) {
        succeed(self.script().args(["load", &self.port.to_string(), database]).stdin(File::open(file).unwrap())).await;
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    /// The folder that holds the databases' files.
    pub fn data(&self) -> PathBuf {
        self.folder.path().join("server/data")
    }

    fn script(&self) -> tokio::process::Command {
        let mut command = tokio::process::Command::new(repository("scripts/services").join(self.service));
        command.envs(self.variables.clone());
        command
    }

    fn control(&self, action: &str) -> bool {
        let mut command = Command::new(repository("scripts/services").join(self.service));
        command
            .envs(self.variables.clone())
            .arg(action)
            .arg(self.folder.path().join("server"))
            .args([&self.port.to_string(), self.option])
            .status()
            .unwrap()
            .success()
    }
}

/// Returns what the command has printed.
async fn succeed(command: &mut tokio::process::Command) -> Vec<u8> {
    let output = command.output().await.unwrap();
    let text = String::from_utf8_lossy;
    assert!(output.status.success(), "{command:?} failed: {}{:.3000}", text(&output.stderr), text(&output.stdout));
    output.stdout
}

impl Drop for OwnServer {
    fn drop(&mut self) {
        self.control("stop");
    }
}
