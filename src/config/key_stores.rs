//! Reads keys and certificates from the settings that Kafka's Java clients have for them. They serve Kafka's
//! clients, the registry's, our own listener, and the files that a database's URL names.

use std::path::Path;

use jks::{KeyStore, KeyStoreError, KeyStoreOptions};
use openssl::pkcs12::Pkcs12;
use openssl::pkey::{PKey, Private};
use openssl::x509::X509;

use super::{Secret, choice, files, settings};

const JKS_MAGIC: [u8; 4] = [0xfe, 0xed, 0xfe, 0xed];

choice! {
    pub enum StoreType {
        Pkcs12 = "PKCS12",
        Pem = "PEM",
        Jks = "JKS",
    }
}

choice! {
    pub enum NameCheck {
        Https = "https",
        Off = "none" | "",
    }
}

settings! {
    pub struct KeyStores {
        /// A JKS, PKCS12 or PEM file of the authorities to trust.
        "ssl.truststore.location" trust_file: Option<String> = "",
        /// Its password.
        "ssl.truststore.password" trust_password: Option<Secret> = "",
        /// `PKCS12`, `PEM` or `JKS`. As in Java, `JKS` takes a PKCS12 file too.
        "ssl.truststore.type" trust_type: Option<StoreType> = "",
        /// The authorities to trust, as PEM text.
        "ssl.truststore.certificates" trust_text: Option<String> = "",
        /// A JKS, PKCS12 or PEM file with our key and its certificates.
        "ssl.keystore.location" key_file: Option<String> = "",
        /// Its password.
        "ssl.keystore.password" store_password: Option<Secret> = "",
        /// As `ssl.truststore.type`.
        "ssl.keystore.type" key_type: Option<StoreType> = "",
        /// Our key, as PEM text.
        "ssl.keystore.key" key_text: Option<Secret> = "",
        /// Its certificates, as PEM text.
        "ssl.keystore.certificate.chain" chain_text: Option<String> = "",
        /// The password of a PEM key, or of a key in a JKS file if that is not the file's.
        "ssl.key.password" key_password: Option<Secret> = "",
    }
}

/// A private key with its certificates, which prove to a TLS peer who we are.
pub struct Identity {
    pub key: PKey<Private>,
    /// Our own certificate comes first.
    pub chain: Vec<X509>,
}

impl Identity {
    /// Puts the key's own certificate first.
    pub fn new(key: PKey<Private>, mut chain: Vec<X509>) -> Result<Self, String> {
        let own = chain.iter().position(|one| one.public_key().is_ok_and(|public| public.public_eq(&key)));
        chain[..=own.ok_or("none of its certificates belongs to its key")?].rotate_right(1);
        Ok(Self { key, chain })
    }

    /// Returns the certificates and the key, which is in PKCS#8.
    pub fn to_pem(&self) -> Result<(String, String), String> {
        let key = self.key.private_key_to_pem_pkcs8().map_err(|_| "its key cannot be used")?;
        Ok((to_pem(&self.chain), String::from_utf8_lossy(&key).into_owned()))
    }
}

/// The content of a file of keys or certificates, in any of their formats.
pub enum StoreContent {
    Pem(String),
    /// One certificate or one key.
    Der(Vec<u8>),
    Pkcs12(Option<PKey<Private>>, Vec<X509>),
    /// The store, and its password.
    Jks(KeyStore, String),
}

impl KeyStores {
    pub fn is_empty(&self) -> bool {
        self.files().next().is_none() && self.trust_text.is_none() && self.key_text.is_none()
    }

    /// Returns each file, with the setting that names it.
    pub fn files(&self) -> impl Iterator<Item = (&'static str, &str)> {
        let named = [("ssl.truststore.location", &self.trust_file), ("ssl.keystore.location", &self.key_file)];
        named.into_iter().filter_map(|(key, path)| Some((key, path.as_deref()?)))
    }

    /// Reads the authorities, if any are named. An error begins with the setting at fault.
    pub fn authorities(&self) -> Result<Option<Vec<X509>>, String> {
        let (key, store) = match (&self.trust_text, &self.trust_file) {
            (Some(_), Some(_)) => {
                return Err("ssl.truststore.certificates: give this or a location, not both".to_owned());
            }
            (Some(text), None) => ("ssl.truststore.certificates", Ok(StoreContent::Pem(rewrap(text)))),
            (None, Some(path)) => {
                ("ssl.truststore.location", StoreContent::open(path, self.trust_type, exposed(&self.trust_password)))
            }
            (None, None) => return Ok(None),
        };
        store.and_then(|store| store.certificates()).map(Some).map_err(|reason| format!("{key}: {reason}"))
    }

    /// Reads our key, if one is named. An error begins with the setting at fault.
    pub fn identity(&self) -> Result<Option<Identity>, String> {
        let (key, store) = match (&self.key_text, &self.chain_text, &self.key_file) {
            (None, None, None) => return Ok(None),
            (None, None, Some(path)) => {
                ("ssl.keystore.location", StoreContent::open(path, self.key_type, exposed(&self.store_password)))
            }
            (Some(key), Some(chain), None) => {
                ("ssl.keystore.key", Ok(StoreContent::Pem(rewrap(key.expose()) + &rewrap(chain))))
            }
            _ => {
                return Err(
                    "ssl.keystore.key: give this with ssl.keystore.certificate.chain, or a location alone".to_owned()
                );
            }
        };
        let identity =
            |store: StoreContent| Identity::new(store.key(exposed(&self.key_password))?, store.certificates()?);
        store.and_then(identity).map(Some).map_err(|reason| format!("{key}: {reason}"))
    }
}

fn exposed(given: &Option<Secret>) -> &str {
    given.as_ref().map_or("", |secret| secret.expose().trim())
}

/// The `openssl` crate would panic on a password with a NUL.
fn without_nul(password: &str) -> Result<&str, String> {
    Some(password).filter(|text| !text.contains('\0')).ok_or_else(|| "its password holds a NUL character".to_owned())
}

impl StoreContent {
    pub fn open(path: &str, stated: Option<StoreType>, password: &str) -> Result<Self, String> {
        let bytes = files::read_bytes(Path::new(path)).map_err(|error| format!("{path:?}: {error}"))?;
        let text = String::from_utf8_lossy(&bytes);
        if bytes.starts_with(&JKS_MAGIC) {
            let store = open_jks(&bytes, password)
                .ok_or_else(|| format!("the password does not open {path:?}, or it is damaged"))?;
            return Ok(Self::Jks(store, password.to_owned()));
        }
        if stated == Some(StoreType::Pem) || text.contains("-----BEGIN ") {
            return Ok(Self::Pem(rewrap(&text)));
        }
        let Ok(archive) = Pkcs12::from_der(&bytes) else { return Ok(Self::Der(bytes)) };
        let parsed = archive.parse2(without_nul(password)?);
        let parsed = parsed.map_err(|_| format!("the password does not open {path:?}, or its ciphers are obsolete"))?;
        Ok(Self::Pkcs12(parsed.pkey, parsed.cert.into_iter().chain(parsed.ca.into_iter().flatten()).collect()))
    }

    pub fn certificates(&self) -> Result<Vec<X509>, String> {
        let damaged = |_| "a certificate in it is damaged";
        let found = match self {
            Self::Pem(text) => X509::stack_from_pem(text.as_bytes()).map_err(damaged)?,
            Self::Der(bytes) => vec![X509::from_der(bytes).map_err(|_| "it is not JKS, PKCS12, PEM or DER")?],
            Self::Pkcs12(_, certificates) => certificates.clone(),
            Self::Jks(store, _) => {
                let mut all = Vec::new();
                for alias in store.aliases() {
                    all.extend(store.get_private_key_entry_certificate_chain(&alias).into_iter().flatten());
                    all.extend(store.get_trusted_certificate_entry(&alias).map(|entry| entry.certificate));
                }
                all.iter().map(|one| X509::from_der(&one.content)).collect::<Result<_, _>>().map_err(damaged)?
            }
        };
        if found.is_empty() { Err("it has no certificate".to_owned()) } else { Ok(found) }
    }

    /// Returns the private key. `password` is its own, which is empty if it has none.
    pub fn key(&self, password: &str) -> Result<PKey<Private>, String> {
        let secret = without_nul(password)?.as_bytes();
        let key = match self {
            Self::Pem(text) => PKey::private_key_from_pem_passphrase(text.as_bytes(), secret).ok(),
            Self::Der(bytes) => PKey::private_key_from_der(bytes)
                .or_else(|_| PKey::private_key_from_pkcs8_passphrase(bytes, secret))
                .ok(),
            Self::Pkcs12(key, _) => key.clone(),
            Self::Jks(store, of_store) => {
                let secret = java_bytes(if password.is_empty() { of_store } else { password });
                let entry =
                    || store.aliases().iter().find_map(|alias| store.get_private_key_entry(alias, &secret).ok());
                // The crate indexes past the end of a damaged key.
                let entry = std::panic::catch_unwind(std::panic::AssertUnwindSafe(entry)).ok().flatten();
                entry.and_then(|entry| PKey::private_key_from_der(&entry.private_key).ok())
            }
        };
        key.ok_or_else(|| "it has no private key, or the key's password is wrong".to_owned())
    }
}

fn java_bytes(password: &str) -> Vec<u8> {
    password.encode_utf16().flat_map(u16::to_be_bytes).collect()
}

/// The digest is checked here, since the crate would first trust the lengths in a damaged file. As in Java, a store
/// without a password is not checked.
fn open_jks(bytes: &[u8], password: &str) -> Option<KeyStore> {
    let (content, digest) = bytes.split_last_chunk::<20>()?;
    let signed = [&java_bytes(password), jks::common::WHITENER_MESSAGE, content].concat();
    if !password.is_empty() && openssl::sha::sha1(&signed) != *digest {
        return None;
    }
    let options = KeyStoreOptions {
        ordered_aliases: true,
        case_exact_aliases: true,
        password_bytes: <[u8]>::to_vec,
        ..KeyStoreOptions::default()
    };
    let mut store = KeyStore::with_options(options);
    matches!(store.load(bytes, &[]), Ok(()) | Err(KeyStoreError::InvalidDigest)).then_some(store)
}

/// Restores the line ends that PEM text loses in a properties file. OpenSSL needs them, though Java does not.
fn rewrap(text: &str) -> String {
    let pieces: Vec<&str> = text.split("-----").collect();
    let blocks = pieces.windows(3).filter(|block| block[0].starts_with("BEGIN ") && block[2].starts_with("END "));
    let rewrapped = blocks.map(|block| {
        // The headers of an old-style encrypted key hold spaces of their own.
        let body = if block[1].contains(':') {
            block[1].trim().to_owned()
        } else {
            block[1].split_whitespace().collect::<Vec<_>>().join("\n")
        };
        format!("-----{}-----\n{body}\n-----{}-----\n", block[0], block[2])
    });
    rewrapped.collect()
}

pub fn to_pem(certificates: &[X509]) -> String {
    let bytes: Vec<u8> = certificates.iter().flat_map(|certificate| certificate.to_pem().unwrap_or_default()).collect();
    String::from_utf8_lossy(&bytes).into_owned()
}
