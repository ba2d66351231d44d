//! Converters, transforms and the built-in registry, also against clients that others wrote.
