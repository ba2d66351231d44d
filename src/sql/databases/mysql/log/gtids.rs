//! Keeps the set of transactions that have been read, in the text that each server has for it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::sql::dialect::join;

/// Global transaction ids. One server uses only one of the two kinds.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub struct Gtids {
    /// MariaDB's: for each domain, the servers that have written in it, each with the number of its last transaction. The
    /// server that wrote last comes last.
    domains: BTreeMap<u32, Vec<(u32, u64)>>,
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
        let writers = self.domains.entry(domain).or_default();
        writers.retain(|(other, _)| *other != server);
        writers.push((server, number));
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

    /// Goes back in each domain to the last of these transactions that a MariaDB with this `gtid_binlog_state` has. It
    /// would refuse to send its binlog from one that it lacks.
    pub fn limit_to(&mut self, state: &str) {
        for (domain, theirs) in Self::parse(state).domains {
            let Some(ours) = self.domains.get_mut(&domain) else { continue };
            let in_both = |&(server, number): &(u32, u64)| {
                theirs.iter().find(|(other, _)| *other == server).map(|(_, last)| (server, number.min(*last)))
            };
            let mut shared = Vec::from_iter(ours.iter().filter_map(in_both));
            // Without gtid_strict_mode, the last transaction need not have the highest number.
            if !shared.is_empty() && shared.last() != ours.last() {
                shared.sort_by_key(|(_, number)| *number);
                *ours = shared;
            }
        }
    }

    /// Returns the last transaction of each domain, as MariaDB takes it from a replica.
    pub fn position_text(&self) -> String {
        let lasts = self.domains.iter().filter_map(|(domain, writers)| Some((domain, writers.last()?)));
        join(lasts, ",", |(domain, (server, number))| format!("{domain}-{server}-{number}"))
    }

    /// Returns MySQL's ranges by their source.
    pub fn sources(&self) -> &BTreeMap<String, Vec<(u64, u64)>> {
        &self.sources
    }

    pub fn text(&self) -> String {
        let domains = self.domains.iter().flat_map(|(domain, writers)| {
            writers.iter().map(move |(server, number)| format!("{domain}-{server}-{number}"))
        });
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
    fn a_domain_goes_back_to_an_earlier_primary_if_a_replica_has_nothing_of_the_last_one_s_term() {
        for (published, state, expected) in [
            ("0-2-90,0-1-100", "0-1-50,0-2-120", "0-2-90"),
            ("0-1-100,0-2-105", "0-1-100,0-3-110", "0-1-100"),
            ("0-1-100,0-2-7", "0-1-100,0-2-9", "0-2-7"),
        ] {
            let mut gtids = Gtids::parse(published);
            gtids.limit_to(state);
            assert_eq!(gtids.position_text(), expected);
        }
    }

    #[test]
    fn a_domain_keeps_each_server_s_last_transaction() {
        let mut gtids = Gtids::parse("0-1-5,2-1-9");
        gtids.add_of_domain(0, 7, 6);
        gtids.add_of_domain(0, 1, 7);
        assert_eq!([gtids.text(), gtids.position_text()], ["0-7-6,0-1-7,2-1-9", "0-1-7,2-1-9"]);
        assert_eq!(Gtids::parse(&gtids.text()), gtids);
    }
}
