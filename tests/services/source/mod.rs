//! What sources publish, under each of their settings.

mod adb_tables;
mod capture;
mod captures;
mod children;
mod fast_paths;
mod filters;
mod hidden_columns;
mod masks;
mod options;
mod queries;
mod random_tables;
mod removal;
mod routing;
