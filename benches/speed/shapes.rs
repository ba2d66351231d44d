//! Other work than new rows on PostgreSQL.

use serde_json::json;

use crate::flow::{Flow, remove};
use crate::items;
use crate::rig::{Db, Kind};

const SINGLE_ROWS: i64 = 3000;

pub async fn databases(rows: i64) {
    for kind in [Kind::Postgres, Kind::MySql, Kind::Sqlite] {
        let (flow, bare) = (Flow::of_items(kind).await, Db::new(kind, &items::table(kind, false)).await);
        for (what, statement) in [("inserts", items::insert as fn(&Db, _) -> _), ("updates", items::update)] {
            let without = items::write(&bare, 1..rows + 1, statement).await;
            let with = items::write(&flow.source, 1..rows + 1, statement).await;
            println!(
                "{kind:?} {what}: application {with:.0}/s, {:.2} of {without:.0}/s with no triggers",
                with / without
            );
            flow.carry(&format!("{kind:?} {what}"), rows).await;
        }
        items::check_equal(&flow.source, &flow.target).await;
        let mut rates = [0.0; 2];
        for (db, rate) in [&bare, &flow.source].into_iter().zip(&mut rates) {
            let commits: String = (1..=SINGLE_ROWS)
                .map(|n| format!("BEGIN; {}; COMMIT;", items::insert(db, rows + n..rows + n + 1)))
                .collect();
            *rate = SINGLE_ROWS as f64 / crate::meter::seconds(db.run(&commits)).await;
        }
        println!(
            "{kind:?} commits of one row: application {:.0}/s, {:.2} of {:.0}/s",
            rates[1],
            rates[1] / rates[0],
            rates[0]
        );
        remove(bare).await;
        flow.end().await;
    }
}

/// Orders with their lines, on PostgreSQL.
pub async fn orders() -> Flow {
    let tables = "CREATE TABLE orders (id bigint PRIMARY KEY, customer text, placed timestamptz);
        CREATE TABLE line (order_id bigint REFERENCES orders, number int, sku text, quantity int, price numeric(12, 2),
            PRIMARY KEY (order_id, number))";
    let children = json!({"children": "lines", "children.lines.table": "line"});
    let (source, target) = (Db::new(Kind::Postgres, tables).await, Db::new(Kind::Postgres, tables).await);
    Flow::start(source, target, "orders", children.clone(), children).await
}

pub async fn place_orders(flow: &Flow, orders: i64, lines: i64) {
    let script = format!(
        "INSERT INTO orders SELECT n, 'customer-' || n % 50000, now() FROM generate_series(1, {orders}) n;
         INSERT INTO line SELECT n, l, 'sku-' || (n + l) % 9000, l % 9, (n % 5000) / 100.0
            FROM generate_series(1, {orders}) n, generate_series(1, {lines}) l; ANALYZE orders, line"
    );
    flow.source.run(&script).await;
}

pub async fn check_lines(flow: &Flow) {
    flow.target.until_same_as(&flow.source, "SELECT count(*), sum(hashtext(line::text)) FROM line").await;
}

pub async fn children(count: i64) {
    let flow = orders().await;
    place_orders(&flow, count, 5).await;
    flow.carry("new orders", count).await;
    flow.source.run("UPDATE orders SET customer = 'other'").await;
    flow.carry("changed orders", count).await;
    check_lines(&flow).await;
    flow.end().await;
}
