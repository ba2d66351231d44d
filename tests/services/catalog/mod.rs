//! The publications catalog, and the commands that manage connectors.
