//! What only Confluent's registry has: contexts, deleted references and rules. A scripted one answers as its API says.

use axum::http::{HeaderMap, StatusCode, Uri};
use serde_json::{Value, json};

use super::support::converters;
use crate::rig::{BIN, BINS, Db, Kind, ScriptedRegistry, Worker, Writer, until};

fn bin_schema(fields: [(&str, Value); 2]) -> Value {
    json!({"type": "record", "name": "Bin", "fields": fields.map(|(name, ty)| json!({"name": name, "type": ty}))})
}

#[tokio::test]
async fn a_schema_in_a_context_is_read_with_its_deleted_reference() {
    let (worker, target, registry) =
        (Worker::start().await, Db::new(Kind::Sqlite, BIN).await, ScriptedRegistry::start().await);
    let (topic, code) =
        (worker.topic("bin").create(1).await, json!({"type": "enum", "name": "Code", "symbols": ["A1"]}));
    let of_default_context = bin_schema([("qty", json!("int")), ("other", json!("int"))]);
    registry.answer("/schemas/ids/9", 200, json!({"schema": of_default_context.to_string()}));
    let own = json!({"schema": bin_schema([("code", json!("Code")), ("qty", json!("int"))]).to_string(),
        "subject": format!(":.shop:{}-value", topic.name), "references": [{"name": "Code", "subject": "code", "version": 1}]});
    registry.answer(&format!("/schemas/ids/9?deleted=true&subject={}-value", topic.name), 200, own);
    registry.answer("/subjects/:.shop:code/versions/1", 404, json!({"error_code": 40402, "message": "deleted"}));
    registry.answer("/subjects/:.shop:code/versions/1?deleted=true", 200, json!({"schema": code.to_string()}));

    let mut records = topic.bins([("A1", None)]).await;
    records[0].value =
        Writer::new(9, bin_schema([("code", code), ("qty", json!("int"))])).encode(json!({"code": "A1", "qty": 4}));
    topic.send(&records).await;
    worker.subscribe(&target, "bin", json!({"value.converter.schema.registry.url": registry.url})).await;
    worker.drain(&["in"]).await;
    assert_eq!(target.rows(BINS).await, ["A1|4"]);
}

#[tokio::test]
async fn nothing_is_written_under_a_schema_whose_rule_would_encrypt_it() {
    let (worker, source, registry) =
        (Worker::start().await, Db::new(Kind::Sqlite, BIN).await, ScriptedRegistry::start().await);
    let schema = bin_schema([("code", json!(["null", "string"])), ("qty", json!(["null", "long"]))]);
    let rule = json!({"name": "hide", "kind": "TRANSFORM", "mode": "WRITEREAD", "type": "ENCRYPT", "tags": ["PII"]});
    let found = json!({"id": 9, "version": 1, "schema": schema.to_string(), "ruleSet": {"domainRules": [rule]}});
    registry.answer(&format!("/subjects/{}-value/versions/latest", worker.name("bin")), 200, found.clone());
    registry.answer("/schemas/ids/9", 200, found);
    source.run("INSERT INTO bin VALUES ('A1', 1)").await;
    for (key, value) in [("use.latest.version", "true"), ("use.schema.id", "9")] {
        let more = json!({"value.converter.schema.registry.url": registry.url,
            "value.converter.auto.register.schemas": false, format!("value.converter.{key}"): value});
        worker.put("out", worker.source_config(&source, "bin", more)).await;
        let reason = worker.until_failed("out").await;
        assert!(reason.contains(r#"the rule "hide" of type "ENCRYPT""#), "{reason}");
        worker.tell("DELETE", "out", "").await;
    }
    assert!(worker.topic("bin").read_raw().await.is_empty());
}

#[tokio::test]
async fn a_token_from_the_issuer_goes_with_each_request() {
    let (worker, source) = (Worker::start().await, Db::new(Kind::Sqlite, BIN).await);
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let answer = async |uri: Uri, headers: HeaderMap| match (
        uri.path(),
        uri.query(),
        headers["authorization"].to_str().unwrap(),
    ) {
        // The client's id and secret are a:b.
        ("/token", _, "Basic YTpi") => Ok(axum::Json(json!({"access_token": "t", "expires_in": 600}))),
        (_, Some("normalize=true"), "Bearer t") if headers["target-sr-cluster"] == "c" => {
            Ok(axum::Json(json!({"id": 7})))
        }
        _ => Err(StatusCode::UNAUTHORIZED),
    };
    let mut serving = tokio::task::JoinSet::new();
    serving.spawn(axum::serve(listener, axum::Router::new().fallback(answer)).into_future());
    let settings = json!({"schema.registry.url": url, "normalize.schemas": true, "bearer.auth.credentials.source": "OAUTHBEARER",
        "bearer.auth.issuer.endpoint.url": format!("{url}/token"), "bearer.auth.client.id": "a", "bearer.auth.client.secret": "wrong",
        "bearer.auth.logical.cluster": "c"});
    source.run("INSERT INTO bin VALUES ('A1', 1)").await;
    worker.put("out", worker.source_config(&source, "bin", converters("AvroConverter", settings))).await;
    assert!(
        worker.until_failed("out").await.contains("no token from bearer.auth.issuer.endpoint.url: it answered 401")
    );
    worker
        .change(
            "out",
            json!({"key.converter.bearer.auth.client.secret": "b", "value.converter.bearer.auth.client.secret": "b"}),
        )
        .await;
    let written =
        until("the record", async || worker.topic("bin").read_raw().await.pop().map(|raw| raw.value), Option::is_some)
            .await;
    assert_eq!(written.flatten().unwrap()[..5], [0, 0, 0, 0, 7]);
}
