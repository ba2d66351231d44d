//! What goes in comes out.

use serde_json::json;

use crate::rig::{Db, Kind, Worker};

/// Publishes the table `sample`, half by backfill and half by trigger, into a table that the sink creates.
async fn carry(source: &Db, fill: &str, target: &Db) -> Worker {
    let worker = Worker::start().await;
    source.run(&fill.replace("{id}", "0")).await;
    worker.publish(source, "sample", json!({})).await;
    source.run(&fill.replace("{id}", "1")).await;
    worker.subscribe(target, "sample", json!({"auto.create": true})).await;
    worker.drain(&["out", "in"]).await;
    assert_eq!(target.rows("SELECT adb_error_text FROM rowferry_exceptions").await, [""; 0]);
    worker
}

const ALL: &str = "SELECT * FROM sample ORDER BY 1";

#[tokio::test]
async fn postgres_columns_keep_their_values_and_their_types() {
    let table = "CREATE TABLE sample (id int PRIMARY KEY, a boolean, b smallint, c bigint, d real, e double precision, f numeric(38,9),
        g varchar(12), h char(4), i text, j bytea, k date, l time, m timestamp, n timestamptz(3), o uuid, p json, q jsonb)";
    let fill = r#"INSERT INTO sample VALUES
        ({id}1, true, -32768, -9223372036854775808, 0.1, 1e-320, -99999999999999999999999999999.999999999, 'größe 🚢', 'ab', E'a\n\'"\\',
         '\x00ff10', '0001-01-01', '23:59:59.999999', '2025-03-30 02:20:00.000917', '1961-02-03 04:05:06.789+02',
         'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11', '{"b": 1,  "a": [1e400]}', '{"k": [1]}'),
        ({id}2, false, 32767, 9223372036854775807, '-Infinity', 'NaN', 0.000000001, '', '', '', '', '4713-01-01 BC', '00:00',
         '9999-12-31 23:59:59.999999', '2025-10-26 02:20:00Z', '00000000-0000-0000-0000-000000000000', 'null', '"text"');
        INSERT INTO sample (id) VALUES ({id}3)"#;
    let (source, target) = (Db::new(Kind::Postgres, table).await, Db::new(Kind::Postgres, "").await);
    carry(&source, fill, &target).await;
    let types = "SELECT attname, format_type(atttypid, atttypmod), attnotnull FROM pg_attribute WHERE attrelid = 'sample'::regclass AND attnum > 0 ORDER BY attnum";
    for query in [ALL, types] {
        assert_eq!(target.rows(query).await, source.rows(query).await);
    }
}

#[tokio::test]
async fn sqlite_values_keep_their_storage_class_whatever_their_column_says() {
    let columns = ["a", "b", "c", "d", "e", "f", "g", "h", "i", "j", "k", "l", "m"];
    let table = "CREATE TABLE sample (id integer PRIMARY KEY, a boolean, b int, c real, d decimal(10,2), e text, f blob, g date, h time, i datetime, j uuid, k json, l numeric, m)";
    let fill = "INSERT INTO sample VALUES
        ({id}1, 1, -9223372036854775808, 0.1, 12.5, 'größe', x'00ff10', '2025-01-01', '10:00:00.000917', '2025-05-05 10:00:00', 'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11', '{\"k\": [1]}', 1e40, 'any'),
        ({id}2, 5, 'many', 9e999, 0.1 + 0.2, x'00ff10', 'text', 1735689600, '9am', '2025-05-05T10:00:00.5Z', 'A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11', 7, 'n/a', 1.5),
        ({id}3, 'true', 1.5, 'x', 3, 'a' || char(0) || 'b', 7, '2025-02-30', '10:00', 2460000.5, x'01', '12', 12, x'ff');
        INSERT INTO sample (id) VALUES ({id}4)";
    let (source, target) = (Db::new(Kind::Sqlite, table).await, Db::new(Kind::Sqlite, table).await);
    carry(&source, fill, &target).await;
    let exact = format!(
        "SELECT id, {} FROM sample ORDER BY 1",
        columns.map(|name| format!("typeof({name}), quote({name}), hex({name})")).join(", ")
    );
    assert_eq!(target.rows(&exact).await, source.rows(&exact).await);
}

#[tokio::test]
async fn values_go_from_postgres_through_sqlite_and_back_unchanged() {
    let table = "CREATE TABLE sample (id int PRIMARY KEY, a boolean, b double precision, c numeric(12,2), d numeric(30,4), e text, f bytea,
        g date, h time, i timestamp, j timestamptz, k uuid, l jsonb)";
    let fill = r#"INSERT INTO sample VALUES ({id}1, true, 'NaN', 1234567890.10, 12345678901234567890123456.0001, '007', '\x00', '2025-01-01',
        '10:00:00.000917', '2025-05-05 10:00:00.000917', '2025-05-05 10:00:00+02', 'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11', '12345678901234567890123')"#;
    let (source, between, target) =
        (Db::new(Kind::Postgres, table).await, Db::new(Kind::Sqlite, "").await, Db::new(Kind::Postgres, "").await);
    carry(&source, fill, &between).await;
    assert_eq!(
        between.rows("SELECT DISTINCT c, i, j FROM sample").await,
        ["1234567890.1|2025-05-05 10:00:00.000917|2025-05-05 08:00:00+00:00"]
    );
    carry(&between, "", &target).await;
    assert_eq!(target.rows(ALL).await, source.rows(ALL).await);
}
