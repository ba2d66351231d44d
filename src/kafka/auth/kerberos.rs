//! Translates Java's Kerberos login into librdkafka's settings.

use super::oauth::JAAS;
use crate::config::Properties;

pub const SERVICE_NAME: &str = "sasl.kerberos.service.name";
/// These only steer Java's own handling of tickets.
const JAVA_OPTIONS: [&str; 8] =
    ["useKeyTab", "storeKey", "useTicketCache", "renewTGT", "renewTicket", "refreshKrb5Config", "doNotPrompt", "debug"];

/// Whom a client logs in as, and to which service.
#[derive(Clone, PartialEq)]
pub struct KerberosLogin {
    service: String,
    /// The principal and its keytab. Without them, something else keeps a ticket in the process's cache.
    keytab: Option<(String, String)>,
}

impl KerberosLogin {
    /// `options` are those of the login module. An error comes with the setting at fault.
    pub fn new(service: Option<String>, mut options: Properties) -> Result<Self, (&'static str, String)> {
        if !cfg!(feature = "kerberos") {
            return Err((
                "sasl.mechanism",
                "this program was built without Kerberos; build it with --features kerberos".to_owned(),
            ));
        }
        let service = service.or(options.remove("serviceName"));
        let service = service.ok_or((SERVICE_NAME, "GSSAPI needs this, which is usually kafka".to_owned()))?;
        let is_on = |name: &str| options.get(name).is_some_and(|value| value.eq_ignore_ascii_case("true"));
        let keytab = match (options.get("principal"), options.get("keyTab")) {
            (Some(principal), Some(file)) if is_on("useKeyTab") => Some((principal.clone(), file.clone())),
            _ if is_on("useTicketCache") => None,
            _ => {
                let needs = "GSSAPI needs Krb5LoginModule with useKeyTab=true, keyTab and principal, or with useTicketCache=true";
                return Err((JAAS, needs.to_owned()));
            }
        };
        let is_known = |name: &str| JAVA_OPTIONS.contains(&name) || ["principal", "keyTab", "client"].contains(&name);
        if let Some(other) = options.keys().find(|name| !is_known(name)) {
            return Err((
                JAAS,
                format!("the option {other:.40} is not supported; name a ticket cache with the variable KRB5CCNAME"),
            ));
        }
        // librdkafka puts both into a shell's command for kinit.
        let is_plain = |text: &String| {
            !text.starts_with('-') && text.chars().all(|c| c.is_ascii_alphanumeric() || "._-/@".contains(c))
        };
        if keytab.as_ref().is_some_and(|(principal, file)| !is_plain(principal) || !is_plain(file)) {
            return Err((
                JAAS,
                "the principal and the keytab's path may have only letters, digits and . _ - / @".to_owned(),
            ));
        }
        Ok(Self { service, keytab })
    }

    pub fn native(&self) -> Vec<(&'static str, String)> {
        let mut native = vec![("sasl.mechanisms", "GSSAPI".to_owned()), (SERVICE_NAME, self.service.clone())];
        match self.keytab.clone() {
            Some((principal, file)) => {
                native.extend([("sasl.kerberos.principal", principal), ("sasl.kerberos.keytab", file)])
            }
            None => native.push(("sasl.kerberos.min.time.before.relogin", "0".to_owned())),
        }
        native
    }
}

#[cfg(all(test, feature = "kerberos"))]
mod tests {
    use super::*;

    #[test]
    fn nothing_that_a_shell_would_act_on_is_taken() {
        let is_taken = |principal: &str, file: &str| {
            let options = [("useKeyTab", "true"), ("principal", principal), ("keyTab", file)];
            KerberosLogin::new(
                Some("kafka".to_owned()),
                options.map(|(name, value)| (name.into(), value.into())).into(),
            )
            .is_ok()
        };
        assert!(is_taken("ferry/host-1@SHOP.TEST", "/etc/ferry.keytab"));
        assert!(!is_taken("a; b", "/k") && !is_taken("a", "/$(k)") && !is_taken("-V", "/k"));
    }
}
