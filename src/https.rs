//! Makes HTTP clients with a user's key stores, and asks a token endpoint for OAuth tokens.

use std::time::Duration;

use reqwest::{Certificate, Client, ClientBuilder, Identity};
use serde_json::Value as Json;
use url::Url;
use url::form_urlencoded::Serializer;

use crate::config::Parse;
use crate::config::key_stores::{KeyStores, to_pem};
use crate::connector::{Error, Fault, Result};

const MAX_REPLY_BYTES: usize = 1 << 20;

/// Reads the stores. If they name authorities, the client trusts only those.
pub fn client_with(stores: &KeyStores) -> Result<ClientBuilder, String> {
    let mut builder = Client::builder().timeout(Duration::from_secs(10));
    if let Some(authorities) = stores.authorities()? {
        let bundle = Certificate::from_pem_bundle(to_pem(&authorities).as_bytes());
        builder = builder.tls_certs_only(bundle.map_err(|error| error.to_string())?);
    }
    if let Some(identity) = stores.identity()? {
        let (chain, key) = identity.to_pem()?;
        builder = builder
            .identity(Identity::from_pkcs8_pem(chain.as_bytes(), key.as_bytes()).map_err(|error| error.to_string())?);
    }
    Ok(builder)
}

/// An `http`, `https` or `file` URL that holds no password.
#[derive(Clone, Debug)]
pub struct TokenUrl(pub Url);

impl Parse for TokenUrl {
    fn parse(text: &str) -> Result<Self, String> {
        let is_usable = |url: &Url| matches!(url.scheme(), "http" | "https" | "file") && url.password().is_none();
        Url::parse(text)
            .ok()
            .filter(is_usable)
            .map(Self)
            .ok_or_else(|| "this is not an http, https or file URL without a password".to_owned())
    }
}

/// An endpoint that gives tokens for a client's credentials.
#[derive(Clone)]
pub struct TokenEndpoint {
    pub url: Url,
    pub id: String,
    pub secret: String,
    pub scope: Option<String>,
}

impl TokenEndpoint {
    /// Makes a client that gives the secret to nobody else.
    pub fn client(&self, stores: &KeyStores) -> Result<Client, String> {
        let mut builder = client_with(stores)?.redirect(reqwest::redirect::Policy::none());
        if matches!(self.url.host_str(), Some("127.0.0.1" | "localhost" | "[::1]")) {
            builder = builder.no_proxy();
        }
        builder.build().map_err(|error| error.to_string())
    }

    /// Returns a token, with its lifetime if the endpoint tells that. The reply's text is never shown, since it may repeat
    /// the secret.
    pub async fn fetch(&self, http: &Client) -> Result<(String, Option<Duration>)> {
        let unreachable = |error: reqwest::Error| {
            let causes = std::iter::successors(std::error::Error::source(&error), |cause| cause.source());
            Fault::Unavailable
                .error(format!("it does not answer ({})", causes.last().map_or(String::new(), ToString::to_string)))
        };
        let scope = self.scope.as_deref().map(|scope| ("scope", scope));
        let form =
            Serializer::new(String::new()).append_pair("grant_type", "client_credentials").extend_pairs(scope).finish();
        let request = http.post(self.url.clone()).basic_auth(&self.id, Some(&self.secret)).body(form);
        let request = request.header("content-type", "application/x-www-form-urlencoded");
        let mut response = request.header("accept", "application/json").send().await.map_err(unreachable)?;
        match response.status().as_u16() {
            200..300 => {}
            status @ (408 | 429 | 500..) => return Err(Fault::Unavailable.error(format!("it answered {status}"))),
            status => {
                return Err(Error::setup(format!(
                    "it answered {status}; check the URL and the client's id, secret and scope"
                )));
            }
        }
        let mut body = Vec::new();
        while body.len() < MAX_REPLY_BYTES
            && let Some(chunk) = response.chunk().await.map_err(unreachable)?
        {
            body.extend(chunk);
        }
        let reply: Json = serde_json::from_slice(&body).unwrap_or_default();
        let token = reply["access_token"].as_str().ok_or_else(|| Error::setup("its answer has no access_token"))?;
        Ok((token.to_owned(), reply["expires_in"].as_u64().map(Duration::from_secs)))
    }
}
