//! Talks to a worker's REST API.

use std::collections::VecDeque;
use std::path::PathBuf;
use std::time::Duration;

use indicatif::ProgressBar;
use reqwest::{Certificate, Method, RequestBuilder, Response, StatusCode, Url};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::failure::Failure;
use super::output::printable;
use crate::config::files;
use crate::connector::{Error, Fault, Result};
use crate::outage;

pub const DEFAULT_URL: &str = "http://127.0.0.1:8083";
const A_DAY: Duration = Duration::from_secs(86_400);

#[derive(clap::Args)]
pub struct WorkerAddress {
    /// The worker's REST API.
    #[arg(long, env = "ROWFERRY_URL", hide_env_values = true, default_value = DEFAULT_URL)]
    url: Url,
    #[command(flatten)]
    credentials: ApiCredentials,
}

#[derive(clap::Args, Default)]
pub struct ApiCredentials {
    /// A user and password. Other users of this machine can see an argument, but not the variable.
    #[arg(long, env = "ROWFERRY_USER", hide_env_values = true, value_name = "NAME:PASSWORD")]
    user: Option<String>,
    /// A bearer token, which wins over a user.
    #[arg(long, env = "ROWFERRY_TOKEN", hide_env_values = true)]
    token: Option<String>,
    /// A PEM file of the authorities to trust, instead of the system's.
    #[arg(long, env = "ROWFERRY_CACERT", value_name = "FILE")]
    cacert: Option<PathBuf>,
}

impl WorkerAddress {
    pub fn new(url: Url, credentials: ApiCredentials) -> Self {
        Self { url, credentials }
    }
}

// The options of a command that asks a worker and prints its answer.
#[derive(clap::Args)]
pub struct ClientOptions {
    #[command(flatten)]
    pub worker: WorkerAddress,
    /// Print JSON, for scripts.
    #[arg(long)]
    pub json: bool,
}

/// A client of a worker's REST API. Its errors are worded for the user, and never show the URL's password.
pub struct ApiClient {
    address: WorkerAddress,
    http: reqwest::Client,
}

impl ApiClient {
    /// Makes a client of a worker that asks for no credentials.
    pub fn new(url: Url) -> Result<Self, Failure> {
        Self::connect(WorkerAddress::new(url, ApiCredentials::default()))
    }

    pub fn connect(address: WorkerAddress) -> Result<Self, Failure> {
        let mut builder = reqwest::Client::builder().timeout(Duration::from_secs(120));
        if let Some(path) = &address.credentials.cacert {
            let bytes = files::read_bytes(path).map_err(|error| format!("{}: {error}", path.display()))?;
            let authorities = Certificate::from_pem_bundle(&bytes).ok().filter(|found| !found.is_empty());
            builder = builder
                .tls_certs_only(authorities.ok_or_else(|| format!("{} holds no PEM certificate", path.display()))?);
        }
        let is_local = matches!(address.url.host_str(), Some("127.0.0.1" | "localhost" | "[::1]"));
        Ok(Self { address, http: if is_local { builder.no_proxy() } else { builder }.build()? })
    }

    fn sign(&self, request: RequestBuilder) -> Result<RequestBuilder> {
        Ok(match (&self.address.credentials.token, &self.address.credentials.user) {
            (Some(token), _) => request.bearer_auth(token),
            (None, Some(user)) => {
                let (name, password) =
                    user.split_once(':').ok_or_else(|| Error::setup("--user must be NAME:PASSWORD"))?;
                request.basic_auth(name, Some(password))
            }
            (None, None) => request,
        })
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &[&str]) -> Result<T, Failure> {
        self.call(Method::GET, path, None).await
    }

    pub async fn query<T: DeserializeOwned>(&self, path: &[&str], query: &[(&str, String)]) -> Result<T, Failure> {
        self.request(Method::GET, path, query, None::<&()>).await
    }

    /// Asks how far the worker has come with something that takes long. That work survives a restart of the worker, or an
    /// outage of Kafka or of a database, so the question is repeated for a while, and the reason is shown above `bar`.
    pub async fn poll<T: DeserializeOwned>(
        &self,
        path: &[&str],
        query: &[(&str, String)],
        bar: &ProgressBar,
    ) -> Result<T, Failure> {
        let ask = || async { self.send(self.build(Method::GET, path, query)?).await };
        self.parse(&outage::outlast_telling(asking_again(bar), ask).await?)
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
        let request = body.into_iter().fold(self.build(method, path, query)?, |request, body| request.json(body));
        self.parse(&self.send(request).await?)
    }

    /// Posts a request whose time grows with the number of tables, and waits up to a day for the reply.
    pub async fn post_patiently<T: DeserializeOwned>(&self, path: &[&str], body: &Value) -> Result<T, Failure> {
        self.parse(&self.send(self.build(Method::POST, path, &[])?.json(body).timeout(A_DAY)).await?)
    }

    /// Posts a request whose reply reports its progress, a line of JSON at a time.
    pub async fn post_for_lines(self, path: &[&str], body: &impl Serialize) -> Result<Lines, Failure> {
        let response = self.open(self.build(Method::POST, path, &[])?.json(body).timeout(30 * A_DAY)).await?;
        Ok(Lines { client: self, response, unread: VecDeque::new() })
    }

    pub async fn text(&self, path: &[&str], query: &[(&str, String)]) -> Result<String, Failure> {
        Ok(String::from_utf8(self.send(self.build(Method::GET, path, query)?).await?)?)
    }

    fn build(&self, method: Method, path: &[&str], query: &[(&str, String)]) -> Result<RequestBuilder> {
        let mut url = self.address.url.clone();
        if !query.is_empty() {
            url.query_pairs_mut().extend_pairs(query);
        }
        let malformed = |()| Error::setup("--url must be like http://127.0.0.1:8083");
        url.path_segments_mut().map_err(malformed)?.pop_if_empty().extend(path);
        Ok(self.http.request(method, url))
    }

    async fn send(&self, request: RequestBuilder) -> Result<Vec<u8>> {
        Ok(self.open(request).await?.bytes().await.map_err(|_| self.broken_off())?.into())
    }

    /// Returns the address to show in messages, since the whole URL may hold a password.
    fn origin(&self) -> String {
        self.address.url.origin().ascii_serialization()
    }

    fn broken_off(&self) -> Error {
        Fault::Unavailable.error(format!("{} broke off its answer", self.origin()))
    }

    /// Sends the request, and returns a successful response with its body unread. Any other status is a failure.
    async fn open(&self, request: RequestBuilder) -> Result<Response> {
        let origin = self.origin();
        let response = self.sign(request)?.send().await.map_err(|error| match format!("{error:?}").contains("certificate verify failed") {
            true => Error::setup(format!("the certificate of {origin} is not trusted, or is for another name; give its authority with --cacert")),
            false => Fault::Unavailable.error(format!("no worker answers at {origin}; start one with `rowferry run`, or give its address with --url")),
        })?;
        let status = response.status();
        if status == StatusCode::UNAUTHORIZED {
            return Err(Error::setup(format!(
                "{origin} wants credentials that it knows; give them with --user or --token"
            )));
        }
        if !status.is_success() {
            let bytes = response.bytes().await.map_err(|_| self.broken_off())?;
            let body: Value = serde_json::from_slice(&bytes).unwrap_or_default();
            let message = body["message"].as_str().map_or_else(|| format!("{origin} answered {status}"), str::to_owned);
            let may_pass = status.is_server_error() || status == StatusCode::CONFLICT;
            return Err(if may_pass { Fault::Unavailable.error(message) } else { Error::setup(message) });
        }
        Ok(response)
    }

    fn parse<T: DeserializeOwned>(&self, bytes: &[u8]) -> Result<T, Failure> {
        let origin = self.origin();
        serde_json::from_slice(if bytes.is_empty() { b"null" } else { bytes })
            .map_err(|_| format!("{origin} does not answer as a rowferry worker does").into())
    }
}

/// Returns a function that shows, above `bar`, why a question is repeated.
pub fn asking_again(bar: &ProgressBar) -> impl Fn(&Error) {
    |error| bar.suspend(|| eprintln!("Asking again: {}", printable(&error.message)))
}

/// A reply that arrives as lines of JSON, which are read one at a time.
pub struct Lines {
    client: ApiClient,
    response: Response,
    unread: VecDeque<u8>,
}

impl Lines {
    /// Reads the next line. The last line says that it is the last, so reaching the end of the reply is a failure.
    pub async fn next<T: DeserializeOwned>(&mut self) -> Result<T, Failure> {
        loop {
            if let Some(end) = self.unread.iter().position(|byte| *byte == b'\n') {
                return self.client.parse(&self.unread.drain(..=end).collect::<Vec<_>>());
            }
            self.unread.extend(self.response.chunk().await.ok().flatten().ok_or_else(|| self.client.broken_off())?);
        }
    }
}
