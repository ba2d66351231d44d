//! A command that goes on while the test does other things.

use std::process::{Child, Command};

use tempfile::NamedTempFile;

use super::until;
use super::worker::binary;

pub struct Background {
    process: Child,
    output: NamedTempFile,
}

impl Background {
    pub fn start(arguments: &[&str]) -> Self {
        let output = NamedTempFile::new().unwrap();
        let file = || output.as_file().try_clone().unwrap();
        Self { process: Command::new(binary()).args(arguments).stdout(file()).stderr(file()).spawn().unwrap(), output }
    }

    /// The exit code if it has ended, and all that it has printed.
    fn look(&mut self) -> (Option<i32>, String) {
        let code = self.process.try_wait().unwrap().map(|status| status.code().unwrap());
        (code, std::fs::read_to_string(self.output.path()).unwrap())
    }

    pub fn has_ended(&mut self) -> bool {
        self.look().0.is_some()
    }

    /// Waits until it has printed these words. It must still be running then.
    pub async fn until_prints(&mut self, words: &str) {
        let (code, text) =
            until(words, async || self.look(), |(code, text)| code.is_some() || text.contains(words)).await;
        assert_eq!(code, None, "{text}");
    }

    /// Returns the exit code, and all that it has printed.
    pub async fn until_end(mut self) -> (i32, String) {
        let (code, text) = until("the command to end", async || self.look(), |(code, _)| code.is_some()).await;
        (code.unwrap(), text)
    }

    pub async fn until_success(self) -> String {
        let (code, text) = self.until_end().await;
        assert_eq!(code, 0, "{text}");
        text
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        drop(self.process.kill());
        drop(self.process.wait());
    }
}
