//! The calls of Confluent's Schema Registry API that serializers use.

use axum::extract::Path;
use axum::http::StatusCode;
use axum::routing::{get, post};
use axum::{Json, Router};
use serde_json::{Value, json};

use super::reply::{ApiError, JsonBody};
use super::{Started, WorkerCell};
use crate::connector::Fault;
use crate::convert::Registry;
use crate::registry::{BuiltInRegistry, Catalog};

type Reply = Result<Json<Value>, ApiError>;

pub fn routes() -> Router<WorkerCell> {
    Router::new()
        .route("/schemas/ids/{id}", get(schema_by_id))
        .route("/subjects", get(subjects))
        .route("/subjects/{subject}", post(look_up))
        .route("/subjects/{subject}/versions", get(versions).post(register))
        .route("/subjects/{subject}/versions/{version}", get(version))
}

fn schema_not_found() -> ApiError {
    ApiError::coded(StatusCode::NOT_FOUND, 40403, "Schema not found")
}

fn ids_of<'a>(catalog: &'a Catalog, subject: &str) -> Result<&'a [u32], ApiError> {
    catalog
        .versions(subject)
        .ok_or_else(|| ApiError::coded(StatusCode::NOT_FOUND, 40401, format!("Subject '{subject}' not found.")))
}

/// `index` counts the subject's versions from 0.
fn describe(catalog: &Catalog, subject: &str, index: usize) -> Reply {
    let id = *ids_of(catalog, subject)?
        .get(index)
        .ok_or_else(|| ApiError::coded(StatusCode::NOT_FOUND, 40402, format!("Version {} not found.", index + 1)))?;
    Ok(Json(json!({"subject": subject, "version": index + 1, "id": id, "schema": catalog.schema(id)})))
}

fn schema_of(body: &Value) -> Result<&str, ApiError> {
    let invalid =
        |reason: &str| ApiError::coded(StatusCode::UNPROCESSABLE_ENTITY, 42201, format!("Invalid schema: {reason}"));
    if body["schemaType"].as_str().is_some_and(|kind| kind != "AVRO")
        || body["references"].as_array().is_some_and(|references| !references.is_empty())
    {
        return Err(invalid("the built-in registry holds only Avro schemas without references"));
    }
    let schema = body["schema"].as_str().ok_or_else(|| invalid("the body has no \"schema\" string"))?;
    BuiltInRegistry::check(schema).map(|()| schema).map_err(|reason| invalid(&reason))
}

async fn schema_by_id(Started(worker): Started, Path(id): Path<String>) -> Reply {
    match worker.services.registry.fetch(id.parse().map_err(|_| schema_not_found())?).await {
        Ok(text) => Ok(Json(json!({"schema": text.schema}))),
        Err(error) if error.fault == Fault::UnknownSchema => Err(schema_not_found()),
        Err(error) => Err(error.into()),
    }
}

async fn subjects(Started(worker): Started) -> Reply {
    Ok(Json(worker.services.registry.catalog().await?.subjects().collect()))
}

async fn versions(Started(worker): Started, Path(subject): Path<String>) -> Reply {
    Ok(Json((1..=ids_of(&*worker.services.registry.catalog().await?, &subject)?.len()).collect()))
}

async fn version(Started(worker): Started, Path((subject, version)): Path<(String, String)>) -> Reply {
    let catalog = worker.services.registry.catalog().await?;
    let number = if matches!(version.as_str(), "latest" | "-1") {
        Some(ids_of(&catalog, &subject)?.len())
    } else {
        version.parse().ok()
    };
    let invalid =
        || ApiError::coded(StatusCode::UNPROCESSABLE_ENTITY, 42202, "A version is a number from 1, or \"latest\".");
    describe(&catalog, &subject, number.and_then(|number| number.checked_sub(1)).ok_or_else(invalid)?)
}

async fn look_up(Started(worker): Started, Path(subject): Path<String>, JsonBody(body): JsonBody) -> Reply {
    let catalog = worker.services.registry.catalog().await?;
    let id = catalog.find(&subject, schema_of(&body)?);
    describe(
        &catalog,
        &subject,
        ids_of(&catalog, &subject)?.iter().position(|version| Some(*version) == id).ok_or_else(schema_not_found)?,
    )
}

async fn register(Started(worker): Started, Path(subject): Path<String>, JsonBody(body): JsonBody) -> Reply {
    Ok(Json(json!({"id": worker.services.registry.register(&subject, schema_of(&body)?).await?})))
}
