//! Turns string maps into typed settings. Each key is declared once, with [`settings!`].

pub mod attributes;
mod database_settings;
mod databases;
mod declare;
pub mod files;
pub mod key_stores;
mod parse;
mod paths;
mod pattern;
mod placeholder;
mod properties;
pub mod providers;
mod reader;
pub mod secrets;

pub use databases::{NamedDatabase, NamedDatabases, Scratch};
pub use declare::Settings;
pub(crate) use declare::settings;
pub(crate) use parse::choice;
pub use parse::{Parse, split_list};
pub use paths::AllowedPaths;
pub use pattern::Pattern;
pub use properties::{Problem, Problems, Properties};
pub use reader::{Asked, Declaration, Reader, nearest, no_such_setting};
pub use secrets::Secret;
