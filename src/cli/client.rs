//! Talks to a worker's REST API.

use std::time::Duration;

use reqwest::{Method, Url};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::Failure;

#[derive(clap::Args)]
pub struct WorkerAddress {
    /// The worker's REST API.
    #[arg(long, default_value = "http://127.0.0.1:8083")]
    pub url: Url,
}

pub struct Client {
    base: Url,
    http: reqwest::Client,
}

impl Client {
    pub fn new(base: Url) -> Result<Self, Failure> {
        let builder = reqwest::Client::builder().timeout(Duration::from_secs(120));
        let is_local = matches!(base.host_str(), Some("127.0.0.1" | "localhost" | "[::1]"));
        Ok(Self { base, http: if is_local { builder.no_proxy() } else { builder }.build()? })
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &[&str]) -> Result<T, Failure> {
        self.call(Method::GET, path, None).await
    }

    pub async fn call<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &[&str],
        body: Option<&Value>,
    ) -> Result<T, Failure> {
        self.request(method, path, &[], body).await
    }

    pub async fn request<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &[&str],
        query: &[(&str, String)],
        body: Option<&impl Serialize>,
    ) -> Result<T, Failure> {
        let mut url = self.base.clone();
        if !query.is_empty() {
            url.query_pairs_mut().extend_pairs(query);
        }
        url.path_segments_mut().map_err(|()| "--url must be like http://127.0.0.1:8083")?.pop_if_empty().extend(path);
        let request = body.into_iter().fold(self.http.request(method, url), |request, body| request.json(body));
        let origin = self.base.origin().ascii_serialization();
        let response = request.send().await.map_err(|_| {
            format!("no worker answers at {origin}; start one with `rowferry run`, or give its address with --url")
        })?;
        let status = response.status();
        let bytes = response.bytes().await.unwrap_or_default();
        if !status.is_success() {
            let body: Value = serde_json::from_slice(&bytes).unwrap_or_default();
            return Err(body["message"]
                .as_str()
                .map_or_else(|| format!("{origin} answered {status}"), str::to_owned)
                .into());
        }
        serde_json::from_slice(if bytes.is_empty() { b"null" } else { &bytes })
            .map_err(|_| format!("{origin} does not answer as a rowferry worker does").into())
    }
}
