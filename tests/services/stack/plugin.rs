//! The connectors that `examples/lines.rs` adds.

use std::io::Write;
use std::path::Path;

use serde_json::json;

use crate::rig::{Db, Kind, Worker, merged, until};

async fn example() -> Worker {
    let mut worker = Worker::prepare("").with_failpoints();
    worker.program = Path::new(env!("CARGO_BIN_EXE_rowferry")).with_file_name("examples/lines");
    assert!(worker.program.exists(), "build it with cargo build --example lines");
    worker.resume().await;
    worker
}

#[tokio::test]
async fn the_examples_sink_writes_each_record_once_across_a_kill_and_keeps_the_bad_ones() {
    let mut worker = example().await;
    let (folder, name) = (worker.folder.path().join("copies"), worker.topic("bin").create(1).await.name);
    let bins =
        |numbers: std::ops::Range<i32>| numbers.map(|number| (format!("A{number}"), (number != 2).then_some(number)));
    let lines = || std::fs::read_to_string(folder.join(format!("{name}-0"))).unwrap_or_default();
    worker.topic("bin").send_bins(bins(0..2000)).await;
    worker.put("in", json!({"connector.class": "LinesSink", "topics": name, "folder": folder})).await;
    assert!(worker.until_failed("in").await.contains("a line cannot be deleted"));

    // The worker is killed between a flush and the commit of its offsets.
    worker.stop_connector("in").await;
    worker.change("in", json!({"errors.deadletterqueue.topic.name": worker.name("bad")})).await;
    let failpoint = worker.arm("sink.mirror", "before", "crash");
    drop(worker.request("PUT", &worker.path("in", "/resume")).send().await);
    worker.until_crashed(&failpoint).await;
    assert!(lines().lines().count() > 2);
    worker.resume().await;
    worker.topic("bin").send_bins(bins(2000..2100)).await;
    worker.drain(&["in"]).await;
    let line = |number| format!("{number} 0 {{\"code\":\"A{number}\",\"qty\":{number}}}\n");
    assert_eq!(lines(), String::from_iter((0..2100).filter(|number| *number != 2).map(line)));
    assert_eq!(worker.topic("bad").read().await[0].key, json!({"code": "A2"}));

    let (sink, file) = (worker.name("in"), worker.folder.path().join("offsets.json"));
    let offsets = async |arguments: &[&str]| worker.command(&[&["connectors", "offsets"], arguments].concat()).await;
    assert!(offsets(&["reset", &sink]).await.1.contains("run `rowferry connectors stop"));
    assert_eq!(worker.command(&["connectors", "stop", &sink]).await.0, 0);
    std::fs::write(&file, offsets(&["get", &sink]).await.1.replace(": 2100", ": 2099")).unwrap();
    std::fs::remove_dir_all(&folder).unwrap();
    assert_eq!(offsets(&["set", &sink, file.to_str().unwrap()]).await.0, 0);
    worker.tell("PUT", "in", "/resume").await;
    until("the last record again", async || lines(), |text| *text == line(2099)).await;
    worker.stop_connector("in").await;
    assert_eq!(offsets(&["reset", &sink]).await.0, 0);
    assert!(!offsets(&["get", &sink]).await.1.contains(": 2100"));
}

#[tokio::test]
async fn the_examples_source_publishes_each_line_once_across_a_kill() {
    let mut worker = example().await;
    let path = worker.folder.path().join("app.log");
    let config = json!({"connector.class": "LinesSource", "topic": worker.name("line")});
    let (code, refusal) = worker.call("PUT", &worker.path("out", "/config"), config.clone()).await;
    assert!(code == 400 && refusal["errors"][0]["key"] == "file", "{refusal}");
    worker.put("out", merged(config, json!({"file": path}))).await;
    assert!(worker.until_failed("out").await.contains("correct the setting file"));

    let mut file = std::fs::File::create(&path).unwrap();
    write!(file, "one\ntwo\nthr").unwrap();
    worker.tell("POST", "out", "/restart").await;
    worker.topic("line").until_count(2).await;
    worker.kill();
    writeln!(file, "ee").unwrap();
    worker.resume().await;

    let target = Db::new(Kind::Sqlite, "").await;
    worker.subscribe(&target, "line", json!({"auto.create": true})).await;
    target.until_rows("SELECT * FROM line ORDER BY start", &["0|one", "4|two", "8|three"]).await;
    worker.topic("line").until_count(3).await;
}
