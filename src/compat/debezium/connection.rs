//! Makes a connection's URL from Debezium's `database.*` properties.

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use super::settings::Product;
use crate::config::{Properties, Reader, Secret, Settings, settings};
use crate::sql::Database;

settings! {
    pub struct ConnectionProperties {
        /// The server.
        "database.hostname" host: String,
        /// Its port. By default 5432 or 3306.
        "database.port" port: Option<usize> = "",
        /// The user.
        "database.user" user: String,
        /// The password.
        "database.password" password: Option<Secret> = "",
        /// A PEM file with the authority that has signed the server's certificate.
        "database.sslrootcert" authority: Option<String> = "",
        /// A PEM file with the client's certificate.
        "database.sslcert" certificate: Option<String> = "",
        /// A PEM file with its key.
        "database.sslkey" key: Option<String> = "",
    }
}

settings! {
    pub struct PostgresConnection {
        /// The database.
        "database.dbname" database: String,
        /// Whether TLS is used, and what is verified.
        "database.sslmode" tls: String = "prefer",
        /// The password of the client's key.
        "database.sslpassword" key_password: Option<Secret> = "",
    }
}

settings! {
    pub struct BinlogConnection {
        /// Whether TLS is used, and what is verified.
        "database.ssl.mode" tls: String = "preferred",
        /// A JKS or PKCS12 file with the authorities to trust.
        "database.ssl.truststore" trust_file: Option<String> = "",
        /// Its password.
        "database.ssl.truststore.password" trust_password: Option<Secret> = "",
        /// A JKS or PKCS12 file with the client's key and certificate.
        "database.ssl.keystore" key_file: Option<String> = "",
        /// Its password.
        "database.ssl.keystore.password" store_password: Option<Secret> = "",
    }
}

pub fn read(reader: &mut Reader, product: Product) -> Option<Database> {
    let common = ConnectionProperties::read(reader);
    let exposed = |secret: Option<Secret>| secret.map(|secret| secret.expose().to_owned());
    let (scheme, database, authority, mut parameters) = match product {
        Product::Postgres => {
            let PostgresConnection { database, tls, key_password } = PostgresConnection::read(reader)?;
            (
                "postgresql",
                database,
                "sslrootcert",
                vec![("sslmode", Some(tls)), ("sslpassword", exposed(key_password))],
            )
        }
        _ => {
            let own = BinlogConnection::read(reader)?;
            let parameters = vec![
                ("sslMode", Some(own.tls)),
                ("trustStore", own.trust_file),
                ("trustStorePassword", exposed(own.trust_password)),
                ("keyStore", own.key_file),
                ("keyStorePassword", exposed(own.store_password)),
            ];
            // The source reads any of the server's databases, and every account may connect to this one.
            ("mysql", "information_schema".to_owned(), "sslca", parameters)
        }
    };
    let common = common?;
    let encoded = |text: &str| utf8_percent_encode(text, NON_ALPHANUMERIC).to_string();
    let host = match common.host.trim_matches(['[', ']']) {
        address if address.parse::<std::net::Ipv6Addr>().is_ok() => format!("[{address}]"),
        _ => encoded(&common.host),
    };
    let port = common.port.map(|port| format!(":{port}")).unwrap_or_default();
    let mut url = format!("{scheme}://{host}{port}/{}?", encoded(&database));
    parameters.extend([(authority, common.authority), ("sslcert", common.certificate), ("sslkey", common.key)]);
    for (name, value) in parameters {
        url.extend(value.map(|value| format!("{name}={}&", encoded(&value))));
    }
    let password = common.password.as_ref().map_or("", Secret::expose).to_owned();
    let given = [
        ("connection.url", url, "database.hostname"),
        ("connection.user", common.user, "database.user"),
        ("connection.password", password, "database.password"),
        ("db.timezone", String::new(), "db.timezone"),
    ];
    let origins: Properties = given.iter().map(|(ours, _, theirs)| (ours.to_string(), theirs.to_string())).collect();
    reader.as_if_given(
        given.into_iter().map(|(key, value, _)| (key.to_owned(), value)).collect(),
        &origins,
        Database::read,
    )
}
