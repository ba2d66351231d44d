//! A server for a test that stops it.

use std::path::Path;
use std::process::Command;

use tempfile::TempDir;

use super::{free_port, repository};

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

    #[allow(dead_code, reason = "only the benchmark asks")]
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

impl Drop for OwnServer {
    fn drop(&mut self) {
        self.control("stop");
    }
}
