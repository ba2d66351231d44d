//! A `rowferry` with one more connector, which publishes each line that is appended to a file, once.
//!
//! ```sh
//! echo '{"name": "log", "connector.class": "LinesSource", "file": "app.log", "topic": "log"}' > log.json
//! cargo run --example lines -- run log.json
//! ```
//!
//! Whoever may register a connector can make it read any file that the worker can.

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Seek, SeekFrom};
use std::process::ExitCode;

use rowferry::Program;
use rowferry::plugin::{Batch, Error, Row, Source, Task};

const MOST_BATCH_BYTES: u64 = 512 << 10;

struct Lines {
    file: File,
    /// Where the next line starts.
    next: u64,
}

impl Source for Lines {
    const CLASS: &'static str = "LinesSource";
    const SETTINGS: &'static [&'static str] = &["file"];

    fn open(task: &Task) -> Result<Self, Error> {
        let path = task.setting("file")?;
        let file =
            File::open(path).map_err(|error| format!("cannot read {path}: {error}; correct the setting file"))?;
        Ok(Self { file, next: task.position().map_or(Ok(0), str::parse)? })
    }

    fn poll(&mut self) -> Result<Option<Batch>, Error> {
        self.file.seek(SeekFrom::Start(self.next))?;
        let mut reader = BufReader::new((&self.file).take(MOST_BATCH_BYTES));
        let (mut records, mut line) = (Vec::new(), Vec::new());
        // A line with no end is still being written.
        while reader.read_until(b'\n', &mut line)? > 0 && line.ends_with(b"\n") {
            let key = Row::new().with("start", i64::try_from(self.next)?);
            let value = key.clone().with("line", String::from_utf8_lossy(&line).trim_end_matches(['\r', '\n']));
            records.push((key, value));
            self.next += line.len() as u64;
            line.clear();
        }
        if line.len() as u64 == MOST_BATCH_BYTES {
            return Err(format!("the line at byte {} is longer than 512 KiB; split it", self.next).into());
        }
        Ok((!records.is_empty()).then(|| Batch::new(records, self.next.to_string())))
    }
}

fn main() -> ExitCode {
    Program::new().with_source::<Lines>().main()
}
