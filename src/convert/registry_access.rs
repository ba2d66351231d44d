//! Gives the requests to an external registry their TLS settings and their credentials.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use reqwest::{Client, Method, RequestBuilder, Url};

use super::settings::{BasicSource, BearerSource, ConverterSettings};
use crate::config::Secret;
use crate::config::key_stores::{KeyStores, NameCheck};
use crate::connector::{Error, Result};
use crate::https::{self, TokenEndpoint};

/// Tokens are cheap beside the few requests that a converter makes, and an endpoint may overstate their lifetime.
const MAX_TOKEN_USE: Duration = Duration::from_secs(60);

enum Credentials {
    /// Each URL's own user and password are used, if it has any.
    InUrl,
    /// Basic authentication, given as `user:password`.
    Basic(Secret),
    Bearer(Secret),
    /// The endpoint, its client, and the last token with the time until which it is used.
    OAuth(Box<TokenEndpoint>, Client, tokio::sync::Mutex<Option<(String, Instant)>>),
}

/// How one converter reaches its registry.
pub struct RegistryAccess {
    client: Arc<Client>,
    credentials: Credentials,
    headers: Vec<(&'static str, String)>,
}

impl RegistryAccess {
    /// Reads the stores, which serve the token endpoint too.
    pub fn open(settings: &ConverterSettings, stores: &KeyStores) -> Result<Self> {
        let unusable = |reason: String| Error::setup(format!("schema.registry.{reason}"));
        let user_info = settings.user_info.as_ref().or(settings.old_user_info.as_ref());
        let user_info = user_info.filter(|_| settings.basic_source == BasicSource::UserInfo);
        let credentials = match (settings.token_endpoint(), user_info, &settings.token) {
            (Some(endpoint), ..) => {
                let client = endpoint.client(stores).map_err(unusable)?;
                Credentials::OAuth(Box::new(endpoint), client, tokio::sync::Mutex::default())
            }
            (None, Some(info), _) => Credentials::Basic(info.clone()),
            (None, None, Some(token)) => Credentials::Bearer(token.clone()),
            (None, None, None) => Credentials::InUrl,
        };
        let headers =
            [("target-sr-cluster", &settings.logical_cluster), ("confluent-identity-pool-id", &settings.identity_pool)];
        Ok(Self {
            client: client(stores, settings.name_check).map_err(unusable)?,
            credentials,
            headers: headers.into_iter().filter_map(|(name, value)| Some((name, value.clone()?))).collect(),
        })
    }

    pub async fn request(&self, method: Method, mut url: Url) -> Result<RequestBuilder> {
        if !matches!(self.credentials, Credentials::InUrl) {
            url.set_password(None).and(url.set_username("")).unwrap_or_default();
        }
        let request = self.client.request(method, url);
        let request = self.headers.iter().fold(request, |request, (name, value)| request.header(*name, value));
        Ok(match &self.credentials {
            Credentials::InUrl => request,
            Credentials::Bearer(token) => request.bearer_auth(token.expose()),
            Credentials::Basic(info) => {
                let (user, password) = info.expose().split_once(':').unwrap_or((info.expose(), ""));
                request.basic_auth(user, Some(password))
            }
            Credentials::OAuth(endpoint, client, last) => {
                let mut last = last.lock().await;
                if let Some((token, _)) = last.as_ref().filter(|(_, until)| Instant::now() < *until) {
                    return Ok(request.bearer_auth(token));
                }
                let fetched = endpoint.fetch(client).await;
                let (token, lifetime) =
                    fetched.map_err(|error| error.context("no token from bearer.auth.issuer.endpoint.url"))?;
                let until = Instant::now() + (lifetime.unwrap_or_default() / 2).min(MAX_TOKEN_USE);
                request.bearer_auth(&last.insert((token, until)).0)
            }
        })
    }
}

impl ConverterSettings {
    /// Returns the token endpoint, if `OAUTHBEARER` is chosen and has all that it needs.
    pub(super) fn token_endpoint(&self) -> Option<TokenEndpoint> {
        let url = self.token_url.clone()?.0;
        (self.bearer_source == BearerSource::OAuth && url.scheme() != "file").then_some(TokenEndpoint {
            url,
            id: self.client_id.clone()?,
            secret: self.client_secret.as_ref()?.expose().trim().to_owned(),
            scope: self.scope.clone(),
        })
    }
}

/// All converters without TLS settings share one client, since each holds a copy of the system's certificates.
fn client(stores: &KeyStores, name_check: NameCheck) -> Result<Arc<Client>, String> {
    static SHARED: parking_lot::Mutex<Weak<Client>> = parking_lot::Mutex::new(Weak::new());
    let is_plain = stores.is_empty() && name_check == NameCheck::Https;
    let mut shared = SHARED.lock();
    if let Some(client) = shared.upgrade().filter(|_| is_plain) {
        return Ok(client);
    }
    let builder = https::client_with(stores)?.tls_danger_accept_invalid_hostnames(name_check == NameCheck::Off);
    let client = Arc::new(builder.build().map_err(|error| format!("ssl: {error}"))?);
    if is_plain {
        *shared = Arc::downgrade(&client);
    }
    Ok(client)
}
