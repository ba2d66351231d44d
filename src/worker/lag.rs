//! How far behind a connector is.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::sink_host::subscribed_topics;
use super::{Definition, Services};
use crate::connector::{Backlog, Connector, Partition, Result};
use crate::kafka::{Cluster, TopicInfo, blocking, group};

#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "lowercase")]
pub enum Lag {
    Source { tables: Vec<Backlog> },
    Sink { partitions: Vec<PartitionLag> },
}

/// The figures that `kafka-consumer-groups` shows.
#[derive(Debug, Serialize, Deserialize)]
pub struct PartitionLag {
    pub topic: String,
    pub partition: i32,
    /// None until the sink has first taken the partition.
    pub offset: Option<i64>,
    pub end_offset: i64,
    pub lag: i64,
}

pub async fn measure(services: &Arc<Services>, definition: &Definition) -> Result<Lag> {
    if let Connector::Source(source) = &definition.connector {
        return Ok(Lag::Source { tables: source.backlog().await? });
    }
    Ok(Lag::Sink { partitions: of_partitions(services, services.cluster_for(definition).await?, definition).await? })
}

pub(super) async fn of_partitions(
    services: &Arc<Services>,
    cluster: Arc<Cluster>,
    definition: &Definition,
) -> Result<Vec<PartitionLag>> {
    let (services, definition, group) = (services.clone(), definition.clone(), group::name_of(&definition.name));
    blocking(move || {
        let found = subscribed_topics(&services, &cluster, &definition)?;
        let partitions: Vec<Partition> = found.iter().flat_map(TopicInfo::partitions).collect();
        let measured =
            partitions.iter().zip(group::committed(&cluster, &group, &partitions)?).map(|(partition, committed)| {
                let (earliest, end_offset) = cluster.watermarks(partition)?;
                let offset = committed.map(|committed| committed.offset);
                Ok(PartitionLag {
                    topic: partition.topic.to_string(),
                    partition: partition.number,
                    offset,
                    end_offset,
                    lag: (end_offset - offset.unwrap_or(earliest)).max(0),
                })
            });
        measured.collect()
    })
    .await
}
