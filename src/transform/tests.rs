//! Tests the transforms and their settings, partly against results of Apache Kafka's own classes.

use std::sync::Arc;

use serde_json::{Value as Json, json};

use super::message::Datum;
use super::{Chain, Message, TransformOutcome, Transforms};
use crate::config::{Problems, Properties, Reader};
use crate::connector::{Direction, ErrorClass};
use crate::convert::Converter;
use crate::record::{Header, Op, Value};

fn read(config: &Json, direction: Direction) -> Result<Transforms, Problems> {
    let properties: Properties = serde_json::from_value(config.clone()).unwrap();
    let mut reader = Reader::new(&properties);
    let transforms = Transforms::read(&mut reader, direction);
    reader.finish(transforms)
}

/// Returns the config of these transforms, whose aliases are their indexes.
fn config_of(steps: &Json) -> Json {
    let steps = steps.as_array().unwrap();
    let mut config =
        json!({"transforms": (0..steps.len()).map(|place| place.to_string()).collect::<Vec<_>>().join(",")});
    for (place, step) in steps.iter().enumerate() {
        for (key, value) in step.as_object().unwrap() {
            config[format!("transforms.{place}.{key}")] = value.clone();
        }
    }
    config
}

fn chain(steps: Json) -> Chain {
    read(&config_of(&steps), Direction::Sink).unwrap().open()
}

fn message(key: Value, value: Value) -> Message {
    Message {
        topic: "shop.orders".into(),
        key: key.into(),
        value: value.into(),
        headers: vec![Header::new("trace", "abc")],
        op: None,
        partition: Some(2),
        offset: Some(31),
        timestamp_ms: Some(1_740_746_096_789),
    }
}

fn plain(json: Json) -> Value {
    Converter::of_class("json", &[("schemas.enable", "false")]).read_now(json.to_string()).unwrap()
}

fn headers_of(message: &Message) -> Json {
    let text = |bytes: &[u8]| String::from_utf8(bytes.to_vec()).unwrap();
    message.headers.iter().map(|header| (text(&header.name), text(header.value.as_ref().unwrap()))).collect()
}

/// The service tests check that the results on file are those of Apache Kafka's own classes.
#[test]
fn transforms_and_converters_give_what_kafkas_own_give() {
    let file: Json = serde_json::from_str(include_str!("../../tests/java/cases.json")).unwrap();
    let (cases, results) = (file["cases"].as_array().unwrap(), include_str!("../../tests/java/results.jsonl").lines());
    assert_eq!(cases.len(), results.clone().count());
    let mut differences = Vec::new();
    for (case, expected) in cases.iter().zip(results) {
        let expected: Json = serde_json::from_str(expected).unwrap();
        let read = |json: &Json| {
            if json.is_null() {
                Value::Null
            } else {
                Converter::of_class("json", &[]).read_now(json.to_string()).unwrap()
            }
        };
        let mut message = message(read(&file["key"]), read(&file["values"][case["value"].as_str().unwrap()]));
        let outcome = chain(case["steps"].clone()).apply(&mut message).unwrap();
        let write = |class, datum: &Datum| Converter::of_class(class, &[]).write_now(&datum.value, &datum.outline);
        let as_json = |datum| write("json", datum).map_or(Json::Null, |text| serde_json::from_str(&text).unwrap());
        let mut ours = json!({
            "topic": message.topic, "key_text": write("string", &message.key), "key": as_json(&message.key),
            "value": as_json(&message.value), "headers": headers_of(&message)});
        if case["value"] == "plain" {
            ours["value"]["schema"] = Json::Null;
        }
        if json!((outcome == TransformOutcome::Kept).then_some(&ours)) != expected {
            differences.push(format!("{case}\nours   {ours}\ntheirs {expected}"));
        }
    }
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}

#[test]
fn a_delete_passes_every_transform_of_values_as_a_delete() {
    let mut chain = chain(json!([
        {"type": "MaskField$Value", "fields": "a"}, {"type": "HoistField$Value", "field": "a"},
        {"type": "HeaderFrom$Value", "fields": "a", "headers": "a", "operation": "move"}, {"type": "ValueToKey", "fields": "id"}]));
    let mut delete = message(plain(json!({"site": "n", "id": 7})), Value::Null);
    assert_eq!(chain.apply(&mut delete), Ok(TransformOutcome::Kept));
    assert_eq!((delete.key.value.to_json().as_str(), delete.value.value), (r#"{"id":7}"#, Value::Null));
    let error = chain.apply(&mut message(plain(json!({"site": "n"})), Value::Null)).unwrap_err();
    assert!(error.message.contains("a tombstone has no value"), "{error}");
}

#[test]
fn a_value_that_does_not_fit_is_an_error_of_its_record_and_a_missing_field_one_of_the_setup() {
    let time = json!({"type": "TimestampConverter$Value", "field": "a", "target.type": "Date", "format": "yyyy-MM-dd"});
    for (step, value, class) in [
        (json!({"type": "Cast$Value", "spec": "a:int8"}), json!(128), ErrorClass::Record),
        (json!({"type": "Cast$Value", "spec": "a:int32"}), json!("1.5"), ErrorClass::Record),
        (json!({"type": "Cast$Value", "spec": "a:float32"}), json!(1e300), ErrorClass::Record),
        (time.clone(), json!("2025-02-30"), ErrorClass::Record),
        (time.clone(), json!("2025-02-28 and more"), ErrorClass::Record),
        (time, json!(true), ErrorClass::Setup),
        (json!({"type": "ExtractField$Value", "field": "b"}), json!(1), ErrorClass::Setup),
        (json!({"type": "InsertField$Value", "topic.field": "a"}), json!(1), ErrorClass::Setup),
    ] {
        let error = chain(json!([step])).apply(&mut message(Value::Null, plain(json!({"a": value})))).unwrap_err();
        assert_eq!(error.class(), class, "{error}");
    }
}

#[test]
fn records_of_one_schema_come_out_with_one_schema() {
    let mut converter = Converter::of_class("json", &[("schemas.enable", "false")]);
    let mut chain = chain(json!([
        {"type": "Flatten$Value"}, {"type": "Cast$Value", "spec": "id:int32"}, {"type": "InsertField$Value", "offset.field": "o"},
        {"type": "ReplaceField$Value", "renames": "o:at"}, {"type": "ValueToKey", "fields": "id"}, {"type": "HoistField$Value", "field": "row"}]));
    let mut schemas = |json: Json| {
        let mut message = message(Value::Null, converter.read_now(json.to_string()).unwrap());
        chain.apply(&mut message).unwrap();
        [message.key.value, message.value.value]
            .map(|value| if let Value::Row(row) = value { row.schema } else { panic!() })
    };
    let (first, second) = (schemas(json!({"id": 1, "n": {"a": "x"}})), schemas(json!({"id": 2, "n": {"a": null}})));
    assert!(Arc::ptr_eq(&first[0], &second[0]) && Arc::ptr_eq(&first[1], &second[1]));
}

#[test]
fn the_new_record_state_follows_each_way_to_handle_deletes() {
    let row = json!({"id": 7, "site": "north"});
    let change = |op: &str, before: &Json, after: &Json| {
        plain(json!({"before": before, "after": after, "source": {"table": "orders", "lsn": 5}, "op": op, "ts_ms": 9}))
    };
    let outcomes = |settings: Json| {
        let mut step = json!({"type": "io.debezium.transforms.ExtractNewRecordState"});
        step.as_object_mut().unwrap().extend(settings.as_object().unwrap().clone());
        let mut chain = chain(json!([step]));
        [change("u", &Json::Null, &row), change("d", &row, &Json::Null), Value::Null].map(|value| {
            let mut message = message(Value::Null, value);
            message.headers.clear();
            let outcome = chain.apply(&mut message).unwrap();
            let shown = format!("{} {} {}", message.topic, message.value.value.to_json(), headers_of(&message));
            if outcome == TransformOutcome::Kept {
                shown.replace(['"'], "").replace("shop.orders ", "").replace(" {}", "")
            } else {
                "dropped".to_owned()
            }
        })
    };
    let mode = |mode: &str| outcomes(json!({"delete.tombstone.handling.mode": mode}));
    let (flat, rewritten) =
        ("{id:7,site:north}", ["{id:7,site:north,__deleted:false}", "{id:7,site:north,__deleted:true}"]);
    assert_eq!(outcomes(json!({})), [flat, "null", "dropped"]);
    assert_eq!(mode("drop"), [flat, "dropped", "dropped"]);
    assert_eq!(mode("rewrite"), [rewritten[0], rewritten[1], "dropped"]);
    assert_eq!(mode("rewrite-with-tombstone"), [rewritten[0], rewritten[1], "null"]);
    assert_eq!(outcomes(json!({"drop.tombstones": "false"})), [flat, "dropped", "null"]);
    assert_eq!(
        outcomes(
            json!({"add.fields": "op,source.lsn,table:origin,unknown", "add.headers": "ts_ms", "route.by.field": "site"})
        ),
        [
            "north {id:7,site:north,__op:u,__source_lsn:5,__origin:orders} {__ts_ms:9}",
            "north null {__ts_ms:9}",
            "dropped"
        ]
    );

    let mut our_delete =
        Message { headers: vec![Header::new(Op::HEADER, "delete")], ..message(Value::Null, Value::Null) };
    assert_eq!(chain(json!([{"type": "ExtractNewRecordState"}])).apply(&mut our_delete), Ok(TransformOutcome::Kept));
}

#[test]
fn every_problem_of_the_transforms_is_reported_with_its_key() {
    let mut config = config_of(&json!([
        {"type": "org.apache.kafka.connect.transforms.Cast", "spec": "a:int8"},
        {"type": "RegexRouter", "regex": "(a)", "replacement": "$2", "predicate": "nobody"},
        {"type": "RegexRouter", "regex": "(?=a)", "replacement": "b", "negate": "true"},
        {"type": "InsertField$Key", "offset.field": "o"},
        {"type": "TimestampRouter", "timestamp.format": "QQ", "topic.formt": "a"}]));
    config["transforms.9.type"] = json!("Filter");
    let Err(Problems(problems)) = read(&config, Direction::Source) else { panic!("it is valid") };
    let expected = [
        ("transforms.0.type", "did you mean \"Cast$Value\""),
        ("transforms.1.replacement", "names no group"),
        ("transforms.1.predicate", "not one of the aliases"),
        ("transforms.2.regex", "look-around"),
        ("transforms.2.negate", "no predicate"),
        ("transforms.3.offset.field", "no offset yet"),
        ("transforms.4.timestamp.format", "the letter Q"),
        ("transforms.9.type", "not in transforms"),
        ("transforms.4.topic.formt", "did you mean \"transforms.4.topic.format\""),
    ];
    assert_eq!(problems.len(), expected.len(), "{problems:#?}");
    for (problem, (key, phrase)) in problems.iter().zip(expected) {
        assert!(problem.key == key && problem.message.contains(phrase), "{key}: {problem:?}");
    }
}

#[test]
fn a_cast_keeps_a_floats_whole_value_and_debeziums_placeholder() {
    let cast = |value: Value, to: &str| {
        let mut message = message(Value::Null, value);
        chain(json!([{"type": "Cast$Value", "spec": to}])).apply(&mut message).unwrap();
        message.value.value
    };
    assert_eq!(cast(Value::Float32(123_456_792.0), "int64"), Value::Int(123_456_792));
    assert_eq!(cast(Value::Float64(2_f64.powi(62)), "int64"), Value::Int(1 << 62));
    let placeholder = Value::Bytes(b"__debezium_unavailable_value".to_vec());
    assert_eq!(cast(placeholder.clone(), "string"), placeholder);
}

#[test]
fn flattening_refuses_to_copy_names_without_end() {
    let members = |count: usize| (0..count).map(|number| (format!("a{number}"), json!(1))).collect::<Json>();
    for (name, count, reason) in [("n".repeat(400_000), 5000, "16 MiB"), ("n".to_owned(), 10_000, "10000 fields")] {
        let mut as_map = plain(json!({&name: 1}));
        *as_map.member_mut(&name).unwrap() = Value::Map((0..count).map(|n| (n.to_string(), 1.into())).collect());
        for value in [plain(json!({name: members(count)})), as_map] {
            let error = chain(json!([{"type": "Flatten$Value"}])).apply(&mut message(Value::Null, value)).unwrap_err();
            assert!(error.message.contains(reason), "{error}");
        }
    }
}

#[test]
fn confluents_transforms_route_and_drop() {
    let order = || plain(json!({"to": {"land": "SE"}, "day": "28.02.2025", "at": null, "ms": 86_400_000}));
    let by_time = |keys: &str| json!({"type": "MessageTimestampRouter", "message.timestamp.keys": keys, "message.timestamp.format": "dd.MM.yyyy"});
    for (step, topic) in [
        (json!({"type": "ExtractTopic$Key"}), Some("k")),
        (json!({"type": "ExtractTopic$Header", "field": "trace"}), Some("abc")),
        (json!({"type": "ExtractTopic$Value", "field": "$.to.land", "field.format": "JSON_PATH"}), Some("SE")),
        (json!({"type": "ExtractTopic$Value", "field": "at", "skip.missing.or.null": "true"}), Some("shop.orders")),
        (json!({"type": "ExtractTopic$Value", "field": "at"}), None),
        (by_time("other,at,day"), Some("shop.orders-2025.02.28")),
        (by_time("ms"), Some("shop.orders-1970.01.02")),
        (by_time("at"), None),
        (json!({"type": "Filter$Value", "filter.condition": "$[?(@.other == 1)]", "filter.type": "exclude"}), None),
    ] {
        let mut message = message("k".into(), order());
        let routed = chain(json!([step])).apply(&mut message).ok().map(|_| &*message.topic);
        assert_eq!(routed, topic, "{step}");
    }
    let mut message = message("k".into(), order());
    let steps = json!([{"type": "Drop$Key"}, {"type": "TombstoneHandler", "behavior": "fail"}, {"type": "Drop$Value"}, {"type": "TombstoneHandler"}]);
    assert_eq!((chain(steps).apply(&mut message), message.key.value), (Ok(TransformOutcome::Dropped), Value::Null));
}
