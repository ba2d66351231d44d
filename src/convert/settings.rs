use std::sync::Arc;

use super::{Converter, ExternalRegistry, Registry, Side};
use crate::config::{Parse, Reader, Secret, Settings, choice, settings};
use crate::connector::Result;

choice! {
    pub enum Format {
        Avro = "io.confluent.connect.avro.AvroConverter" | "AvroConverter" | "avro",
    }
}

settings! {
    /// Each key stands after `key.` or `value.`.
    pub struct ConverterSettings {
        /// The format. `AvroConverter` and `avro` name the same one.
        "converter" format: Format = "io.confluent.connect.avro.AvroConverter",
        /// The schema registry, or several URLs of the same one. With none, the built-in registry is used.
        "converter.schema.registry.url" registry_urls: Vec<RegistryUrl> = "",
    }
}

#[derive(Clone, Debug)]
pub struct RegistryUrl(Secret);

impl Parse for RegistryUrl {
    fn parse(text: &str) -> Result<Self, String> {
        match url::Url::parse(text) {
            Ok(url)
                if matches!(url.scheme(), "http" | "https")
                    && !url.path().contains('@')
                    && url.fragment().is_none()
                    && url.query().is_none() =>
            {
                Secret::parse(text.trim_end_matches('/')).map(Self)
            }
            _ => Err("this is not a URL such as http://registry:8081".to_owned()),
        }
    }
}

/// The converters of a worker, or of a connector that overrides them.
#[derive(Clone, Debug)]
pub struct Converters {
    key: ConverterSettings,
    value: ConverterSettings,
}

impl Converters {
    /// A side that the config says nothing about is taken from `inherited`.
    pub fn read(reader: &mut Reader, inherited: Option<&Self>) -> Option<Self> {
        let mut side = |prefix: &str, inherited: Option<&ConverterSettings>| {
            let mut own = ConverterSettings::read_under(reader, &[prefix])?;
            // Naming the worker's converter again must not switch a connector to another registry.
            if let Some(inherited) = inherited
                && reader.peek::<String>(&[prefix], "converter.schema.registry.url").is_none()
            {
                own.registry_urls.clone_from(&inherited.registry_urls);
            }
            Some(own)
        };
        let key = side("key.", inherited.map(|converters| &converters.key));
        let value = side("value.", inherited.map(|converters| &converters.value));
        reader.refuse_unbuilt(&[
            "header.converter*",
            "*.subject.name.strategy",
            "*.auto.register.schemas",
            "*.use.latest.version",
            "*.schemas.enable",
            "*.basic.auth.user.info",
            "*.basic.auth.credentials.source",
        ]);
        Some(Self { key: key?, value: value? })
    }

    pub fn open(&self, side: Side, built_in: &Arc<dyn Registry>) -> Result<Converter> {
        let ConverterSettings { format: Format::Avro, registry_urls } = match side {
            Side::Key => &self.key,
            Side::Value => &self.value,
        };
        let urls: Vec<&str> = registry_urls.iter().map(|url| url.0.expose()).collect();
        let registry = match urls.split_first() {
            Some((first, others)) => Arc::new(ExternalRegistry::new(first, others)?),
            None => built_in.clone(),
        };
        Ok(Converter::new(side, registry))
    }
}
