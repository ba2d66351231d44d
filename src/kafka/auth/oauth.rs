//! Fetches OAUTHBEARER's tokens from a token endpoint or from a file.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde_json::Value as Json;
use url::form_urlencoded::byte_serialize;

use crate::config::key_stores::KeyStores;
use crate::config::{Properties, Reader, Secret, Settings, files, settings};
use crate::connector::{Error, Fault, Result};
use crate::https::{TokenEndpoint, TokenUrl};
use crate::kafka::librdkafka::token::OAuthToken;

pub const URL: &str = "sasl.oauthbearer.token.endpoint.url";
pub const JAAS: &str = "sasl.jaas.config";

settings! {
    pub struct TokenSettings {
        /// Where OAUTHBEARER's tokens come from: an endpoint that takes client credentials, or a `file:` that something else keeps fresh.
        "sasl.oauthbearer.token.endpoint.url" url: Option<TokenUrl> = "",
        /// The client's id, if not the login module's `clientId`.
        "sasl.oauthbearer.client.credentials.client.id" client_id: Option<String> = "",
        /// Its secret, if not the login module's `clientSecret`.
        "sasl.oauthbearer.client.credentials.client.secret" client_secret: Option<Secret> = "",
        /// The scope to ask for, if not the login module's `scope`.
        "sasl.oauthbearer.scope" scope: Option<String> = "",
        /// Whether the id and the secret are URL-encoded before they are sent.
        "sasl.oauthbearer.header.urlencode" encodes_header: bool = "false",
    }
}

#[derive(Clone)]
enum TokenOrigin {
    File(String),
    Endpoint(TokenEndpoint, Box<KeyStores>),
}

/// The checked settings from which a token can be fetched at any time.
#[derive(Clone)]
pub struct TokenSource {
    origin: TokenOrigin,
    extensions: Vec<(String, String)>,
}

impl TokenSource {
    /// Checks the settings. `options` are those of the login module. An error comes with the setting at fault.
    pub fn new(settings: TokenSettings, mut options: Properties) -> Result<Self, (&'static str, String)> {
        let TokenUrl(url) = settings.url.ok_or((URL, "OAUTHBEARER needs this".to_owned()))?;
        let id = settings.client_id.or(options.remove("clientId"));
        let secret =
            settings.client_secret.map(|secret| secret.expose().trim().to_owned()).or(options.remove("clientSecret"));
        let scope = settings.scope.or(options.remove("scope"));
        let mut reader = Reader::new(&options);
        let stores =
            KeyStores::read(&mut reader).filter(|stores| stores.key_file.is_none() && stores.key_text.is_none());
        let extensions = reader
            .take_under("extension_")
            .into_iter()
            .map(|(name, value)| (name.to_owned(), value.to_owned()))
            .collect();
        let known = "its options may be clientId, clientSecret, scope, extension_* and ssl.truststore.*";
        let stores = Box::new(reader.finish(stores).map_err(|_| (JAAS, known.to_owned()))?);
        let encode =
            |text: String| if settings.encodes_header { byte_serialize(text.as_bytes()).collect() } else { text };
        let origin = match (url.scheme(), id, secret) {
            ("file", ..) => {
                let path =
                    url.to_file_path().map_err(|()| (URL, "a file's URL is like file:///run/token".to_owned()))?;
                TokenOrigin::File(path.to_string_lossy().into_owned())
            }
            (_, Some(id), Some(secret)) => {
                TokenOrigin::Endpoint(TokenEndpoint { url, id: encode(id), secret: encode(secret), scope }, stores)
            }
            _ => return Err((JAAS, "the token endpoint needs a clientId and a clientSecret".to_owned())),
        };
        Ok(Self { origin, extensions })
    }

    /// Returns the file that fetching would read, with the setting that names it.
    pub fn file(&self) -> Option<(&'static str, String)> {
        match &self.origin {
            TokenOrigin::File(path) => Some((URL, path.clone())),
            TokenOrigin::Endpoint(_, stores) => Some((JAAS, stores.trust_file.clone()?)),
        }
    }

    pub fn http_client(&self) -> Result<reqwest::Client, String> {
        match &self.origin {
            TokenOrigin::Endpoint(endpoint, stores) => endpoint.client(stores),
            TokenOrigin::File(_) => reqwest::Client::builder().build().map_err(|error| error.to_string()),
        }
    }

    pub async fn fetch(&self, http: &reqwest::Client) -> Result<OAuthToken> {
        let text = match &self.origin {
            TokenOrigin::File(path) => {
                files::read_text(path.as_ref()).map_err(|error| Error::setup(format!("{path:?}: {error}")))?
            }
            TokenOrigin::Endpoint(endpoint, _) => endpoint.fetch(http).await?.0,
        };
        let claims: Option<Json> =
            text.trim().split('.').nth(1).and_then(|part| {
                serde_json::from_slice(&URL_SAFE_NO_PAD.decode(part.trim_end_matches('=')).ok()?).ok()
            });
        let claims = claims.unwrap_or_default();
        let expiry = claims["exp"].as_f64().ok_or_else(|| Error::setup("the token is not a JWT with an exp claim"))?;
        let token = OAuthToken {
            text: text.trim().to_owned(),
            subject: claims["sub"].as_str().unwrap_or("rowferry").to_owned(),
            expires_ms: (expiry.clamp(0.0, 1e12) * 1000.0) as i64,
            extensions: self.extensions.clone(),
        };
        if token.time_left().is_zero() { Err(Fault::Unavailable.error("the token has expired")) } else { Ok(token) }
    }
}
