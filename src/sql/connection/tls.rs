//! Reads the files of certificates and keys that a URL names, and gives them to the drivers as PEM.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::config::key_stores::{Identity, StoreContent, to_pem};
use crate::connector::{Error, Result};

/// The files that a URL names, each in PEM, DER, PKCS12 or JKS. They are read for each connection, so they can be renewed.
#[derive(Clone, Default)]
pub struct TlsFiles {
    pub authority: Option<String>,
    pub authority_password: String,
    /// Without this, the key's file must have its certificate too.
    pub certificate: Option<String>,
    pub key: Option<String>,
    /// The password of the key's file, and that of the key if it has another.
    pub store_password: String,
    pub key_password: Option<String>,
    /// The place of the authority that has last been the right one.
    last_authority: Arc<AtomicUsize>,
}

/// A client's certificates and its key.
pub type PemIdentity = (Vec<u8>, Vec<u8>);

impl TlsFiles {
    /// Returns each authority by itself.
    pub fn read_authorities(&self) -> Result<Vec<Vec<u8>>> {
        let Some(path) = &self.authority else { return Ok(Vec::new()) };
        let all = read(path, &self.authority_password, StoreContent::certificates)?;
        Ok(all.chunks(1).map(|one| to_pem(one).into_bytes()).collect())
    }

    pub fn read_identity(&self) -> Result<Option<PemIdentity>> {
        let Some(path) = &self.key else { return Ok(None) };
        let key_password = self.key_password.as_ref().unwrap_or(&self.store_password);
        let key = read(path, &self.store_password, |store| store.key(key_password))?;
        let chain = read(self.certificate.as_ref().unwrap_or(path), &self.store_password, StoreContent::certificates)?;
        let (chain, key) = Identity::new(key, chain).and_then(|identity| identity.to_pem()).map_err(failure)?;
        Ok(Some((chain.into_bytes(), key.into_bytes())))
    }

    /// Connects through sqlx, which takes only one authority, and so is given each in turn.
    pub async fn connect<T, F: Future<Output = sqlx::Result<T>>>(
        &self,
        connect: impl Fn(Option<Vec<u8>>, Option<PemIdentity>) -> F,
    ) -> Result<sqlx::Result<T>> {
        let (authorities, identity) = (self.read_authorities()?, self.read_identity()?);
        let mut tries_left = authorities.len();
        let mut place = self.last_authority.load(Relaxed);
        loop {
            match connect(authorities.get(place % authorities.len().max(1)).cloned(), identity.clone()).await {
                Err(sqlx::Error::Tls(_)) if tries_left > 1 => (place, tries_left) = (place + 1, tries_left - 1),
                outcome => return Ok(outcome),
            }
            self.last_authority.store(place, Relaxed);
        }
    }
}

fn read<T>(path: &str, password: &str, take: impl FnOnce(&StoreContent) -> Result<T, String>) -> Result<T> {
    let store = StoreContent::open(path, None, password).map_err(failure)?;
    take(&store).map_err(|reason| failure(format_args!("{path:?}: {reason}")))
}

pub fn failure(error: impl std::fmt::Display) -> Error {
    Error::setup(format!("{error}; check the URL's TLS mode and certificates"))
}
