//! Keeps the set of transactions that have been read, in the text that each server has for it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::sql::dialect::join;

/// Global transaction ids. One server uses only one of the two kinds.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub struct Gtids {
    /// MariaDB's: for each domain, the server and the number of its last transaction.
    domains: BTreeMap<u32, (u32, u64)>,
    /// MySQL's: for each server's uuid, with `:tag` if there is one, the ranges of numbers in rising order.
    sources: BTreeMap<String, Vec<(u64, u64)>>,
}

impl Gtids {
    pub fn parse(text: &str) -> Self {
        let mut gtids = Self::default();
        for entry in text.split(',').map(str::trim) {
            let Some((uuid, rest)) = entry.split_once(':') else {
                if let [Ok(domain), Ok(server), Ok(number)] =
                    Vec::from_iter(entry.split('-').map(str::parse::<u64>))[..]
                {
                    gtids.add_of_domain(domain as u32, server as u32, number);
                }
                continue;
            };
            let mut source = uuid.to_owned();
            for part in rest.split(':') {
                let (first, last) = part.split_once('-').unwrap_or((part, part));
                match (first.parse(), last.parse()) {
                    (Ok(first), Ok(last)) => gtids.sources.entry(source.clone()).or_default().push((first, last)),
                    _ => source = format!("{uuid}:{part}"),
                }
            }
        }
        gtids
    }

    pub fn add_of_domain(&mut self, domain: u32, server: u32, number: u64) {
        self.domains.insert(domain, (server, number));
    }

    pub fn add_of_source(&mut self, source: String, number: u64) {
        let ranges = self.sources.entry(source).or_default();
        ranges.insert(ranges.partition_point(|(first, _)| *first <= number), (number, number));
        ranges.dedup_by(|later, earlier| {
            let touches = later.0 <= earlier.1.saturating_add(1);
            if touches {
                earlier.1 = earlier.1.max(later.1);
            }
            touches
        });
    }

    /// Goes back in each domain to the last transaction that a MariaDB with this `gtid_binlog_state` has from the same
    /// server. It would refuse to send its binlog from one that it lacks.
    pub fn limit_to(&mut self, state: &str) {
        for (domain, (server, last)) in state.split(',').flat_map(|entry| Self::parse(entry).domains) {
            if let Some((_, number)) = self.domains.get_mut(&domain).filter(|(ours, _)| *ours == server) {
                *number = last.min(*number);
            }
        }
    }

    /// Returns MySQL's ranges by their source.
    pub fn sources(&self) -> &BTreeMap<String, Vec<(u64, u64)>> {
        &self.sources
    }

    pub fn text(&self) -> String {
        let domains = self.domains.iter().map(|(domain, (server, number))| format!("{domain}-{server}-{number}"));
        let ranges = |ranges: &[(u64, u64)]| join(ranges, ":", |(first, last)| format!("{first}-{last}"));
        let sources = self.sources.iter().map(|(source, all)| format!("{source}:{}", ranges(all)));
        join(domains.chain(sources), ",", |entry| entry)
    }
}

impl From<String> for Gtids {
    fn from(text: String) -> Self {
        Self::parse(&text)
    }
}

impl From<Gtids> for String {
    fn from(gtids: Gtids) -> Self {
        gtids.text()
    }
}

#[cfg(test)]
mod tests {
    use super::Gtids;

    #[test]
    fn a_transaction_joins_the_ranges_beside_it() {
        let mut gtids = Gtids::parse("a-b:1-3:5:blue:7-8,\nc-d:2");
        for (source, number) in [("a-b", 4), ("a-b", 2), ("a-b:blue", 10), ("c-d", 1)] {
            gtids.add_of_source(source.to_owned(), number);
        }
        assert_eq!(gtids.text(), "a-b:1-5,a-b:blue:7-8:10-10,c-d:1-2");
        assert_eq!(Gtids::parse(&gtids.text()), gtids);
    }

    #[test]
    fn a_domain_goes_back_to_what_a_replica_has_of_the_same_server() {
        let mut gtids = Gtids::parse("0-1-100,2-1-9,3-1-4");
        gtids.limit_to("0-1-98,0-2-120,2-1-15,3-2-1");
        assert_eq!(gtids.text(), "0-1-98,2-1-9,3-1-4");
    }

    #[test]
    fn a_domain_keeps_its_last_transaction() {
        let mut gtids = Gtids::parse("0-1-5,2-1-9");
        gtids.add_of_domain(0, 7, 6);
        assert_eq!(gtids.text(), "0-7-6,2-1-9");
    }
}
