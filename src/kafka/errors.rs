use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};

use crate::connector::{Error, Fault};

pub fn classify(error: KafkaError) -> Error {
    match &error {
        KafkaError::ClientCreation(_) | KafkaError::ClientConfig(..) => {
            Error::setup(format!("{error}; correct the worker's properties"))
        }
        KafkaError::Transaction(cause) => by_code(cause.code(), &cause.string()),
        _ => by_code(error.rdkafka_error_code().unwrap_or(Code::Unknown), &error.to_string()),
    }
}

pub fn by_code(code: Code, detail: &str) -> Error {
    let (fault, remedy) = match code {
        Code::Fenced | Code::ProducerFenced | Code::InvalidProducerEpoch | Code::FencedInstanceId => {
            (Fault::Fenced, "")
        }
        Code::MessageSizeTooLarge | Code::MessageBatchTooLarge => {
            (Fault::Misconfigured, "; raise the topic's max.message.bytes")
        }
        Code::TopicAuthorizationFailed
        | Code::GroupAuthorizationFailed
        | Code::ClusterAuthorizationFailed
        | Code::TransactionalIdAuthorizationFailed => {
            (Fault::Misconfigured, "; grant the worker's principal the right")
        }
        Code::InvalidTopic
        | Code::InvalidReplicationFactor
        | Code::InvalidPartitions
        | Code::InvalidConfig
        | Code::PolicyViolation
        | Code::InvalidRecord => (Fault::Misconfigured, "; correct the topic's name or settings"),
        Code::InconsistentGroupProtocol => {
            (Fault::Misconfigured, "; another program uses this consumer group, so stop it")
        }
        Code::InvalidTransactionTimeout | Code::InvalidSessionTimeout | Code::UnsupportedFeature => {
            (Fault::Misconfigured, "; check the brokers' version and limits")
        }
        // No error of Kafka's is a record's fault, and nearly all pass by themselves.
        _ => (Fault::Unavailable, ""),
    };
    fault.error(format!("Kafka: {detail}{remedy}"))
}
