//! Other connectors' configs, and Kafka Connect itself on the other end of a topic.
