//! Accounts that may do little.

use serde_json::{Value, json};

use super::{
    PASSWORD, account, command, file, has_table, lines, listed, post, run, source, until_delivered, worker_for,
};
use crate::rig::{BIN, BINS, Db, Kind, Worker, rowferry};

const ODD: &str = "\"it's \\ // ; odd\"";

/// As the database's own client would, whose `DELIMITER` is no SQL.
async fn run_script(db: &Db, script: &str) {
    db.another_session().await.run(&script.replace("DELIMITER //\n", "").replace(" //\n", ";\n")).await;
}

on_databases!(a_script_lets_a_worker_with_no_ddl_rights_serve_its_tables);
async fn a_script_lets_a_worker_with_no_ddl_rights_serve_its_tables(kind: Kind) {
    let db = Db::new(kind, &format!("{BIN}; INSERT INTO bin VALUES ('A1', 1); CREATE TABLE {ODD} (id int)"))
        .await
        .admin()
        .await;
    let url = if kind == Kind::Sqlite { db.url.clone() } else { account(&db).await.1 };
    let worker = worker_for(&url, "require.publication=true").await;
    let export = async || {
        let mut arguments = vec!["publications", "export", "shop", "bin", ODD, "--sql", "--url", &worker.url];
        arguments.extend(if kind == Kind::MySql { &["--db-admin", "app"][..] } else { &[] });
        let printed = rowferry(&arguments).await;
        assert!(printed.status.success(), "{printed:?}");
        String::from_utf8(printed.stdout).unwrap()
    };
    let script = export().await;
    assert!(
        !has_table(&db, "rowferry_publications").await && !has_table(&db, "p_bin").await && !script.contains(PASSWORD)
    );
    run_script(&db, &script).await;
    assert_eq!(listed(&worker, "").await, ["bin Published", "it's \\ // ; odd Published"]);
    assert_eq!(lines(&worker.get("/databases/shop/history").await, &["action", "succeeded"]), ["script 2"]);

    db.run(&format!("INSERT INTO bin VALUES ('B2', 2); INSERT INTO {ODD} VALUES (1)")).await;
    worker.put("out", source(&worker, &format!("bin,{ODD}"), json!({}))).await;
    worker.until_healthy("out").await;
    let target = until_delivered(&worker, &db).await;
    db.run("DELETE FROM bin WHERE code = 'A1'").await;
    target.until_same_as(&db, BINS).await;
    worker.drain(&["out"]).await;
    if kind == Kind::Sqlite {
        return;
    }

    db.run("ALTER TABLE bin ADD COLUMN note text; INSERT INTO bin VALUES ('C3', 3, 'kept')").await;
    assert!(worker.until_failed("out").await.contains("publish it again"));
    run_script(&db, &export().await).await;
    worker.change("in", json!({"auto.evolve": true})).await;
    worker.tell("POST", "out", "/restart").await;
    target.until_same_as(&db, BINS).await;
}

on_databases!(an_administrator_publishes_for_the_worker_and_is_forgotten: postgres Postgres, mysql MySql);
async fn an_administrator_publishes_for_the_worker_and_is_forgotten(kind: Kind) {
    let db = Db::new(kind, &format!("{BIN}; INSERT INTO bin VALUES ('A1', 1)")).await.admin().await;
    let ((_, url), (dba, _)) = (account(&db).await, account(&db).await);
    db.run(&match kind {
        Kind::Postgres => format!("ALTER USER {dba} SUPERUSER"),
        _ => format!("GRANT ALL ON *.* TO {dba} WITH GRANT OPTION"),
    })
    .await;
    let worker = worker_for(&url, "").await;
    let as_dba = |password: Value| json!({"tables": ["bin"], "administrator": {"user": dba, "password": password}});
    // It is too long to turn up in a port, a time or a random name.
    let number = 4_471_935_208_617_u64;
    let secret = number.to_string();
    for wrong in [json!(format!("wrong-{secret}")), json!(number)] {
        let (code, reply) = worker.call("POST", "/databases/shop/publish", as_dba(wrong)).await;
        assert!(code == 400 && !reply.to_string().contains(&secret), "{reply}");
    }
    assert_eq!(post(&worker, "publish", as_dba(PASSWORD.into())).await["succeeded"], 1);
    let (code, text) = command(&worker, &["publications", "remove", "shop", "bin"]).await;
    assert!(code == 1 && text.contains("give an administrator's credentials"), "{text}");

    worker.put("out", source(&worker, "bin", json!({"columns.exclude": "qty"}))).await;
    assert!(worker.until_failed("out").await.contains("settings that shape the triggers"));
    worker.change("out", json!({"columns.exclude": null})).await;
    db.run("INSERT INTO bin VALUES ('B2', 2)").await;
    until_delivered(&worker, &db).await;
    worker.tell("DELETE", "out", "").await;
    assert_eq!(post(&worker, "unpublish", as_dba(PASSWORD.into())).await["succeeded"], 1);
    assert!(!has_table(&db, "p_bin").await && !worker.log().contains(&secret));
    assert_eq!(lines(&worker.get("/databases/shop/history").await, &["account"]), [dba.as_str(); 2]);
}

on_databases!(validate_names_the_rights_that_are_missing: postgres Postgres, mysql MySql);
async fn validate_names_the_rights_that_are_missing(kind: Kind) {
    let db = Db::new(kind, BIN).await;
    let (name, url) = account(&db).await;
    db.admin().await.run(&format!("GRANT SELECT, INSERT ON bin TO {name}")).await;
    let worker = Worker::prepare(&format!("databases.shop.url={url}"));
    let sink = json!({"name": "in", "connector.class": "SubscriptionSink", "connection.name": "shop", "topics": "bin"});
    let out = file(&worker, "out.json", source(&worker, "bin", json!({"name": "out"})).to_string());
    let arguments = ["validate", &worker.arguments[1], &out, &file(&worker, "in.json", sink.to_string())];
    let (code, text) = run(&arguments).await;
    let phrases = ["lacks TRIGGER", "CREATE", "lacks UPDATE, DELETE for", "rowferry_offsets", "out and in cannot run"];
    assert!(code == 1 && phrases.iter().all(|phrase| text.contains(phrase)), "{text}");

    db.admin()
        .await
        .run(&match kind {
            Kind::Postgres => format!("GRANT ALL ON bin TO {name}; GRANT CREATE ON SCHEMA public TO {name}"),
            _ => format!("GRANT ALL ON {}.* TO {name}; GRANT PROCESS ON *.* TO {name}", super::schema_of(&db)),
        })
        .await;
    let (code, text) = run(&arguments).await;
    assert!(
        code == 0 && !has_table(&db, "rowferry_mutex").await && !has_table(&db, "rowferry_offsets").await,
        "{text}"
    );
}

#[tokio::test]
async fn a_mysql_account_that_cannot_see_triggers_stops_at_a_swapped_table_until_it_is_published_again() {
    let db = Db::new(Kind::MySql, &format!("{BIN}; INSERT INTO bin VALUES ('A1', 1)")).await.admin().await;
    let (name, url) = account(&db).await;
    db.run(&format!("GRANT PROCESS ON *.* TO {name}")).await;
    let worker = worker_for(&url, "").await;
    let export = ["publications", "export", "shop", "bin", "--sql", "--url", &worker.url];
    let publish = async |more: &[&str]| {
        run_script(&db, &String::from_utf8(rowferry(&[&export, more].concat()).await.stdout).unwrap()).await;
    };
    publish(&["--db-admin", "app"]).await;
    worker.put("out", source(&worker, "bin", json!({}))).await;
    let target = until_delivered(&worker, &db).await;
    db.run("CREATE TABLE copy LIKE bin; INSERT INTO copy VALUES ('A1', 2); RENAME TABLE bin TO retired, copy TO bin")
        .await;
    assert!(worker.until_failed("out").await.contains("publish it again"));
    // The worker's own account exports this script.
    publish(&[]).await;
    worker.tell("POST", "out", "/tasks/0/restart").await;
    worker.until_gap("out", "swapped").await;
    db.run("INSERT INTO bin VALUES ('B2', 2)").await;
    target.until_same_as(&db, BINS).await;
}

#[tokio::test]
async fn validate_names_a_right_that_is_missing_on_a_partition() {
    let db =
        Db::new(Kind::Postgres, &format!("{BIN} PARTITION BY LIST (code); CREATE TABLE rest PARTITION OF bin DEFAULT"))
            .await;
    db.run(&format!("REVOKE ALL ON rest FROM {}_source", db.name())).await;
    let worker = Worker::prepare(&format!("databases.shop.url={}", db.source_url()));
    let out = file(&worker, "out.json", source(&worker, "bin", json!({"name": "out"})).to_string());
    let (code, text) = run(&["validate", &worker.arguments[1], &out]).await;
    assert!(code == 1 && text.contains("lacks TRIGGER (also on any partitions)"), "{text}");
}
