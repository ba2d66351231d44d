//! A `rowferry` with two more connectors. One publishes each line that is appended to a file, once. The other writes each
//! record to a file of its partition, once.
//!
//! ```sh
//! echo '{"name": "log", "connector.class": "LinesSource", "file": "app.log", "topic": "log"}' > log.json
//! echo '{"name": "copy", "connector.class": "LinesSink", "folder": "copies", "topics": "log"}' > copy.json
//! cargo run --example lines -- run log.json copy.json
//! ```
//!
//! Whoever may register a connector can make it read or write any file that the worker can.

use std::collections::hash_map::{Entry, HashMap};
use std::fs::File;
use std::io::{BufRead, BufReader, BufWriter, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use rowferry::Program;
use rowferry::plugin::{BadRecord, Batch, Error, Record, Row, Sink, Source, Task};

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

/// Writes lines of the form `<offset> <member> <value as JSON>`.
struct Copies {
    folder: PathBuf,
    files: HashMap<PathBuf, PartitionFile>,
}

struct PartitionFile {
    writer: BufWriter<File>,
    /// The position of its last record.
    last: Option<(i64, u32)>,
}

impl PartitionFile {
    /// Finds the last whole line, and cuts off any that a crash has left unfinished.
    fn open(path: &Path) -> Result<Self, Error> {
        let file = File::options().read(true).append(true).create(true).open(path)?;
        // After a rebalance, the partition's earlier task may still be writing.
        file.lock()?;
        let (mut reader, mut line, mut length, mut last) = (BufReader::new(&file), Vec::new(), 0, None);
        while reader.read_until(b'\n', &mut line)? > 0 && line.ends_with(b"\n") {
            let mut words = std::str::from_utf8(&line)?.split(' ');
            last = Some((words.next().unwrap_or_default().parse()?, words.next().unwrap_or_default().parse()?));
            length += line.len() as u64;
            line.clear();
        }
        file.set_len(length)?;
        Ok(Self { writer: BufWriter::new(file), last })
    }
}

impl Sink for Copies {
    const CLASS: &'static str = "LinesSink";
    const SETTINGS: &'static [&'static str] = &["folder"];

    fn open(task: &Task) -> Result<Self, Error> {
        let folder = PathBuf::from(task.setting("folder")?);
        std::fs::create_dir_all(&folder)
            .map_err(|error| format!("{}: {error}; correct the setting folder", folder.display()))?;
        Ok(Self { folder, files: HashMap::new() })
    }

    fn write(&mut self, record: &Record) -> Result<(), Error> {
        if record.value().is_null() {
            return Err(BadRecord::new("a line cannot be deleted").into());
        }
        let file = match self.files.entry(self.folder.join(format!("{}-{}", record.topic(), record.partition()))) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                let file = PartitionFile::open(entry.key())?;
                entry.insert(file)
            }
        };
        let (offset, member) = record.position();
        if file.last < Some((offset, member)) {
            writeln!(file.writer, "{offset} {member} {}", record.value().to_json())?;
            file.last = Some((offset, member));
        }
        Ok(())
    }

    fn flush(&mut self) -> Result<(), Error> {
        for file in self.files.values_mut() {
            file.writer.flush()?;
            file.writer.get_ref().sync_data()?;
        }
        Ok(())
    }
}

fn main() -> ExitCode {
    Program::new().with_source::<Lines>().with_sink::<Copies>().main()
}
