//! The entry point for a program that adds connectors of its own.

use std::process::ExitCode;

use crate::connector::ConnectorPlugin;
use crate::plugin::{Sink, Source, sink_plugin, source_plugin};

/// `rowferry`, with connectors of your own beside the built-in ones.
#[derive(Default)]
pub struct Program {
    added: Vec<ConnectorPlugin>,
}

impl Program {
    pub fn new() -> Self {
        Self::default()
    }

    #[must_use]
    pub fn with_source<S: Source>(mut self) -> Self {
        self.added.push(source_plugin::<S>());
        self
    }

    #[must_use]
    pub fn with_sink<S: Sink>(mut self) -> Self {
        self.added.push(sink_plugin::<S>());
        self
    }

    /// Does what [`main`](super::main) does. A process may call it once.
    pub fn main(self) -> ExitCode {
        if let Err(reason) = crate::worker::add_plugins(self.added) {
            eprintln!("rowferry: {reason}");
            return ExitCode::FAILURE;
        }
        super::command_line::main()
    }
}
